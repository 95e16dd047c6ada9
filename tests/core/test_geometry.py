from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nextgaze.core import geometry
from nextgaze.core.geometry import AXES, direction, gaze_angles, read_direction

UNITY = AXES["unity"]
rotations = st.integers(0, 2**31).map(lambda seed: Rotation.random(rng=seed))


@given(st.floats(-60, 60), st.floats(-60, 60))
def test_angles_survive_the_way_through_a_vector(theta, phi):
    assert gaze_angles(direction(theta, phi)) == pytest.approx((theta, phi), abs=1e-9)


def test_phi_is_not_elevation():
    assert gaze_angles(read_direction([1, 1, 1], UNITY)) == pytest.approx((45, 45))


@pytest.mark.parametrize(
    ("axes", "right_and_up"), [("unity", [1, 2, 9]), ("openxr", [1, 2, -9]), ("unreal", [9, 1, 2])]
)
@pytest.mark.parametrize("length", [1e-200, 1, 1e200])
def test_right_and_up_are_positive_in_every_convention(axes, right_and_up, length):
    vector = read_direction([length * part for part in right_and_up], AXES[axes])
    assert gaze_angles(vector) == pytest.approx(np.degrees(np.arctan2([1, 2], 9)))
    assert AXES[axes].back(*vector) == pytest.approx(right_and_up / np.linalg.norm(right_and_up))


@pytest.mark.parametrize(
    "closed",
    [None, [0, 0, 0], [0, 0, 0, 0], [nan, 1], [1, None, 1], ["NaN", 0, 1], [np.inf, 0, 1]],
)
def test_a_closed_eye_is_no_gaze(closed):
    assert read_direction(closed, UNITY) is None


@pytest.mark.parametrize("far", [[70, 0], [0, -70], [65, 65], [180, 180], [0, 120], [0, 0, -1]])
def test_gaze_far_off_the_axis_is_no_gaze(far):
    assert gaze_angles(read_direction(far, UNITY)) is None


@given(rotations, rotations)
def test_rotations_agree_with_scipy(pose, other):
    assert geometry.rotate(pose.as_quat(), (1, 2, 3)) == pytest.approx(pose.apply([1, 2, 3]))
    step = Rotation.from_rotvec(other.as_rotvec() / 100)
    turn = geometry.turn_deg(pose.as_quat(), -(pose * step).as_quat())
    assert turn == pytest.approx(step.as_rotvec(degrees=True), abs=1e-3)


@given(st.floats(-400, 400), st.floats(-400, 400))
def test_angles_are_read_as_their_vector_would_be(theta, phi):
    as_vector = geometry.read_gaze(direction(theta, phi), None, UNITY, in_world=False)
    as_angles = geometry.read_gaze([theta, phi], None, UNITY, in_world=False)
    assert as_angles == (as_vector and pytest.approx(as_vector, abs=1e-9))


@given(st.tuples(*[st.floats(-1, 1)] * 2), st.sampled_from([-1, -0.01, 0.01, 1]))
def test_angles_may_point_backwards(across, forward):
    vector = np.array([*across, forward])
    angles = np.degrees(np.arctan2(across, forward))
    assert direction(*angles) == pytest.approx(vector / np.linalg.norm(vector), abs=1e-9)
