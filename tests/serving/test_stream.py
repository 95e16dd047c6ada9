import asyncio
import json
import signal
import sys
import time
from contextlib import contextmanager
from unittest.mock import Mock

import cv2
import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from nextgaze import Predictor
from nextgaze.core.messages import MessageReader, unpack
from nextgaze.core.protocol import Config
from nextgaze.inference.device import load_model
from nextgaze.local_server import local_server
from nextgaze.serving.service import Service
from nextgaze.serving.settings import Settings
from wire import angles, bare_socket, binary, headset, metric, stream

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")


@contextmanager
def stalled(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def numbered(count):
    return [sample | {"seq": seq} for seq, sample in enumerate(headset(count)[0])]


@posix_only
def test_a_backlog_enters_the_history_and_the_newest_is_answered(server):
    samples = numbered(40)
    with stream(server) as socket:
        with stalled(server):
            for sample in samples:
                socket.send(sample)
        replies = socket.until(39)
    assert len(replies) < 10  # one, unless the machine is too busy to read it all in 8 ms
    assert sum(reply["skipped"] + 1 for reply in replies) == 40
    assert angles(replies[-1:]) == pytest.approx(angles([Predictor().predict(samples)]), abs=1e-4)


@posix_only
def test_errors_in_a_backlog_keep_their_place(server):
    messages = [s | {"gaze": "bad"} if s["seq"] in (2, 5, 6) else s for s in numbered(7)]
    with stream(server) as socket:
        with stalled(server):
            for message in messages:
                socket.send(message)
        replies = socket.until(6)
    assert [reply["seq"] for reply in replies][-3:] == [4, 5, 6]
    assert [reply["seq"] for reply in replies if "error" in reply] == [2, 5, 6]
    assert sum(reply["skipped"] + 1 for reply in replies if "theta" in reply) == 4
    text = httpx.get(f"{server.url}/metrics").text
    assert metric(text, 'nextgaze_latency_seconds_sum{stage="read"}') > 0


def test_a_flood_is_slowed_and_never_refused(server):
    with stream(server, max_queue=None) as socket:
        for seq in range(6000):
            socket.send({"t": 1 + seq / 90, "gaze": [seq % 7, 0], "seq": seq})
        replies = socket.until(5999)
    assert sum(reply["skipped"] + 1 for reply in replies) == 6000


def test_a_sender_that_outruns_the_decoder_is_answered(monkeypatch):
    """The next message arrives while each frame is being decoded, so the inbox is never empty."""
    frame = cv2.imencode(".jpg", np.zeros((540, 960, 3), np.uint8))[1]
    samples, replies, decode = iter(numbered(60)), [], MessageReader.decode

    class Channel:
        is_blocked = False

        def send(self, text, error=None):
            replies.append(json.loads(text))

        def resume_reading(self):
            return False

    async def flood():
        service, loop = Service(load_model("fast", "cpu"), Settings()), asyncio.get_running_loop()

        def send_next():
            if sample := next(samples, None):
                session.receive(binary(sample, frame), unpack)

        def decode_slowly(reader, message):
            loop.call_soon_threadsafe(send_next)
            time.sleep(0.003)
            return decode(reader, message)

        monkeypatch.setattr(MessageReader, "decode", decode_slowly)
        async with service.running(), asyncio.timeout(20):
            session = service.open("flood", "websocket", Config(), Channel())
            send_next()
            while not replies or replies[-1]["seq"] != 59:
                await asyncio.sleep(0.01)

    asyncio.run(flood())
    assert len(replies) > 10
    assert sum(reply["skipped"] + 1 for reply in replies) == 60


def test_a_fault_in_one_session_costs_only_that_reply(caplog):
    channels = [Mock(is_blocked=False, resume_reading=lambda: False) for _ in range(2)]
    channels[0].send.side_effect = RuntimeError("a fault"), None

    async def stream_twice():
        service = Service(load_model("fast", "cpu"), Settings())
        async with service.running():
            sessions = [service.open(f"{id(c)}", "websocket", Config(), c) for c in channels]
            for count in (1, 2):
                for session in sessions:
                    session.receive(b'{"gaze": [1, 2]}', None)
                for _ in range(20):
                    await asyncio.sleep(0)
                assert [channel.send.call_count for channel in channels] == [count] * 2

    asyncio.run(stream_twice())
    assert "a fault" in caplog.text


def late_share(server):
    text = httpx.get(f"{server.url}/metrics").text
    bucket = 'nextgaze_latency_seconds_bucket{{le="{}",stage="total"}}'.format
    return 1 - metric(text, bucket("0.016")) / metric(text, bucket("+Inf"))


@posix_only
def test_a_stall_turns_the_budget_figures_bad_and_a_slow_client_does_not():
    with local_server("--device", "cpu") as server, stream(server) as socket:
        for sample in numbered(10):  # these times fall ever further behind the clock
            socket.ask(sample)
            time.sleep(0.05)
        assert late_share(server) < 0.3
        socket.ask({"t": time.perf_counter(), "gaze": [1, 2]})
        with stalled(server):
            for seq in range(30):
                time.sleep(0.01)
                socket.send({"t": time.perf_counter(), "gaze": [1, 2], "seq": seq})
        socket.until(29)
        assert late_share(server) > 0.55


def test_a_message_may_come_in_fragments_between_pings(server):
    message = binary({"gaze": [1, 2], "seq": 3})
    with stream(server) as socket:
        assert socket.connection.ping().wait(30)
        socket.connection.send([message[:2], b"", message[2:9], message[9:]])
        assert socket.receive()["seq"] == 3
        socket.connection.send(['{"gaze": ', "null}"])
        assert socket.receive()["status"] == "gaze_lost"


@pytest.mark.parametrize("junk", ["", "{", b"", b"\xff\xff\xff\xff{}", "[1]"])
def test_junk_gets_an_error_and_the_stream_goes_on(server, junk):
    with stream(server) as socket:
        assert socket.ask(junk)["error"]["code"] == "invalid_sample"
        assert socket.ask({"gaze": [1, 2]})["theta"] == pytest.approx(1)


@pytest.mark.parametrize("encode", [json.dumps, binary, lambda config: json.dumps(config).encode()])
def test_a_config_comes_in_any_encoding(server, encode):
    with bare_socket(server) as socket:
        assert socket.ask(encode({"axes": "unreal"}))["config"]["axes"] == "unreal"


def test_a_refused_config_is_answered_and_then_closed(server):
    with bare_socket(server) as socket:
        assert socket.ask({"gaze": [1, 2]})["error"]["code"] == "invalid_config"
        with pytest.raises(ConnectionClosed) as closed:
            socket.receive()
    assert closed.value.rcvd.code == 1008
