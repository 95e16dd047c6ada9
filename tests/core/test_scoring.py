import numpy as np
import pytest

from nextgaze.core.protocol import Config, Sample
from nextgaze.core.scoring import GazePath, Rivals, Scores
from nextgaze.evaluation.offline import predict
from nextgaze.evaluation.truth import Track
from nextgaze.inference.device import load_model
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.tracker import Tracker


@pytest.mark.parametrize(("deg_per_s", "is_visible"), [(0, True), (59, True), (61, False)])
def test_a_frame_is_visible_under_60_degrees_a_second(deg_per_s, is_visible):
    t = np.arange(100) / 200
    path = GazePath(t, np.outer(t, [deg_per_s, 0]))
    assert path.is_visible(t[40:60] + 0.001).tolist() == [is_visible] * 20


def test_noise_is_no_saccade_and_a_saccade_shows_through_it():
    t = np.arange(3000) / 90
    gaze = np.random.default_rng(0).normal(0, 1, (3000, 2)) + np.outer(t > t[2000], [15, 0])
    is_visible = GazePath(t, gaze).is_visible(t + 0.005)
    assert is_visible[40:].mean() > 0.98
    assert not is_visible[2000]


@pytest.mark.parametrize("tracker", [Tracker(dropped=0.7), Tracker(noise_deg=1), Tracker(500)])
def test_a_live_session_scores_as_evaluate_does(tracker):
    model, recording = load_model("fast", "cpu"), simulate(5, 1, tracker)
    session, batches = model.open(Config(horizon_ms=40)), []
    session.scorer.on_scores.append(batches.append)
    for fields, _ in recording.samples():
        session.add(sample := Sample(**fields), None, 0.0)
        session.ask(sample)
        model.run([session.history])
        session.answer()
    session.scorer.score()  # as closing a session does
    live = Scores(*map(np.concatenate, zip(*batches, strict=True)))
    replies = predict(model, recording, 40)
    track = Track(recording.t, recording.gaze)
    _, offline, _ = track.score(replies.rows, replies.horizon_ms, replies.gaze, replies.radius_deg)
    count = len(live.error_deg)
    assert count > 0.8 * len(offline.error_deg)
    for ours, theirs in zip(live, offline, strict=True):
        np.testing.assert_allclose(ours, theirs[:count], rtol=1e-4, atol=1e-4)


def test_the_rivals_are_sized_for_the_visible_frames_and_pay_for_all():
    speeds = np.repeat([0.0, 100.0, 500.0], [800, 100, 100])
    errors = np.repeat([1.0, 6.0, 40.0], [800, 100, 100])
    (rivals := Rivals()).add(Scores(errors, errors, errors, speeds < 500, speeds))
    assert rivals.areas_deg2(0.85, 5) == pytest.approx((np.pi * 36,) * 2, rel=0.01)
    errors[900:] = speeds[900:] = 0
    (rivals := Rivals()).add(Scores(errors, errors, errors, errors > 0, speeds))
    fixed, rule = rivals.areas_deg2(0.99, 5)
    assert fixed == pytest.approx(np.pi * 11**2, rel=0.03)
    assert rule == pytest.approx(np.pi * (0.9 * 6**2 + 0.1 * 11**2), rel=0.04)
