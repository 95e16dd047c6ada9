"""The OpenXR API layer, in a game that knows nothing of it. headset.py says where this runs."""

import time
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from clients.driving import OPENXR_TESTS
from clients.headset import DATINGS, angles, times_ns
from nextgaze import Predictor
from nextgaze.local_server import local_server
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.tracker import Tracker

BLINK = slice(100, 112)
WARM = 20
PATIENT = {"wait_ms": 1000}


@pytest.fixture(scope="module")
def recording():
    """Synthetic, at 100 Hz, with a blink."""
    recording = simulate(2.5, 3, Tracker(rate_hz=100, blinks_hz=0))
    recording.gaze[BLINK] = np.nan
    return replace(recording, t=np.arange(len(recording)) / 100)


@pytest.fixture(scope="module")
def short(recording):
    return recording.select(slice(40))


@pytest.fixture(scope="module")
def unchanged(headset, recording):
    return headset.play(recording, "busy", dating="earlier")


def predictions(recording, **config):
    """The model's own, and whether each has the status `ok`."""
    predictor = Predictor(device="cpu", **config)
    replies = [predictor.predict(sample) for sample, _ in recording.samples()]
    gaze = np.array([[reply["theta"], reply["phi"]] for reply in replies])
    return gaze, np.array([reply["status"] == "ok" for reply in replies])


def same(played, other):
    """For each frame, whether every question got exactly the same answer."""
    return np.all([played[name].equals(other[name]) for name in other.answers], axis=0)


def assert_poses(answers, rotations, positions, frames):
    assert (answers.rotations * rotations.inv()).magnitude()[frames].max() < 1e-5
    assert answers.poses[frames, 4:] == pytest.approx(positions[frames], abs=1e-5)


@pytest.mark.parametrize("dating", DATINGS)
def test_the_game_reads_the_models_prediction_for_the_display(headset, server, recording, dating):
    # A runtime's own date outranks the variable, whose default is 40.
    age_ms, layer = (30, {"horizon_ms": 70}) if dating == "earlier" else (40, {})
    played = headset.play(
        recording, layer=PATIENT | {"url": server.url} | layer, dating=dating, age_ms=age_ms
    )
    expected, is_ok = predictions(recording, horizon_ms=age_ms)
    assert is_ok.mean() > 0.8
    assert played.gaze()[is_ok] == pytest.approx(expected[is_ok], abs=0.02)
    assert np.abs(expected - recording.gaze)[is_ok].max() > 0.5
    assert (played["gaze"].sample_ns == times_ns(recording) + age_ms * 10**6)[is_ok].all()
    [line] = played.log
    assert f"predicting gaze {age_ms} ms ahead" in line


def test_the_variables_reach_the_server(headset, relay, short):
    layer = {"url": relay.url, "api_key": "sesame", "horizon_ms": 55.5, "tracker_delay_ms": 8}
    played = headset.play(short, layer=PATIENT | layer | {"label": "Zoë's"}, dating="echoed")
    [config] = relay.configs
    assert (config["api_key"], config["label"]) == ("sesame", "Zoë's")
    assert relay.replies[-1]["horizon_ms"] == pytest.approx(63.5)
    assert relay.descriptions[0]["session"] in played.log[0]
    assert "sesame" not in played.log[0]


def test_every_way_of_asking_gets_one_prediction_from_one_sample(
    headset, relay, recording, unchanged
):
    played = headset.play(recording, "busy", PATIENT | {"url": relay.url}, dating="earlier")
    sent = [sample["t"] for samples, _ in relay.messages for sample in samples]
    assert sent == times_ns(recording).tolist()
    assert relay.configs[0]["label"] == "A game"

    expected, is_ok = predictions(recording, horizon_ms=40)
    assert played.gaze()[is_ok] == pytest.approx(expected[is_ok], abs=0.02)
    assert angles(played["in_view"].rotations)[is_ok] == pytest.approx(expected[is_ok], abs=0.02)
    gaze, place = played["gaze"].rotations, unchanged["gaze"].poses[:, 4:]
    for name in ("gaze", "thread", "batch"):
        assert_poses(played[name], gaze, place, is_ok)
    offset, offset_place = gaze * Rotation.from_quat([0.36, 0.48, 0, 0.8]), gaze.apply([0.1, 0, -2])
    assert_poses(played["offset"], offset, place + offset_place, is_ok)
    assert_poses(played["inverse"], offset.inv(), -offset.inv().apply(place + offset_place), is_ok)

    def turns(name):
        return (unchanged[name].rotations.inv() * played[name].rotations).as_rotvec()

    assert turns("halfway") == pytest.approx(turns("gaze") / 2, abs=1e-5)
    for name in ("head", "hand", "batch_hand", "either", "itself", "past"):
        assert played[name].equals(unchanged[name]).all(), name
    assert same(played, unchanged)[BLINK].all()


