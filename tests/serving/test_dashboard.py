import re
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import httpx
import orjson
import pytest

from nextgaze.core.protocol import Config
from nextgaze.inference.device import load_model
from nextgaze.serving.dashboard import watch as watching
from nextgaze.serving.dashboard.watch import MAX_WATCHED, PAGE_SIZE, Watch
from nextgaze.serving.service import Service
from nextgaze.serving.settings import Settings


@pytest.fixture(scope="module")
def model():
    return load_model("fast", "cpu")


@pytest.fixture
def service(model):
    service = Service(model, Settings())
    # Each message is answered at once.
    service.scheduler._loop = Mock(call_soon=lambda turn: turn())
    return service


def open_sessions(service, count):
    return [service.open(f"s{index}", "http", Config(), Mock()) for index in range(count)]


def predict(service, session, rows):
    """The replies to an eye that turns at 10° a second."""
    replies = []
    for row in rows:
        sample = {"t": 1 + row / 100, "gaze": [row / 10, 0], "horizon_ms": 50}
        session.channel.is_blocked = session.channel.resume_reading.return_value = False
        session.receive(orjson.dumps(sample), None)
        replies.append(orjson.loads(session.channel.send.call_args.args[0]))
    return replies


def tick_after(service, monkeypatch, seconds):
    monkeypatch.setattr(watching, "perf_counter", lambda: time.perf_counter() + seconds)
    for chore in service.on_tick:
        chore()


def test_only_the_sessions_on_a_polled_page_are_tapped(service):
    watch = Watch(service)
    sessions = open_sessions(service, 1000)
    assert not any(session.taps for session in sessions)

    polled = watch.poll("", 1, 0)

    shown = sessions[PAGE_SIZE : 2 * PAGE_SIZE]
    assert polled["found"] == 1000
    assert [session["id"] for session in polled["sessions"]] == [session.id for session in shown]
    assert [session for session in sessions if session.taps] == shown


def test_many_viewers_cannot_tap_more_than_a_limit(service):
    watch = Watch(service)
    sessions = open_sessions(service, 3 * MAX_WATCHED)
    for page in [*range(len(sessions) // PAGE_SIZE)] * 2:
        watch.poll("", page, 0)
    assert sum(len(session.taps) for session in sessions) == MAX_WATCHED


def test_a_page_past_the_end_is_the_last_and_ids_can_be_searched(service):
    watch = Watch(service)
    open_sessions(service, 12)
    assert [one["id"] for one in watch.poll("", 99, 0)["sessions"]] == ["s10", "s11"]
    assert [one["id"] for one in watch.poll("s1", 0, 0)["sessions"]] == ["s1", "s10", "s11"]
    assert watch.poll("nobody", 3, 0)["sessions"] == []


@pytest.mark.parametrize("match", ["rig-7", "RIG", "straße", "STRASSE 2"])
def test_search_finds_ids_and_labels_in_either_case(service, match):
    open_sessions(service, 3)
    service.open("Rig-7", "http", Config(label="Straße 2"), Mock())
    assert [one["id"] for one in Watch(service).poll(match, 0, 0)["sessions"]] == ["Rig-7"]


def test_a_poll_says_from_when_its_replies_are_complete(service):
    watch = Watch(service)
    [session] = open_sessions(service, 1)
    started_s = watch.poll("", 0, 0)["now_s"]
    predict(service, session, range(10))
    polled = watch.poll("", 0, 0)
    assert started_s < polled["sessions"][0]["from_s"] < polled["sessions"][0]["replies"][0][0]
    assert watch.poll("", 0, polled["now_s"])["sessions"][0]["from_s"] == polled["now_s"]

    predict(service, session, range(10, 300))  # more than are kept
    [late] = watch.poll("", 0, polled["now_s"])["sessions"]
    assert late["from_s"] == late["replies"][0][0]


def test_a_poll_has_what_was_served_and_scored_since_the_one_before(service):
    watch = Watch(service)
    [session] = open_sessions(service, 1)
    predict(service, session, range(20))
    assert watch.poll("", 0, 0)["sessions"][0]["replies"] == []
    predict(service, session, range(20, 30))
    since_s = watch.poll("", 0, 0)["now_s"]
    service.metrics.fold()

    served = predict(service, session, range(30, 40))
    session.core.scorer.score()

    [polled] = watch.poll("", 0, since_s)["sessions"]
    for row, reply, sent in zip(range(30, 40), polled["replies"], served, strict=True):
        _, _, status, gaze, prediction, radius_deg, horizon_ms, _ = reply
        assert gaze == pytest.approx((row / 10, 0))
        assert prediction == (sent["theta"], sent["phi"])
        assert (status, radius_deg, horizon_ms) == ("ok", sent["radius_deg"], 50)
    held_errors = [held for _, _, held, *_ in polled["scores"]]
    assert len(held_errors) >= 9
    assert held_errors == pytest.approx([0.5] * len(held_errors))


def test_everything_is_forgotten_soon_after_the_last_poll(service, monkeypatch):
    watch = Watch(service)
    [session] = open_sessions(service, 1)
    observers = [*session.core.scorer.on_scores]
    watch.poll("", 0, 0)
    predict(service, session, range(20))

    tick_after(service, monkeypatch, 3)

    assert session.taps == []
    assert session.core.scorer.on_scores == observers
    assert watch.poll("", 0, 0)["sessions"][0]["replies"] == []


def test_a_closed_session_is_forgotten_at_once(service, monkeypatch):
    watch = Watch(service)
    [session] = open_sessions(service, 1)
    watch.poll("", 0, 0)
    assert b"nextgaze_watched_sessions 1.0" in service.metrics.text()
    service.close(session)
    tick_after(service, monkeypatch, 0.001)
    assert b"nextgaze_watched_sessions 0.0" in service.metrics.text()


def test_the_page_may_load_nothing_from_elsewhere(server):
    response = httpx.get(server.url)
    policy = dict(
        rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; ")
    )
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert not re.search(r"https?:", response.text)


def test_the_page_gets_the_one_javascript_client(server):
    response = httpx.get(f"{server.url}/dashboard/nextgaze.js")
    client = Path(__file__).parents[2] / "clients/javascript/nextgaze.js"
    assert response.content == client.read_bytes()
    assert response.headers["content-type"] == "text/javascript; charset=utf-8"


@pytest.mark.parametrize("name", ["routes.py", "..%2Froutes.py", "%00", "missing.js"])
def test_only_the_static_files_are_served(server, name):
    assert httpx.get(f"{server.url}/dashboard/{name}").status_code == 404


def test_the_simulated_headset_is_made_outside_the_server(server):
    deadline_s = time.monotonic() + 120
    while (response := httpx.get(f"{server.url}/dashboard/headset.json")).status_code == 202:
        assert time.monotonic() < deadline_s
        time.sleep(0.1)
    looking, following = response.json()["looking"], response.json()["following"]
    for person in looking + following:
        assert len(person["t"]) == len(person["gaze"]) == len(person["head"]) > 1000
    assert all(500 < len(person["saccade_ms"]) < 10_000 for person in looking)
    assert all(len(person["target"]) == len(person["t"]) for person in following)
    if sys.platform == "linux":
        assert "scipy/" not in Path(f"/proc/{server.process.pid}/maps").read_text()
