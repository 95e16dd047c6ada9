import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextgaze.core.geometry import direction
from nextgaze.core.scoring import error_deg
from nextgaze.evaluation.truth import MOVEMENTS, Track

angle = st.floats(-80, 80, allow_subnormal=False)
angles = st.tuples(angle, angle)


def level(t, theta):
    return Track(np.array(t, float), np.column_stack([theta, np.zeros(len(t))]))


@given(angles, angles)
def test_errors_are_the_great_circle_angles_that_the_server_measures(a, b):
    chord = np.linalg.norm(np.subtract(direction(*a), direction(*b)))
    expected = np.degrees(2 * np.arcsin(chord / 2))
    assert error_deg(np.array(a), np.array(b)) == pytest.approx(expected, abs=1e-6)


def test_the_truth_is_interpolated_between_valid_neighbours_only():
    track = level([0, 0.01, 0.02, 0.03, 0.5], [0, 2, np.nan, 6, 8])
    times = {-0.001: np.nan, 0.0025: 0.5, 0.01: 2, 0.015: np.nan, 0.025: np.nan, 0.03: 6}
    times |= {0.2: np.nan, 0.5: 8, 0.501: np.nan}
    np.testing.assert_allclose(track.at(np.array([*times]))[:, 0], [*times.values()])


def test_a_prediction_is_scored_only_if_both_the_present_and_the_future_are_known():
    track = level([0, 0.01, 0.02, 0.03, 0.04], [0, 1, np.nan, 3, 4])
    present, future = track.present_and_future(np.arange(5), np.full(5, 20.0))
    np.testing.assert_allclose(present[:, 0], [np.nan, 1, np.nan, np.nan, np.nan])
    np.testing.assert_allclose(future[:, 0], [np.nan, 3, np.nan, np.nan, np.nan])


def test_gaze_that_the_server_takes_for_a_closed_eye_is_no_truth():
    gaze = np.array([[69, 0], [70.1, 0], [65, 65], [175, 0], [np.inf, 0], [0, np.nan]])
    track = Track(np.arange(6.0), gaze)
    assert np.isnan(track.gaze).all(axis=1).tolist() == [False] + [True] * 5
    assert gaze[1, 0] == 70.1


def test_a_late_sample_is_answered_from_the_newest():
    track = level([0, 0.02, 0.02, 0.01, 0.03], [0, 2, 9, 9, 3])
    assert track.gaze[track.newest, 0].tolist() == [0, 2, 2, 2, 3]


@pytest.mark.parametrize(("deg_per_s", "kind"), [(5, "fixation"), (30, "smooth"), (90, "saccade")])
def test_movement_is_labelled_by_its_speed(deg_per_s, kind):
    t = np.arange(50) / 100
    theta = deg_per_s * t
    theta[30] = np.nan
    labels = level(t, theta).movement(np.array([10, 28]), np.full(2, 10.0))
    assert [MOVEMENTS[index] for index in labels] == [kind, "blink_edge"]
