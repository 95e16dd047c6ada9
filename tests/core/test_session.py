import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextgaze import Predictor
from nextgaze.core.errors import ProtocolError
from nextgaze.core.protocol import parse_config
from nextgaze.inference.device import load_model
from wire import RAW, angles, headset

model = cache(lambda: load_model("fast", "cpu"))


class Driver:
    """A session whose arrival times the test chooses."""

    def __init__(self, **config):
        self.session = model().open(parse_config(config))
        self.now_s = 0.0

    def __call__(self, message, frame=b"", after_s=0.011):
        self.now_s += after_s
        reader = self.session.reader
        parsed = reader.decode(reader.parse(json.dumps(message).encode(), bytes(frame)))
        self.session.accept(parsed, self.now_s)
        self.session.ask(parsed.samples[-1])
        model().run([self.session.history])
        return self.session.answer()


def warm(**config):
    """A session, and the last sample that it took."""
    driver, samples = Driver(**config), headset()[0]
    driver(samples)
    return driver, samples[-1]


def test_it_warms_up_on_the_last_gaze():
    driver, samples = Driver(), headset()[0]
    replies = [driver(sample) for sample in samples[:12]]
    assert [reply["status"] for reply in replies] == ["warming_up"] * 9 + ["ok"] * 3
    assert angles(replies[:9]) == pytest.approx(np.array([s["gaze"] for s in samples[:9]]))
    assert replies[0]["radius_deg"] > replies[-1]["radius_deg"]


def test_before_any_gaze_the_radius_covers_the_view():
    reply = Driver()({"gaze": None})
    assert (reply["status"], reply["theta"], reply["delta"]) == ("gaze_lost", 0, [0, 0])
    assert reply["radius_deg"] >= 70


def test_a_blink_holds_the_gaze_and_keeps_the_history():
    driver, last = warm()
    replies = [driver({"t": last["t"] + step / 90, "gaze": [0, 0, 0]}) for step in range(1, 21)]
    assert {reply["status"] for reply in replies} == {"gaze_lost"}
    assert angles(replies) == pytest.approx(np.array([last["gaze"]] * 20), abs=1)
    assert replies[-1]["radius_deg"] > replies[0]["radius_deg"]
    assert driver(last | {"t": last["t"] + 21 / 90})["status"] == "ok"


@pytest.mark.parametrize(
    ("asked", "horizon_ms"),
    [({}, 27), ({"horizon_ms": 0}, 7), ({"horizon_ms": 500}, 150), ({"target_t": 6.03}, 37),
     ({"target_t": 1}, 7), ({"target_t": 60}, 150)],
)  # fmt: skip
def test_the_horizon_has_the_delay_added_and_is_cut(asked, horizon_ms):
    driver = Driver(horizon_ms=20, tracker_delay_ms=7)
    assert driver({"t": 6, "gaze": [1, 2]} | asked)["horizon_ms"] == pytest.approx(horizon_ms)


def test_a_config_horizon_past_the_models_reach_is_refused():
    with pytest.raises(ProtocolError, match="horizon_ms: got 151, expected 0 to 150"):
        Driver(horizon_ms=151)


def test_horizon_zero_is_hold_last():
    driver, last = warm()
    assert angles([driver(last | {"horizon_ms": 0})])[0] == pytest.approx(last["gaze"])


@pytest.mark.parametrize("late_s", [0, 0.02, 0.1])
def test_a_late_sample_is_answered_from_the_newest(late_s):
    driver, last = warm()
    expected = driver(last | {"horizon_ms": 40})
    reply = driver({"t": last["t"] - late_s, "gaze": [30, 30], "horizon_ms": 40, "seq": 9})
    assert reply == expected | {"seq": 9}


def test_a_frame_in_a_late_sample_is_read_with_the_next_one():
    samples, frames = headset(head=False)
    delayed, apart = Driver(**RAW), Driver(**RAW)
    delayed(samples[0])
    apart(samples[0])
    for before, sample, frame in zip(samples, samples[1:], frames, strict=False):
        expected = delayed(sample | {"frame_t": before["t"]}, frame)
        apart(before | {"frame_t": before["t"]}, frame)
        assert apart(sample)["theta"] == pytest.approx(expected["theta"], abs=1e-4)


