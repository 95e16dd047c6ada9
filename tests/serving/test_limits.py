import socket as sockets
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import cv2
import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from nextgaze.local_server import local_server
from wire import bare_socket, binary, metric, stream

UPGRADE = (
    b"GET /v1/stream HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
CONFIG_FRAME = b"\x81\x82\0\0\0\0{}"
POST = b"POST /v1/sessions/a/samples HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def strict():
    with local_server(
        "--max-message-bytes", 100_000, "--max-sessions", 6, "--max-connections", 20,
        "--client-timeout-s", 1,
    ) as server, stream(server) as bystander:  # fmt: skip
        yield server
        assert bystander.ask({"gaze": [1, 2]})["theta"] == pytest.approx(1)
    assert len(server.output) <= 2, "clients must not be able to fill the log"


@contextmanager
def tcp(server, upgrade=False):
    with sockets.create_connection(("127.0.0.1", urlsplit(server.url).port), 30) as connection:
        if upgrade:
            connection.sendall(UPGRADE)
            assert b" 101 " in connection.recv(4096)
        yield connection


def is_closed_by_server(connection):
    with suppress(ConnectionResetError):
        while connection.recv(65536):
            pass
    return True  # or `recv` times out


def dropped(server, reason):
    text = httpx.get(f"{server.url}/metrics").text
    return metric(text, f'nextgaze_dropped_connections_total{{reason="{reason}"}}')


@pytest.mark.parametrize(
    "message", [bytes(100_001), [bytes(60_000)] * 2, bytes(5_000_000)], ids=range(3)
)
def test_a_websocket_message_over_the_limit_closes_with_1009(strict, message):
    with stream(strict) as socket:
        assert "error" in socket.ask(bytes(100_000))
        with suppress(ConnectionClosed):
            socket.connection.send(message)
        with pytest.raises(ConnectionClosed) as closed:
            socket.receive()
    assert closed.value.rcvd.code == 1009


def test_a_body_over_the_limit_is_refused_before_it_is_sent(strict):
    with tcp(strict) as connection:
        connection.sendall(POST % 10**12)
        assert b" 413 " in connection.recv(4096)
    with httpx.Client(base_url=f"{strict.url}/v1/sessions/") as http:
        assert http.put("a").is_success
        chunked = http.post("a/samples", content=iter([bytes(60_000)] * 2))
        assert http.delete("a").is_success
    assert chunked.json()["error"]["code"] == "too_large"


def test_an_upload_to_an_unknown_session_is_refused_from_its_headers(server):
    with tcp(server) as connection:
        connection.sendall(POST % 16_000_000)
        assert b" 404 " in connection.recv(4096)


def test_a_raw_frame_that_can_never_fit_a_message_is_refused_in_the_config(strict):
    with bare_socket(strict) as socket:
        error = socket.ask({"frame": {"format": "rgba8", "width": 200, "height": 125}})["error"]
    assert (error["code"], "100000 bytes" in error["message"]) == ("too_large", True)


def buffered_bytes(server):
    return metric(httpx.get(f"{server.url}/metrics").text, "nextgaze_buffered_bytes")


def test_sessions_that_have_each_sent_a_huge_frame_give_its_memory_back(server):
    config = {"frame": {"format": "gray8", "width": 4000, "height": 4000}}
    message = binary({"gaze": [1, 2]}, bytes(16_000_000))
    with ExitStack() as stack:
        sockets = [stack.enter_context(stream(server, config)) for _ in range(7)]
        for each in message, {"gaze": [1, 2]}:
            assert [socket.ask(each)["theta"] for socket in sockets] == [1] * 7
        assert buffered_bytes(server) <= 2**25


def test_stalled_uploads_are_bounded_in_total_and_small_messages_go_on(server):
    with ExitStack() as stack, httpx.Client(base_url=f"{server.url}/v1/sessions/") as http:
        assert http.put("a").is_success
        for _ in range(4):
            stack.enter_context(tcp(server)).sendall(POST % 16_000_000 + bytes(15_900_000))
        while buffered_bytes(server) < 120e6:
            time.sleep(0.01)
        (connection := stack.enter_context(tcp(server))).sendall(POST % 16_000_000)
        assert b" 503 " in connection.recv(4096)
        with stream(server) as socket:
            assert socket.ask(bytes(16_000_000))["error"]["code"] == "overloaded"
        assert http.post("a/samples", json={"gaze": [1, 2]}).is_success
        assert http.delete("a").is_success
    while buffered_bytes(server) > 2**25:
        time.sleep(0.01)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_decoders_print_nothing_of_damaged_pictures(strict, suffix):
    noise = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
    whole, rng = cv2.imencode(suffix, noise)[1], np.random.default_rng(0)
    with stream(strict) as socket:
        for _ in range(60):
            damaged = whole.copy()
            damaged[rng.integers(3, len(whole), 4)] = 255
            reply = socket.ask(binary({"gaze": [1, 2]}, damaged[: rng.choice([-1, 3000])]))
            assert "theta" in reply or reply["error"]["code"] in ("invalid_frame", "too_large")
    assert len(strict.output) <= 2


def test_a_full_server_turns_away_new_sessions_only(strict):
    with httpx.Client(base_url=f"{strict.url}/v1/sessions/") as http:
        statuses = [http.put(name).status_code for name in "abcdef"]
        assert statuses == [201] * 5 + [503]
        assert http.put("a").status_code == 200
        with bare_socket(strict) as socket:
            assert socket.ask({})["error"]["code"] == "overloaded"
        for name in "abcde":
            assert http.delete(name).is_success


def test_slow_clients_are_dropped(strict):
    before = dropped(strict, "slow")
    starts = [
        (False, b""),
        (False, b"GET /healthz HTTP/1.1\r\nHo"),
        (False, POST % 50 + b"{"),
        (True, b""),
        (True, CONFIG_FRAME + b"\x81\x85\0\0\0\0{"),
        (True, CONFIG_FRAME + b"\x01\x81\0\0\0\0{"),
    ]
    with ExitStack() as stack:
        connections = [stack.enter_context(tcp(strict, upgrade)) for upgrade, _ in starts]
        for connection, (_, start) in zip(connections, starts, strict=True):
            connection.sendall(start)
        assert all(map(is_closed_by_server, connections))
    assert dropped(strict, "slow") == before + len(starts)


def test_a_quiet_stream_is_not_a_slow_one(strict):
    with stream(strict) as socket:
        socket.ask(b"\x0e\0\0\0" + b'{"gaze": null}' + bytes(90_000))
        time.sleep(3.6)  # past the server's ping, and the time limit after it
        assert socket.ask({"gaze": None})["status"] == "gaze_lost"


def test_reading_goes_on_after_a_flood_that_holds_no_message(server):
    with tcp(server, upgrade=True) as connection:
        connection.sendall(CONFIG_FRAME)
        assert b"session" in connection.recv(4096)
        connection.settimeout(5)
        connection.sendall(b"\x8a\x80\0\0\0\0" * 30_000 + CONFIG_FRAME)  # pongs
        assert b"gaze: missing" in connection.recv(4096)


def test_a_client_that_never_reads_is_dropped(strict):
    with tcp(strict, upgrade=True) as connection:
        connection.sendall(CONFIG_FRAME)
        with pytest.raises(ConnectionError):
            connection.sendall(CONFIG_FRAME * 5_000_000)
    assert dropped(strict, "not_reading") == 1


def test_endless_headers_and_pipelines_are_cut(server):
    for data in (b"GET / HTTP/1.1\r\nX: " + b"x" * 300_000, b"GET /healthz HTTP/1.1\r\n\r\n" * 999):
        with tcp(server) as connection:
            connection.settimeout(5)  # under the time limit, which would also close it
            with suppress(ConnectionError):
                connection.sendall(data)
            assert is_closed_by_server(connection)


def test_trailers_count_against_the_limit_on_headers(server):
    head = b"PUT /v1/sessions/trailers HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked"
    with tcp(server) as connection:
        connection.sendall(head + b"\r\n\r\n0\r\n" + b"X: y\r\n" * 200 + b"\r\n")
        assert b" 400 " in connection.recv(4096)


def test_connections_are_limited(strict):
    with ExitStack() as stack:
        connections = [stack.enter_context(tcp(strict)) for _ in range(25)]
        assert all(map(is_closed_by_server, connections))
    assert dropped(strict, "too_many") >= 5


def test_the_limit_on_open_files_is_raised_to_fit_the_connections():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
        try:
            server = stack.enter_context(local_server("--max-connections", 400))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for _ in range(220):
            stack.enter_context(tcp(server))
        assert httpx.get(f"{server.url}/readyz").is_success
