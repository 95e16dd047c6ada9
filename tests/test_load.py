"""The load tools report what happened. How fast that was is for the benchmarks."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import closing
from math import inf
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import pytest

from nextgaze import bench
from nextgaze.bench import capacity, round_trips_ms
from nextgaze.driver import pacing
from nextgaze.driver.connection import Target
from nextgaze.driver.headset import OFFLINE, SKIPPED, Crowd
from nextgaze.driver.pacing import run, sleep_until, until
from nextgaze.driver.traffic import Traffic
from nextgaze.local_server import local_server

LOCUSTFILE = Path(__file__).parent.parent / "loadtest" / "locustfile.py"


def python(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def locust(url, *arguments):
    return python("locust", "-f", LOCUSTFILE, "--headless", "-H", url, "-t", 2, *arguments)


def test_bench_reports_latency_and_headsets(server):
    options = "--seconds", 0.1, "--max-headsets", 2, "--budget-ms", 900, "--json"
    report = json.loads(python("nextgaze", "bench", "--url", server.url, *options).stdout)
    assert (report["model"], report["headsets"]) == ("fast", 2)
    assert [row["transport"] for row in report["round_trips"]] == ["websocket"] * 2 + ["http"] * 2


@pytest.mark.parametrize("encoding", ["json", "binary", "multipart"])
def test_benchmark_traffic_gets_predictions(server, encoding):
    traffic = Traffic("jpeg", encoding=encoding, samples=2)

    async def measure():
        target = Target(server.url, transport="http")
        with closing(await target.open(traffic.config, traffic.content_type)) as connection:
            return await round_trips_ms(connection, traffic, 0.05)  # raises on any error

    assert run(measure())


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_stall_counts_against_every_sample_that_it_delays(server):
    async def stall():
        async with Crowd(Traffic(), spins=False) as crowd:
            headsets = [
                crowd.connect(Target(server.url, None, way)) for way in ("websocket", "http")
            ]
            assert await until(lambda: all(headset.connection for headset in headsets), 30)
            server.process.send_signal(signal.SIGSTOP)
            try:
                for headset in headsets:
                    crowd.start(headset)
                await asyncio.sleep(0.5)
            finally:
                resumed_s = perf_counter()
                server.process.send_signal(signal.SIGCONT)
            assert await until(lambda: all(len(each.outcomes) > 60 for each in headsets), 30)
        return headsets, resumed_s

    headsets, resumed_s = run(stall())
    for headset in headsets:
        waits_ms = np.array(headset.waits_ms[5:35])
        stalled_ms = (resumed_s - headset.started_s - np.arange(5, 35) / 90) * 1e3
        assert ((stalled_ms < waits_ms) & (waits_ms < inf)).all()
        assert SKIPPED in headset.outcomes


def test_a_refused_headset_backs_off_and_gets_in_when_there_is_room():
    async def queue_up(target):
        async with Crowd(Traffic("none"), spins=False) as crowd:
            first = crowd.connect(target)
            assert await until(lambda: first.connection, 30)
            started_s, second = perf_counter(), crowd.start(crowd.connect(target))
            assert await until(lambda: len(second.failures) >= 2, 30)
            assert perf_counter() - started_s >= 0.25
            assert set(second.failures) == {"overloaded"}
            assert (set(second.outcomes), set(second.waits_ms)) == ({OFFLINE}, {inf})
            crowd.remove(first)
            assert await until(lambda: "ok" in second.outcomes, 30)

    with local_server("--device", "cpu", "--max-sessions", 1) as server:
        run(queue_up(Target(server.url)))


def test_a_driver_that_falls_behind_says_so(server, caplog):
    class Slow(Traffic):
        def message(self, seq):
            sleep(0.03 * (seq % 10 == 9))
            return super().message(seq)

    assert len(run(bench.waits_ms(Target(server.url), Slow("none"), 1, 0.2))) == pytest.approx(
        18, abs=1
    )
    assert "sent 5 ms late" in caplog.text


@pytest.mark.parametrize("guess", [1, 300, 2000])
@pytest.mark.parametrize("truth", [0, 1, 7, 333, 5000])
def test_the_search_finds_the_capacity_from_any_guess(monkeypatch, guess, truth):
    async def waits_ms(server, traffic, count, seconds):
        return [1.0] * 98 + [1.0 if count <= truth else inf] * 2

    monkeypatch.setattr(bench, "waits_ms", waits_ms)
    found = run(capacity(None, None, 1, limit=1024, guess=guess))
    assert 0.96 * min(truth, 1024) <= found <= min(truth, 1024)


def test_one_stall_of_the_machine_does_not_lower_the_capacity(monkeypatch):
    stalls = [True]

    async def waits_ms(server, traffic, count, seconds):
        return [1.0] * 98 + [1.0 if count <= 100 and not (stalls and stalls.pop()) else 30.0] * 2

    monkeypatch.setattr(bench, "waits_ms", waits_ms)
    assert 96 <= run(capacity(None, None, 1, guess=40)) <= 100


def test_on_windows_pacing_uses_a_high_resolution_timer(monkeypatch):
    async def wait():
        with monkeypatch.context() as patch:
            patch.setattr(pacing.sys, "platform", "win32")
            patch.setattr(pacing, "sleep", lambda s, sleep=pacing.sleep: slept.append(sleep(s)))
            await sleep_until(due_s := perf_counter() + 0.2)
        assert perf_counter() >= due_s

    slept = []
    run(wait())
    assert slept


def test_locust_passes_within_its_budget(server):
    result = locust(server.url, "-u", 2, "-r", 2, "--budget-ms", 5000)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(
        f"{transport} " in result.stdout + result.stderr for transport in ("WebSocket", "HTTP")
    )


def test_locust_fails_past_its_budget(server):
    result = locust(server.url, "--budget-ms", 0, "WebSocketHeadset")
    assert result.returncode == 1
    assert "(budget 0 ms), 0 failed" in result.stdout