@pytest.mark.parametrize("jump_s", [-0.101, -3, 1.001, 500])
def test_a_jump_in_time_begins_a_new_history(jump_s):
    driver, last = warm()
    reply = driver({"t": last["t"] + jump_s, "gaze": [3, 4]})
    assert (reply["status"], reply["t"]) == ("warming_up", last["t"] + jump_s)
    assert [reply["theta"], reply["phi"]] == pytest.approx([3, 4])


@pytest.mark.parametrize("unknown", [{"t": 0}, {}])
@pytest.mark.parametrize("after_s", [0.03, 0.5])
def test_a_guessed_time_never_drops_a_later_sample(unknown, after_s):
    driver, last = warm()
    guessed = driver({"gaze": last["gaze"]} | unknown, after_s=after_s)
    assert (guessed["status"], guessed["t"]) == ("ok", pytest.approx(last["t"] + after_s))
    reply = driver({"t": last["t"] + 0.02, "gaze": [9, 9], "horizon_ms": 0})
    assert (reply["status"], reply["theta"]) == ("ok", pytest.approx(9))


def test_nanoseconds_since_1970_lose_nothing():
    samples = headset()[0]
    origin = 1_800_000_000_000_000_001
    in_ns = [sample | {"t": origin + round(sample["t"] * 1e9)} for sample in samples]
    reply = Driver(time_unit="ns")(in_ns)
    assert reply["t"] == in_ns[-1]["t"]
    assert reply["theta"] == pytest.approx(Driver()(samples)["theta"], abs=1e-4)


def test_times_in_the_wrong_unit_are_refused_until_they_are_plausible():
    driver = Driver()
    for index in range(1, 11):
        for _ in range(2):  # a repeated time says nothing of the unit
            driver({"t": index * 11, "gaze": [1, 2]})
    for t in (121, 132):
        with pytest.raises(ProtocolError, match="time_unit"):
            driver({"t": t, "gaze": [1, 2]})
    assert driver({"t": 132.011, "gaze": [1, 2]})["status"] == "warming_up"


def test_the_gap_from_a_first_time_of_zero_counts_towards_a_wrong_unit():
    driver = Driver()
    for index in range(10):
        driver({"t": index * 11, "gaze": [1, 2]})
    with pytest.raises(ProtocolError, match="time_unit"):
        driver({"t": 110, "gaze": [1, 2]})


def test_world_gaze_without_a_pose_is_no_gaze():
    reply = Driver(gaze_space="world")({"gaze": [0, 0, 1], "head": [0, 0, 0, 0]})
    assert reply["status"] == "gaze_lost"


numbers = st.one_of(st.floats(-60, 60), st.floats(), st.none(), st.just("NaN"))
times = st.one_of(st.floats(0, 1.5), st.floats(-2e19, 2e19), st.integers(-(2**63), 2**64 - 1))
any_sample = st.fixed_dictionaries(
    {"gaze": st.none() | st.lists(numbers, min_size=2, max_size=4)},
    optional={
        "head": st.lists(numbers, min_size=4, max_size=4),
        "horizon_ms": st.floats(0, 1e300),
        **dict.fromkeys(["t", "head_t", "frame_t", "target_t"], times),
    },
)
gaps_s = st.sampled_from([0, 1e-9, 1e-4, 0.011, 0.011, 0.011, -0.05, 0.9])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(any_sample, gaps_s, st.booleans()), max_size=25),
    st.sampled_from(["head", "world"]),
    st.sampled_from(["s", "ns"]),
)
def test_whatever_comes_every_number_is_finite(steps, space, unit):
    view = {"left": -50, "right": 40, "up": 45, "down": -50}
    driver, last = warm(gaze_space=space, time_unit=unit, views=[view], **RAW)
    t, frames = last["t"], headset()[1]
    for index, (sample, gap_s, has_frame) in enumerate(steps):
        t += gap_s
        try:
            reply = driver({"t": t} | sample, frames[index] if has_frame else b"", abs(gap_s))
        except ProtocolError as refusal:
            code = refusal.code
        else:
            code = "invalid_sample"
            json.dumps(reply, allow_nan=False)
            assert 0 < reply["radius_deg"] <= 180
            assert np.linalg.norm(reply["direction"]) == pytest.approx(1)
        assert code == "invalid_sample"


