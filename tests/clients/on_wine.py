"""The Windows server and Python client, under Wine. `make test-wine` runs it."""

import json

from clients.driving import CACHE, SANDBOX, run, start_wine

RESETS = """
import socket, struct, urllib.request
from nextgaze.local_server import local_server

with local_server("--device", "cpu") as server:
    for _ in range(300):
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", 1, 0))
    print(urllib.request.urlopen(server.url + "/healthz").status, *server.output)
"""

NO_DELAY = """
import asyncio, socket
from nextgaze.serving.server import EventLoop

async def main():
    accepted = asyncio.Queue()
    listener = socket.create_server(("127.0.0.1", 0))
    await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer), sock=listener)
    with socket.create_connection(listener.getsockname()):
        writer = await accepted.get()
        connection = writer.get_extra_info("socket")
        print(bool(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))

EventLoop().run_until_complete(main())
"""


def python(*arguments):
    start_wine()
    return run(SANDBOX, "wine", CACHE / "python/python.exe", *arguments, input="")


def test_the_demo_runs():
    summary = json.loads(
        python("-m", "nextgaze", "demo", "--seconds", "10", "--port", "0", "--json")
    )
    assert summary["scored"] > 100
    assert summary["ratio"] < 1


def test_the_server_survives_resets_during_accept_and_logs_none(tmp_path):
    (tmp_path / "resets.py").write_text(RESETS)
    printed = python(tmp_path / "resets.py")
    assert printed.startswith("200 ")
    assert "Traceback" not in printed


def test_the_server_sends_each_reply_without_delay(tmp_path):
    (tmp_path / "no_delay.py").write_text(NO_DELAY)
    assert python(tmp_path / "no_delay.py").strip() == "True"


def test_bench_runs():
    options = ("--seconds", "0.3", "--max-headsets", "2", "--budget-ms", "1000", "--json")
    assert json.loads(python("-m", "nextgaze", "bench", *options))["headsets"] == 2