def test_each_new_session_and_instance_starts_afresh(headset, relay, short):
    played = headset.play(short, "restarts", PATIENT | {"url": relay.url})
    expected, is_ok = predictions(short, horizon_ms=40)
    for gaze in played.gaze().reshape(3, -1, 2):
        assert gaze[is_ok] == pytest.approx(expected[is_ok], abs=0.02)
    assert len(relay.configs) == len(played.log) == 3


def test_a_headless_game_may_keep_its_own_time_and_exit_abruptly(headset, server, short):
    played = headset.play(short, "abrupt", PATIENT | {"url": server.url}, headless=True)
    expected, is_ok = predictions(short, horizon_ms=40)
    assert played.gaze()[is_ok] == pytest.approx(expected[is_ok], abs=0.02)


@pytest.mark.skipif(
    OPENXR_TESTS != "monado", reason="only Monado's tests have the validation layer"
)
def test_a_validation_error_would_fail_these_tests(headset, short):
    with pytest.raises(AssertionError, match="VUID-XrSpaceLocation-type"):
        headset.play(short, "invalid")


def test_it_is_off_until_it_is_turned_on(headset, recording, unchanged):
    assert not unchanged.log
    has_gaze = unchanged["gaze"].flags > 0
    assert has_gaze.tolist() == np.isfinite(recording.gaze[:, 0]).tolist()
    played = headset.play(recording, dating="echoed")
    assert played.gaze()[has_gaze] == pytest.approx(recording.gaze[has_gaze], abs=1e-3)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({}, "no_connection: can't reach"),
        ({"layer": 0}, "NEXTGAZE_LAYER is 0"),
        ({"url": "localhost:8000"}, "url: got 'localhost:8000'"),
        ({"horizon_ms": "40,5"}, "NEXTGAZE_HORIZON_MS: got '40,5'"),
        ({"horizon_ms": 0.04}, "NEXTGAZE_HORIZON_MS: got '0.04'"),
        ({"wait_ms": "nan"}, "NEXTGAZE_WAIT_MS: got 'nan'"),
    ],
)
def test_with_no_server_or_a_mistaken_variable_the_game_gets_the_runtimes_gaze(
    headset, nowhere, recording, unchanged, layer, reason
):
    played = headset.play(recording, "busy", PATIENT | {"url": nowhere} | layer, dating="earlier")
    assert same(played, unchanged).all()
    [line] = played.log
    assert line.startswith("nextgaze: gaze is unchanged: ")
    assert reason in line


def test_with_a_slow_server_the_game_gets_the_runtimes_gaze(headset, relay, recording, unchanged):
    relay.spoil = lambda reply: time.sleep(0.2) or reply
    played = headset.play(recording, "busy", {"url": relay.url}, dating="earlier", paced=True)
    assert same(played, unchanged).all()
    assert len(relay.replies) > 3
    [line] = played.log
    assert "comes within a frame" in line


def test_a_reply_that_misses_its_frame_serves_the_next_and_no_other(headset, relay, short):
    def hold(reply):
        if len(relay.replies) == WARM + 1:
            time.sleep(3)
        return reply

    relay.spoil = hold
    part = short.select(slice(WARM + 3))
    played = headset.play(part, layer={"url": relay.url, "wait_ms": 400})
    is_unchanged = same(played, headset.play(part))
    assert is_unchanged[WARM - 1 :].tolist() == [False, False, True, True]
    faded = 0.9 * np.array(relay.replies[WARM - 1]["delta"])
    assert played.gaze()[WARM] - part.gaze[WARM] == pytest.approx(faded, abs=1e-3)


def test_with_no_gaze_the_game_gets_none(headset, server, recording):
    closed = replace(recording, gaze=recording.gaze * np.nan)
    played = headset.play(closed, "busy", PATIENT | {"url": server.url})
    assert same(played, headset.play(closed, "busy")).all()
    assert played.log == ["nextgaze: gaze is unchanged: the runtime tracks no eye"]


@pytest.mark.parametrize(
    ("style", "reason"), [("unbound", "binds no"), ("blind", "doesn't enable")]
)
def test_a_game_without_eye_gaze_sends_nothing(headset, relay, short, style, reason):
    played = headset.play(short, style, PATIENT | {"url": relay.url})
    assert same(played, headset.play(short, style)).all()
    assert not relay.arrivals_s
    [line] = played.log
    assert reason in line


def test_the_game_outlives_a_server_that_is_killed(headset, recording, unchanged):
    with local_server("--device", "cpu") as server:
        played = headset.play(
            recording,
            "busy",
            PATIENT | {"url": server.url},
            at_frame=lambda frame: frame == 50 and server.process.kill(),
            dating="earlier",
            paced=True,
        )
    is_unchanged = same(played, unchanged)
    assert not is_unchanged[WARM:50].any()
    assert is_unchanged[-30:].all()
    assert [line.split()[1] for line in played.log] == ["predicting", "gaze"]
