"""The shipped `fast` model, through real sessions, on synthetic eyes that it wasn't trained on."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from nextgaze.core.protocol import Config
from nextgaze.core.scoring import error_deg
from nextgaze.evaluation.offline import predict
from nextgaze.evaluation.scores import summarise
from nextgaze.evaluation.tally import Scored, Tally
from nextgaze.evaluation.truth import Track, errors_deg
from nextgaze.inference.bundle import find_bundle
from nextgaze.inference.device import load_model
from nextgaze.predictor import Predictor
from nextgaze.recordings.people import Person
from nextgaze.recordings.recording import Recording
from nextgaze.simulation.activities import ACTIVITIES, Motion
from nextgaze.simulation.camera import USELESS, Camera
from nextgaze.simulation.faults import FAULTS
from nextgaze.simulation.head import rotations
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.scene import procedural_panorama
from nextgaze.simulation.tracker import Tracker, hang, snap_turn
from nextgaze_training.card.synthetic import (
    MISHAPS,
    STANDALONE,
    activity_ratios,
    fault_ratios,
    recovery,
    shimmer_ratio,
)
from wire import stream

NO_BLINKS = Tracker(blinks_hz=0)


@pytest.fixture(scope="module")
def model():
    return load_model("fast", "cpu")


@pytest.fixture(scope="module")
def panorama():
    return procedural_panorama(seed=99)


@pytest.fixture(scope="module")
def people():
    return [simulate(6, seed) for seed in range(4)]


def ratio(model, recordings, horizon_ms=50, config=None):
    errors = [errors_deg(r, predict(model, r, horizon_ms, config=config)) for r in recordings]
    ours, held = np.nansum(np.hstack(errors), axis=1)
    return ours / held


def region_of(model, recordings, config=None):
    tally = Tally()
    for recording in recordings:
        answers = predict(model, recording, 40, config=config)
        tally.add(Scored.of(Track(recording.t, recording.gaze), answers))
    return summarise(40, {Person("set", "all", ()): tally}).together.region


def without_pose(recordings):
    return [replace(recording, head=None) for recording in recordings]


def film(camera, recording, panorama):
    """The recording with frames in place of its poses."""
    return replace(camera.film(Motion(recording), panorama), head=None)


def replies(samples, **config):
    predictor = Predictor(device="cpu", horizon_ms=22, **config)
    return [predictor.predict(sample) for sample in samples]


def angles(answers):
    return np.array([[answer["theta"], answer["phi"]] for answer in answers])


def samples_of(recording):
    return [sample for sample, _ in recording.samples()]


@pytest.mark.parametrize("horizon_ms", [11, 22, 50, 100, 150])
def test_it_beats_hold_last(model, people, horizon_ms):
    assert ratio(model, people, horizon_ms) < 0.85


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_it_beats_hold_last_whatever_the_wearer_does(model, activity):
    assert activity_ratios(model, activity, STANDALONE, people=4).max() < 0.95


@pytest.mark.parametrize("bobs", [False, True])
def test_it_does_not_expect_an_eye_that_follows_something_to_turn_against_the_head(model, bobs):
    t, rng = np.arange(1500) / 72, np.random.default_rng(0)
    angles = np.column_stack([40 * np.sin(0.9 * t), 2 * bobs * np.sin(12 * t), 0 * t])
    gaze = np.column_stack([4 * np.cos(0.9 * t), 2 * np.sin(0.5 * t)]) + rng.normal(
        0, 0.08, (1500, 2)
    )
    recording = Recording("following", t, gaze, rotations(angles).as_quat())
    assert max(ratio(model, [recording], horizon_ms) for horizon_ms in (22, 50)) < 0.97


def test_with_no_horizon_it_is_hold_last(model):
    recording = simulate(3, tracker=NO_BLINKS)
    np.testing.assert_allclose(predict(model, recording, 0).gaze, recording.gaze, atol=1e-9)


def test_with_nothing_to_go_on_it_is_hold_last():
    answers = replies({"t": 1 + index / 500, "gaze": [12, -9]} for index in range(30))
    assert {answer["status"] for answer in answers[10:]} == {"ok"}
    assert {tuple(answer["delta"]) for answer in answers} == {(0, 0)}


def test_the_gaze_depends_on_neither_the_coverage_nor_what_was_answered(model, people):
    every = predict(model, people[0], 33, config=Config(coverage=0.5))
    some = predict(model, people[0], 33, config=Config(coverage=0.99), stride=7)
    np.testing.assert_allclose(some.gaze, every.gaze[some.rows], atol=1e-4)


@pytest.mark.parametrize("noise_deg", [0.1, 0.5])
@pytest.mark.parametrize("rate_hz", [72, 200])
@pytest.mark.parametrize("horizon_ms", [11, 50])
def test_a_still_eye_does_not_shimmer(model, noise_deg, rate_hz, horizon_ms):
    tracker = Tracker(rate_hz, noise_deg=noise_deg, blinks_hz=0, head_noise_deg=0.01)
    assert shimmer_ratio(model, tracker, horizon_ms, seconds=3) <= 1.1


@pytest.mark.parametrize(("coverage", "off_by"), [(0.5, 0.04), (0.95, 0.015), (0.99, 0.01)])
def test_the_radius_holds_its_coverage_as_the_horizon_changes(model, coverage, off_by):
    rng, hits = np.random.default_rng(0), []
    for seed in range(6):
        recording = simulate(10, seed, replace(Tracker.random(rng), rate_hz=90))
        horizons_ms = rng.uniform(5, 100, len(recording))
        answers = predict(model, recording, horizons_ms, config=Config(coverage=coverage))
        errors = errors_deg(recording, answers)[0]
        hits.extend((errors <= answers.radius_deg)[np.isfinite(errors)])
    assert np.mean(hits) == pytest.approx(coverage, abs=off_by)


@pytest.mark.parametrize(
    ("tracker", "share", "late_share"),
    [(Tracker(), 0.3, 0), (Tracker(noise_deg=0.3, lag_ms=30), 0.6, 0.45)],
    ids=["clean", "noisy and late"],
)
def test_frames_with_moving_objects_stand_in_for_the_pose(
    model, panorama, tracker, share, late_share
):
    """A clean, prompt tracker shows the head's turn by itself, which leaves frames less to add."""
    people = [simulate(6, seed, tracker) for seed in range(12)]

    def filmed(camera):
        return ratio(model, [film(camera, r, panorama) for r in people], config=camera.config)

    posed, bare = ratio(model, people), ratio(model, without_pose(people))
    assert bare - filmed(Camera(objects=12)) > share * (bare - posed) > 0.005
    assert bare - filmed(Camera(objects=12, late=3)) > late_share * (bare - posed)


