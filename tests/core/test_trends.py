import numpy as np
import pytest

from nextgaze.core.trends import TREND_COLUMNS, Trends


def trends(points, drifts=None, learns_early=False):
    running = Trends()
    steps = np.diff(points).tolist()
    for step, drift in zip(steps, [0j] * len(steps) if drifts is None else drifts, strict=True):
        running.add(step, drift, 10, 10)
        if learns_early:
            running.learn()
    return dict(zip(TREND_COLUMNS, np.frombuffer(running.row, np.float32), strict=True))


def noise(size_deg, count=300):
    return np.random.default_rng(0).normal(0, size_deg, (count, 2)) @ [1, 1j]


def test_the_noise_is_measured_through_saccades():
    saccades = np.arange(300) // 30 % 2 * 15
    assert trends(noise(0.4))["noise_deg"] == pytest.approx(4 * trends(noise(0.1))["noise_deg"])
    assert trends(noise(0.1) + saccades)["noise_deg"] < 2 * trends(noise(0.1))["noise_deg"]


def test_learning_between_samples_changes_no_figure():
    assert trends(noise(0.3), learns_early=True) == trends(noise(0.3))


def test_a_smoothed_tracker_is_told_from_a_raw_one():
    smoothed = np.convolve(noise(0.3), np.hanning(9), "valid")
    assert trends(noise(0.3))["smoothness"] < -0.25 < 0.25 < trends(smoothed)["smoothness"]


@pytest.mark.parametrize(("late", "sign"), [(0, -1), (6, 1)])
def test_gaze_that_trails_the_pose_is_noticed(late, sign):
    path = 5 * np.sin(np.arange(400) / 15) + 0j
    figures = trends(path[20 - late : 380 - late], np.diff(path[20:380]) / 10)
    assert figures["follows"] > 0.3
    assert sign * figures["trails"] > 0.3


def test_a_saccade_is_remembered_and_the_fixation_after_it_timed():
    path = np.concatenate([np.zeros(100), [2, 7, 11], np.full(21, 12)]) + noise(0.02, 124)
    figures = trends(path)
    assert figures["theta_leap"] == pytest.approx(12, rel=0.2)
    assert figures["fixation_ms"] == pytest.approx(200, rel=0.1)
