import numpy as np
import pytest

from nextgaze.recordings.recording import Recording
from nextgaze.simulation.tracker import Tracker


def observe(**settings):
    """Of an eye that moves right at 4°/s for ten seconds."""
    truth = Recording("ramp", np.array([0.0, 10]), np.array([[0.0, 0], [40, 0]]))
    tracker = Tracker(**{"noise_deg": 0, "blinks_hz": 0} | settings)
    return tracker.observe(truth, np.random.default_rng(0))


def test_rate_and_noise_are_as_set():
    seen = observe(rate_hz=200, noise_deg=0.3)
    assert np.diff(seen.t) == pytest.approx(0.005)
    assert seen.gaze[:, 1].std() == pytest.approx(0.3, rel=0.05)


def test_polling_a_slow_tracker_repeats_values_under_new_times():
    seen = observe(rate_hz=30, poll_hz=90)
    assert np.diff(seen.t) == pytest.approx(1 / 90)
    assert np.mean(np.diff(seen.gaze[:, 0]) == 0) == pytest.approx(2 / 3, abs=0.01)


@pytest.mark.parametrize("smoothing", ["exponential", "average", "median", "adaptive"])
def test_smoothing_delays_the_gaze_by_about_its_time(smoothing):
    seen = observe(rate_hz=100, smoothing=smoothing, smoothing_ms=30)
    assert 1e3 * (seen.t - seen.gaze[:, 0] / 4)[50:] == pytest.approx(30, rel=0.3)


def test_blinks_are_missing_gaze():
    assert 0.05 < np.isnan(observe(blinks_hz=1).gaze).mean() < 0.4


def test_a_flickering_tracker_reads_straight_ahead_only_far_from_the_centre():
    seen = observe(flicker=0.3)
    is_centred = (seen.gaze == 0).all(axis=1)
    assert not is_centred[seen.t < 2.9].any()
    assert is_centred[seen.t > 3.1].mean() == pytest.approx(0.3, abs=0.05)


def test_a_burst_is_stamped_when_its_last_sample_is_taken():
    gaps_ms = np.diff(observe(rate_hz=200, burst=10).t[:40]) * 1e3
    assert gaps_ms[:20] == pytest.approx(([0.1] * 9 + [49.1]) * 2)


def test_faults_come_in_spells_if_asked():
    seen = observe(flicker=0.5, glitches_hz=5, slips_hz=3, spell_s=2)
    is_off = np.hypot(seen.gaze[:, 0] - 4 * seen.t, seen.gaze[:, 1]) > 1e-6
    assert set(seen.t[is_off] // 2) == {0, 3}


def test_a_latched_tracker_shows_a_saccade_as_one_jump_at_its_end():
    leap = Recording("leap", np.array([0, 1, 1.06, 2]), np.array([[0.0, 0]] * 2 + [[20, 0]] * 2))
    tracker = Tracker(noise_deg=0, blinks_hz=0, smoothing="latched", smoothing_ms=20)
    seen = tracker.observe(leap, np.random.default_rng(0))
    assert seen.gaze[seen.t < 1.06, 0].max() < 1
    assert np.diff(seen.gaze[:, 0]).max() > 19