@pytest.mark.parametrize("content", USELESS)
def test_useless_frames_cost_little(model, people, panorama, content):
    camera = Camera(content, 64, 36)
    filmed = ratio(model, [film(camera, r, panorama) for r in people], config=camera.config)
    assert filmed <= ratio(model, without_pose(people)) + 0.02


@pytest.mark.parametrize("late", [0, 3])
def test_frames_add_to_the_pose_when_the_eye_follows_something(model, panorama, late):
    camera = Camera(objects=12, late=late)
    posed = activity_ratios(model, "following", STANDALONE, people=8)
    filmed = activity_ratios(model, "following", STANDALONE, camera, [panorama], people=8)
    assert filmed[1] < posed[1] - 0.04


@pytest.mark.parametrize("config", [{}, {"visible_coverage": 0.99}], ids=["all", "visible"])
def test_the_region_is_steady_and_holds_the_gaze_around_blinks(model, config):
    config, tracker = Config(**config), Tracker(blinks_hz=0.7, lid_deg=10)
    region = region_of(model, [simulate(12, seed, tracker) for seed in range(8)], config)
    assert region.still_radius_step_deg <= 0.2
    assert region.still_centre_step_ratio <= 1.3
    assert min(region.in_blink_coverage, region.after_blink_coverage) >= 0.9
    if config.visible_coverage:
        assert 0.98 <= region.visible_coverage <= 0.996
        assert region.area_deg2 < region.speed_rule_area_deg2 <= region.fixed_circle_area_deg2


@pytest.mark.parametrize("smoothing", ["exponential", "average", "adaptive"])
def test_the_centre_is_steady_on_a_tracker_that_filters_its_gaze(model, smoothing):
    tracker = Tracker(rate_hz=200, smoothing=smoothing, smoothing_ms=20)
    region = region_of(model, [simulate(8, seed, tracker) for seed in range(4)])
    assert region.still_centre_step_ratio <= 1.3


@pytest.mark.parametrize("name", MISHAPS)
def test_the_radius_is_as_before_soon_after_a_desk_or_garbage(model, name):
    after, fresh = recovery(model, *MISHAPS[name], Config(), people=4)
    assert after[0] == pytest.approx(fresh[0], abs=0.03)
    assert 1 / 1.5 < after[1] / fresh[1] < 1.5


