import numpy as np
import pytest

from nextgaze.core.calibration import Fallback
from nextgaze.core.scoring import GAINS
from nextgaze.evaluation.offline import predict
from nextgaze.evaluation.truth import errors_deg
from nextgaze.inference.device import load_model
from nextgaze.recordings.recording import Recording

STEPS = np.random.default_rng(0).normal(0, 1, (90, 2))


def after(seconds, true_steps, fallback=None):
    fallback = fallback or Fallback()
    for _ in range(seconds):
        fallback.learn([np.hypot(*(gain * STEPS - true_steps).T).sum() for gain in GAINS], 1.0)
    return fallback


@pytest.mark.parametrize(("true_share", "gain"), [(1, 1), (0.7, 1), (0.45, 0.45), (-1, 0.001)])
def test_steps_are_shortened_only_where_they_barely_beat_hold_last(true_share, gain):
    assert after(10, true_share * STEPS).gain == gain


def test_a_short_record_decides_nothing_and_a_bad_one_is_forgotten():
    assert after(2, -STEPS).gain == 1
    assert after(20, STEPS, after(60, -STEPS)).gain == 1


def test_a_wearer_who_fools_the_model_is_soon_no_worse_off_than_with_hold_last():
    """The gaze swings to and fro, and has always turned back by the time that is asked for."""
    t = np.arange(1800) / 90
    noise = np.random.default_rng(0).normal(0, 0.05, (len(t), 2))
    recording = Recording("swinging", t, noise + np.outer(np.sin(t * 2 * np.pi / 0.11), [6, 0]))
    errors = np.array(errors_deg(recording, predict(load_model("fast", "cpu"), recording, 100)))
    first, later = (np.divide(*np.nansum(errors[:, rows], axis=1)) for rows in (t < 3, t > 6))
    assert first > 1.1
    assert later < 1.01
