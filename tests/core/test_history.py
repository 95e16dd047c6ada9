from math import cos, radians, sin

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nextgaze.core.geometry import direction, gaze_angles
from nextgaze.core.history import COLUMNS, WINDOW, History, drift


def ring(history, name):
    rows = np.frombuffer(getattr(history, name), np.float32).reshape(WINDOW, -1)
    return dict(zip(COLUMNS[name], rows.T, strict=True))


def query(history, ms=0.0, frame_age_ms=None):
    row = np.frombuffer(history.query(ms, 22, 2.9, frame_age_ms), np.float32)
    return dict(zip(COLUMNS["query"], row, strict=True))


def yawed(degrees):
    return 0.0, sin(radians(degrees / 2)), 0.0, cos(radians(degrees / 2))


def test_the_ring_holds_the_last_ten_points_oldest_first():
    history = History()
    for index in range(15):
        history.add_gaze((index, -2 * index), 10)
    assert ring(history, "gaze")["theta"].tolist() == list(range(5, 15))
    assert ring(history, "gaze")["phi_step"].tolist() == [-2] * 10


@pytest.mark.parametrize("meanwhile", [[None] * 3, [(1.0, 1.0)] * 30], ids=["blink", "hang"])
def test_the_jump_after_a_blink_or_a_hang_is_no_step(meanwhile):
    history = History()
    for angles in [(0.0, 0.0), (1.0, 1.0), *meanwhile, (20.0, 5.0)]:
        history.add_gaze(angles, 10)
    assert ring(history, "gaze")["theta"][-1] == 20
    assert ring(history, "gaze")["theta_step"][-1] == query(history)["theta_leap"] == 0


@given(st.floats(-40, 40), st.floats(-40, 40), st.tuples(*[st.floats(-0.1, 0.1)] * 3))
def test_drift_is_how_a_fixed_point_moves_as_the_head_turns(theta, phi, turn):
    seen = Rotation.from_rotvec(turn, degrees=True).apply(direction(theta, phi), inverse=True)
    moved = complex(*gaze_angles(tuple(seen))) - complex(theta, phi)
    assert drift(turn, (theta, phi)) == pytest.approx(moved, abs=1e-3)


@pytest.mark.parametrize("pose_every", [1, 3])
@pytest.mark.parametrize("between", ["nothing", "the same pose"])
def test_an_eye_on_its_target_has_no_slip_whatever_the_poses_rate(pose_every, between):
    history = History()
    for index in range(60):
        is_known = index % pose_every == 0 or between != "nothing"
        history.add_pose(
            yawed(index // pose_every * pose_every / 5) if is_known else None, index * 5
        )
        history.add_gaze((-index / 5, 0.0), 5)
    assert ring(history, "head")["theta_drift"] == pytest.approx(-0.04, rel=1e-3)
    assert ring(history, "gaze")["slip_deg"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("snap_deg", [3, -30, 180])
def test_a_snap_turn_leaves_the_drift_as_it_was(snap_deg):
    history = History()
    for index in range(15):
        history.add_pose(yawed(index * 0.3 + snap_deg * (index > 10)), index * 10)
    assert ring(history, "head")["theta_drift"] == pytest.approx(-0.03, rel=1e-3)


def test_a_pose_that_is_stale_is_forgotten():
    history = History()
    for index in range(5):
        history.add_pose(yawed(index), index * 20)
    history.add_pose(None, 180)
    assert history.has_turns
    assert query(history, 180)["motion_age_ms"] == 100
    history.add_pose(None, 300)
    assert not history.has_turns
    assert not any(history.head)


angles = st.tuples(st.floats(-69, 69), st.floats(-69, 69))


@given(st.lists(st.tuples(st.none() | angles, st.floats(1e-3, 1000), st.floats(-180, 180))))
def test_every_input_of_the_model_is_finite(samples):
    history, ms = History(), 0.0
    for gaze, gap_ms, yaw in samples:
        ms += gap_ms
        history.add_pose(yawed(yaw), ms)
        history.add_gaze(gaze, gap_ms)
        packed = history.gaze + history.head + history.query(ms, 100, 4.6, None)
        assert np.isfinite(np.frombuffer(packed, np.float32)).all()