def test_the_loop_in_the_manual_gives_what_the_server_does(server):
    page = (Path(__file__).parents[2] / "docs/bundles.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], names := {})
    recording = simulate(4, 2, NO_BLINKS)
    samples = zip(recording.t * 1e3, recording.gaze, recording.head, strict=True)
    looped = list(names["predict"](find_bundle("fast")[0], samples, horizon_ms=22))
    with stream(server, {"horizon_ms": 22}) as socket:
        served = angles([socket.ask(sample) for sample in samples_of(recording)])
    np.testing.assert_allclose(looped[9:], served[9:], atol=1e-3)


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("horizon_ms", [11, 50])
def test_no_fault_makes_it_worse_than_the_last_good_gaze(model, name, horizon_ms):
    seconds = 2 if name == "1,000 Hz" else 6
    assert fault_ratios(model, FAULTS[name], horizon_ms, 2, seconds).max() <= 1.03


@pytest.mark.parametrize("closed", [[0, 0, 0], [0, 0, 0, 0], ["NaN", 1], [75, -60], None])
def test_a_closed_eye_holds_the_last_gaze_and_returns_without_a_swing(closed):
    noise = np.random.default_rng(0).normal(0, 0.05, (150, 2))
    gazes = [
        *(noise[:40] + np.array([10, 5])).tolist(),
        *[closed] * 80,
        *(noise[120:] - 15).tolist(),
    ]
    answers = replies({"t": 1 + at / 90, "gaze": gaze} for at, gaze in enumerate(gazes))
    assert {answer["status"] for answer in answers[40:120]} == {"gaze_lost"}
    np.testing.assert_allclose(angles(answers[40:120]), [gazes[39]] * 80)
    assert (np.diff([answer["radius_deg"] for answer in answers[40:120]]) > 0).all()
    assert np.abs(angles(answers[120:]) + 15).max() < 0.5


def test_the_radius_outlasts_a_hang_and_holds_the_gaze_soon_after(model):
    before, during, hits = [], [], []
    for seed in range(4):
        recording = hang(simulate(10, seed, NO_BLINKS), 3, 5)
        answers, t = predict(model, recording, 33), recording.t
        before.append(np.median(answers.radius_deg[t < 3]))
        during.append(answers.radius_deg[(t > 3.3) & (t < 8)].min())
        hits.extend((errors_deg(recording, answers)[0] <= answers.radius_deg)[(t > 8) & (t < 9.9)])
    assert min(during) > max(before)
    assert np.mean(hits) > 0.92


def test_times_that_restart_begin_a_new_history_without_a_spike():
    samples = samples_of(simulate(2, tracker=NO_BLINKS))
    answers = replies(samples + samples)
    assert answers[len(samples)]["status"] == "warming_up"
    np.testing.assert_allclose(angles(answers[len(samples) :]), angles(replies(samples)), atol=1e-3)


def test_times_that_are_unknown_cost_nothing(monkeypatch):
    recording = simulate(3, tracker=NO_BLINKS)
    timed, predictor, answers = samples_of(recording), Predictor(device="cpu", horizon_ms=22), []
    for at, sample in enumerate(timed):
        monkeypatch.setattr("nextgaze.predictor.perf_counter", lambda t=sample["t"]: t)
        answers.append(predictor.predict(sample | {"t": 0} if at % 5 == 4 else sample))
    np.testing.assert_allclose(angles(answers), angles(replies(timed)), atol=1e-3)


def test_a_backlog_gives_the_answer_that_its_samples_would_have():
    samples = samples_of(simulate(2, tracker=NO_BLINKS))
    np.testing.assert_allclose(angles(replies([samples])), angles(replies(samples))[-1:], atol=1e-4)


def test_a_pose_that_flips_sign_or_is_off_unit_length_gives_the_same(model, people):
    recording = replace(people[0], head=people[0].head.round(3))
    scales = np.random.default_rng(0).choice([-1.02, -1, 0.97, 1], (len(recording), 1))
    flipped = predict(model, replace(recording, head=recording.head * scales), 50)
    np.testing.assert_allclose(flipped.gaze, predict(model, recording, 50).gaze, atol=1e-3)


def test_a_pose_far_ahead_of_the_gaze_is_no_worse_than_none(model):
    ahead = [simulate(6, seed, Tracker(lag_ms=80)) for seed in range(4)]
    assert ratio(model, ahead) <= ratio(model, without_pose(ahead))


@pytest.mark.parametrize("yaw_deg", [3, -30, 180])
def test_a_snap_turn_makes_no_spike(model, yaw_deg):
    recording = simulate(3, tracker=NO_BLINKS)
    calm, turned = (predict(model, r, 50) for r in (recording, snap_turn(recording, 2, yaw_deg)))
    assert error_deg(calm.gaze, turned.gaze).max() < 1


def test_a_heavily_smoothed_saccade_is_not_overshot(model):
    leap = Recording("leap", np.array([0, 2, 2.05, 3]), np.array([[-8.0, 0]] * 2 + [[8, 0]] * 2))
    tracker = Tracker(smoothing_ms=60, blinks_hz=0)
    seen = tracker.observe(leap, np.random.default_rng(0))
    assert predict(model, seen, 50).gaze[:, 0].max() < 8 + 1


def test_encoded_frames_may_change_size_in_mid_stream(model, people, panorama):
    def encoded(camera, recording):
        frames = film(camera, recording, panorama).frames
        shape = camera.height, camera.width, 3
        return [cv2.imencode(".png", np.frombuffer(f, "u1").reshape(shape))[1] for f in frames]

    recording = people[0].select(slice(200))
    large, small = (encoded(Camera(width=w, height=h), recording) for w, h in [(128, 72), (64, 36)])
    mixed = [(large if at // 20 % 2 else small)[at].tobytes() for at in range(200)]
    bare = replace(recording, head=None)
    assert ratio(model, [replace(bare, frames=mixed)]) <= ratio(model, [bare]) + 0.02
