from math import cos, radians, sin

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nextgaze.core.geometry import direction, drift, gaze_angles
from nextgaze.core.history import History
from nextgaze.core.manifest import COLUMNS
from nextgaze.evaluation.truth import Track
from nextgaze.inference.bundle import find_bundle

MANIFEST = find_bundle("fast")[1]


def columns(history):
    rows = np.frombuffer(b"".join(history.rows), np.float32).reshape(len(history.rows), -1)
    return dict(zip(COLUMNS["sample"], rows.T, strict=False))


def watch(gazes, gap_ms=10):
    history = History(MANIFEST)
    for index, gaze in enumerate(gazes):
        history.add_gaze(gaze, gap_ms, index * gap_ms)
    return history


def picture(level=0, spot=None):
    image = np.full((71, 128), level, np.uint8)
    if spot:
        image[spot] = 255
    return bytes([level] * 32 * 18), image, (1.28, 0.71)


def yawed(degrees):
    return 0.0, sin(radians(degrees / 2)), 0.0, cos(radians(degrees / 2))


def test_the_rings_hold_the_last_ten_gaze_points_and_frames_oldest_first():
    history = History(MANIFEST)
    for index in range(15):
        history.add_frame(picture(index), index * 10)
        history.add_gaze((index, -2 * index), 10, index * 10)
    assert [gaze.real for _, gaze in history.gazes] == list(range(5, 15))
    assert [frame[0] for frame in history.frames] == list(range(5, 15))
    assert columns(history)["phi_speed"] == pytest.approx([0] + [-0.2] * 14)


@pytest.mark.parametrize("meanwhile", [[None] * 3, [(1.0, 1.0)] * 30], ids=["blink", "hang"])
def test_the_jump_after_a_blink_or_a_hang_is_no_step(meanwhile):
    found = columns(watch([(0.0, 0.0), (1.0, 1.0), *meanwhile, (20.0, 5.0)]))
    assert (found["theta"][-1], found["theta_speed"][-1], found["has_step"][-1]) == (20, 0, 0)


@given(st.integers(0, 999), st.sampled_from([1, 5, 11.1, 33.3]), st.floats(0.02, 0.4))
def test_a_gaze_that_has_stayed_within_a_degree_for_150_ms_is_still(seed, gap_ms, step_deg):
    steps = np.random.default_rng(seed).normal(0, step_deg * (gap_ms / 11) ** 0.5, (300, 2))
    gaze = steps.cumsum(axis=0)
    is_still = columns(watch(map(tuple, gaze), gap_ms))["is_still"] > 0
    track = Track(np.arange(300) * gap_ms / 1e3, gaze)
    assert is_still[track.is_still].all()
    back = int(100 / gap_ms)
    assert (np.hypot(*(gaze[back:] - gaze[:-back]).T)[is_still[back:]] < 1.2 + 4 * step_deg).all()


@pytest.mark.parametrize("late", [0, 3])
def test_the_patch_is_cut_where_the_eye_was_when_the_frame_was_drawn(late):
    history = History(MANIFEST)
    for index in range(9):
        history.add_frame(picture(spot=(25, 89)), (index - late) * 10)
        history.add_gaze((26.6, 11.3) if index == 8 - late else (-20.0, 0.0), 10, index * 10)
    row, _, patches, _ = history.frame_runs[-1]
    assert row == 8
    assert np.argwhere(np.frombuffer(patches, "u1").reshape(2, 12, 12)).tolist() == [
        [0, 5, 6],
        [1, 5, 6],
    ]
    assert columns(history)["frame_age_ms"][-1] == late * 10


@given(st.floats(-40, 40), st.floats(-40, 40), st.tuples(*[st.floats(-0.1, 0.1)] * 3))
def test_drift_is_how_a_fixed_point_moves_as_the_head_turns(theta, phi, turn):
    seen = Rotation.from_rotvec(turn, degrees=True).apply(direction(theta, phi), inverse=True)
    moved = complex(*gaze_angles(tuple(seen))) - complex(theta, phi)
    assert drift(turn, (theta, phi)) == pytest.approx((moved.real, moved.imag), abs=1e-3)


@pytest.mark.parametrize("pose_every", [1, 3])
@pytest.mark.parametrize("between", ["nothing", "the same pose"])
def test_an_eye_on_its_target_has_no_slip_whatever_the_poses_rate(pose_every, between):
    history = History(MANIFEST)
    for index in range(60):
        is_known = index % pose_every == 0 or between != "nothing"
        history.add_pose(
            yawed(index // pose_every * pose_every / 5) if is_known else None, index * 5
        )
        history.add_gaze((-index / 5, 0.0), 5, index * 5)
    assert columns(history)["theta_drift"][-10:] == pytest.approx(-0.04, rel=1e-3)
    assert columns(history)["theta_speed"][-10:] == pytest.approx(-0.04, rel=1e-3)


@pytest.mark.parametrize("snap_deg", [3, -30, 180])
def test_a_snap_turn_leaves_the_drift_as_it_was(snap_deg):
    history = History(MANIFEST)
    for index in range(15):
        history.add_pose(yawed(index * 0.3 + snap_deg * (index > 10)), index * 10)
        history.add_gaze((0.0, 0.0), 10, index * 10)
    assert columns(history)["theta_drift"][1:] == pytest.approx(-0.03, rel=1e-3)


def test_a_pose_that_is_stale_is_forgotten():
    history = History(MANIFEST)
    for index in range(5):
        history.add_pose(yawed(index), index * 20)
    for ms in (180, 300):
        history.add_pose(None, ms)
        history.add_gaze((0.0, 0.0), 100, ms)
    found = columns(history)
    assert (found["has_turn"].tolist(), found["pose_age_ms"].tolist()) == ([1, 0], [100, 0])
    assert found["theta_drift"] == pytest.approx([-0.05, 0], abs=1e-4)


angles = st.tuples(st.floats(-69, 69), st.floats(-69, 69))


@given(st.lists(st.tuples(st.none() | angles, st.floats(1e-3, 1000), st.floats(-180, 180))))
def test_every_input_of_the_model_is_finite(samples):
    history, ms = History(MANIFEST), 0.0
    for gaze, gap_ms, yaw in samples:
        ms += gap_ms
        history.add_pose(yawed(yaw), ms)
        history.add_gaze(gaze, gap_ms, ms)
        assert np.isfinite(np.frombuffer(history.rows[-1], np.float32)).all()