@given(st.dictionaries(st.integers(0, 39), st.binary(max_size=30), max_size=5))
def test_refused_messages_change_nothing(junk):
    samples = headset()[0]
    clean, pestered = Driver(), Driver()
    for index, sample in enumerate(samples):
        if index in junk:
            with pytest.raises(ProtocolError):
                pestered([sample | {"gaze": [5, 5]}, sample | {"t": 9}], junk[index] + b"?")
        assert pestered(sample) == clean(sample)


@pytest.mark.parametrize("has_pose", [True, False])
def test_frames_count_with_a_pose_or_without_and_fade_once_they_stop(has_pose):
    samples, frames = headset(200, head=has_pose)
    blind, seeing = Driver(**RAW), Driver(**RAW)
    without = angles([blind(sample) for sample in samples])
    seen = angles([seeing(s, frames[at] if at < 40 else b"") for at, s in enumerate(samples)])
    apart = np.abs(seen - without).max(axis=1)
    assert apart[10:40].min() > 1e-5
    assert apart[-30:].mean() < 0.3 * apart[10:40].mean()


def test_a_caller_may_reuse_its_frame_buffer():
    samples, frames = headset()
    poseless = headset(head=False)[0]
    fresh, reusing, buffer = Predictor(**RAW), Predictor(**RAW), np.empty_like(frames[0])
    for sample, frame in zip(samples[:20] + poseless[20:], frames, strict=True):
        buffer[:] = frame
        assert reusing.predict(sample, buffer)["theta"] == fresh.predict(sample, frame)["theta"]


@pytest.mark.parametrize("jump_s", [1.2, 5, -2])
def test_the_radius_of_a_lost_gaze_never_shrinks_at_a_restart(jump_s):
    driver, last = warm()
    before = [driver({"t": last["t"] + step / 10, "gaze": None}) for step in range(1, 9)][-1]
    after = driver({"t": before["t"] + jump_s, "gaze": None})
    assert (after["status"], after["theta"]) == ("gaze_lost", before["theta"])
    assert after["radius_deg"] > before["radius_deg"] > 30


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_seconds_read_as_a_shorter_unit_give_hold_last_and_then_name_the_field(unit):
    driver = Driver(time_unit=unit)
    replies = [driver({"t": 1 + step / 90, "gaze": [0.3 * step, 1]}) for step in range(40)]
    assert [reply["theta"] for reply in replies] == pytest.approx(0.3 * np.arange(40))
    assert min(reply["radius_deg"] for reply in replies[9:]) > 3
    with pytest.raises(ProtocolError, match=f"under 0.1 ms, read with time_unit '{unit}'"):
        driver({"t": 1 + 40 / 90, "gaze": [12, 1]})


def test_bursts_that_are_stamped_on_arrival_are_not_a_wrong_unit():
    driver = Driver(time_unit="ms")
    for step in range(100):
        reply = driver({"t": 1 + step // 20 * 100 + step % 20 * 0.05, "gaze": [0.1 * step, 1]})
    assert reply["status"] == "ok"


def test_a_config_takes_one_kind_of_coverage_and_survives_its_own_description():
    with pytest.raises(ProtocolError, match="got coverage and visible_coverage"):
        parse_config({"coverage": 0.9, "visible_coverage": 0.99})
    for sent, both in ({}, (0.95, None)), ({"visible_coverage": 0.99}, (None, 0.99)):
        config = parse_config(parse_config(sent).model_dump_json().encode())
        assert (config.coverage, config.visible_coverage) == both


def test_the_cap_holds_in_every_state_and_in_the_foveae():
    view = {"left": -45, "right": 45, "up": 45, "down": -45}
    driver = Driver(max_radius_deg=1.5, horizon_ms=100, views=[view])
    samples = [{"t": 4.9, "gaze": None}, *headset()[0], {"t": 5.8, "gaze": None}]
    replies = [driver(sample) for sample in samples]
    assert {reply["status"] for reply in replies} == {"gaze_lost", "warming_up", "ok"}
    assert max(reply["radius_deg"] for reply in replies) == 1.5
    assert replies[0]["foveae"][0]["radius_x"] == pytest.approx(np.tan(np.radians(6.5)))
