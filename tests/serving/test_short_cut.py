"""Small HTTP samples go from uvicorn's connection straight to their sessions, and past the app."""

import asyncio
import json
import re
from functools import cache

import pytest
from starlette.responses import Response
from uvicorn import Config
from uvicorn.server import ServerState

from nextgaze.core.protocol import parse_config
from nextgaze.inference.device import load_model
from nextgaze.serving.service import Service
from nextgaze.serving.settings import Settings
from nextgaze.serving.transport.http import HttpConnection, Requests

model = cache(lambda: load_model("fast", "cpu"))
FROM_THE_APP = 418


def post(seq=1, id="a", body=None, **changes):
    body = body or json.dumps({"gaze": [seq, 0], "seq": seq})
    headers = {"Host": "localhost", "Authorization": "Bearer key", "Content-Length": len(body)}
    fields = "".join(f"{name}: {value}\r\n" for name, value in (headers | changes).items())
    return f"POST /v1/sessions/{id}/samples HTTP/1.1\r\n{fields}\r\n{body}".encode()


def exchange(*pieces, count=1):
    """Sends the pieces one by one, and returns so many responses as (status, head, body)."""

    async def talk():
        service, state = Service(model(), Settings(api_key="key")), ServerState()
        config = Config(Response(status_code=FROM_THE_APP), log_config=None, interface="asgi3")
        server = await asyncio.get_running_loop().create_server(
            lambda: HttpConnection(config, state, {"service": service}), "127.0.0.1", 0
        )
        async with service.running(), server, asyncio.timeout(20):
            service.open("a", "http", parse_config({}), Requests())
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0.005)
            responses = []
            for _ in range(count):
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"length: (\d+)", head)[1]))
                responses.append((int(head.split()[1]), head, body))
            if b"connection: close" in head:
                assert await reader.read() == b""
            writer.close()
        return responses

    return asyncio.run(talk())


@pytest.mark.parametrize("cut", [0, 20, -5])
def test_a_sample_is_answered_without_the_app_however_it_is_cut(cut):
    responses = exchange(post(1)[:cut], post(1)[cut:], post(2, body="{"), count=2)
    assert [status for status, _, _ in responses] == [200, 422]
    assert b"content-type: application/json" in responses[0][1]
    assert json.loads(responses[0][2])["theta"] == 1


@pytest.mark.parametrize(
    "changes",
    [{"Authorization": "Bearer wrong"}, {"Host": "evil.example"}, {"id": "unknown"},
     {"Origin": "http://localhost"}, {"Expect": "100-continue"}, {"body": " " * 70_000}],
    ids=lambda changes: next(iter(changes)),
)  # fmt: skip
def test_any_other_request_goes_to_the_app(changes):
    assert exchange(post(**changes))[0][0] == FROM_THE_APP


def test_pipelined_requests_are_answered_in_order():
    responses = exchange(post(1) + post(2) + post(3)[:-5], post(3)[-5:], count=3)
    assert [status for status, _, _ in responses] == [200, FROM_THE_APP, 200]
    assert [json.loads(body)["seq"] for _, _, body in responses[::2]] == [1, 3]


def test_a_connection_is_closed_if_the_client_asks():
    ((status, head, _),) = exchange(post(Connection="close"))
    assert (status, b"connection: close" in head) == (200, True)
