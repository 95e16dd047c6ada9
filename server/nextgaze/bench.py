"""Times a server's round trips, and finds how many headsets it holds."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import ceil, inf
from time import perf_counter

import numpy as np

from nextgaze.core.errors import NextgazeError
from nextgaze.driver.connection import Connection
from nextgaze.driver.headset import LATE_S, Crowd, Server
from nextgaze.driver.pacing import sleep_until, until
from nextgaze.driver.traffic import Traffic

log = logging.getLogger("nextgaze")

BUDGET_MS = 11.0
"""One frame at 90 Hz."""

_WARM_UP_MESSAGES = 12
_ADMISSION_S = 8.0  # a server that was overloaded lets sessions in again within this time
_RAMP_S = 0.7  # real headsets don't all start in the same frame
_SETTLING_S = 0.3
_STRAGGLERS_S = 0.3
_PRECISION = 0.04
_CORES = os.sched_getaffinity(0) if sys.platform == "linux" else set[int]()


@dataclass(frozen=True)
class Latency:
    count: int
    median_ms: float
    p99_ms: float

    @classmethod
    def of(cls, times_ms: Sequence[float]) -> "Latency":
        median_ms, p99_ms = np.percentile(times_ms or [inf], [50, 99], method="inverted_cdf")
        return cls(len(times_ms), float(median_ms), float(p99_ms))


async def round_trips_ms(
    connection: Connection, traffic: Traffic, seconds: float, *, is_paced: bool = False
) -> list[float]:
    """Sends each message after the last one's reply: at once, or at the headset's pace."""

    async def round_trip_ms() -> float:
        reply, spent_ms = await connection.request(traffic.message(connection.requests))
        if b'"theta"' not in reply:
            raise NextgazeError(f"expected a prediction, got {reply[:300]!r}")
        return spent_ms

    while connection.requests < _WARM_UP_MESSAGES:
        await round_trip_ms()
    started_s = perf_counter()
    times_ms: list[float] = []
    while perf_counter() < started_s + seconds:
        if is_paced:
            await sleep_until(started_s + len(times_ms) / traffic.rate_hz)
        times_ms.append(await round_trip_ms())
    return times_ms


async def waits_ms(server: Server, traffic: Traffic, count: int, seconds: float) -> list[float]:
    """Runs so many headsets, and returns how long after it was due each sample was answered.

    A sample that had no answer waited for ever. If the server doesn't let all the headsets in,
    the list is empty.
    """
    # On a single core, spinning would take the server's time.
    async with Crowd(traffic, spins=len(_CORES) != 1) as crowd:
        headsets = [crowd.connect(server) for _ in range(count)]
        if not await until(lambda: all(each.connection for each in headsets), _ADMISSION_S):
            return []
        ramp_s = perf_counter()
        for index, headset in enumerate(headsets):
            await sleep_until(ramp_s + _RAMP_S * index / count)
            crowd.start(headset)
        from_s = perf_counter() + _SETTLING_S
        windows = {each: each.samples_due(from_s, from_s + seconds) for each in headsets}
        await asyncio.sleep(_SETTLING_S + seconds + _STRAGGLERS_S)
    if crowd.late_samples > 0.01 * sum(len(headset.outcomes) for headset in headsets):
        log.warning(
            "With %d headsets, over 1%% of the samples were sent %g ms late or more. "
            "The limit may be this process, and not the server.",
            count,
            LATE_S * 1e3,
        )
    times_ms: list[float] = []
    for headset, window in windows.items():
        known = headset.waits_ms[window]
        times_ms += [*known, *[inf] * (window.stop - window.start - len(known))]
    return times_ms


async def capacity(
    server: Server,
    traffic: Traffic,
    seconds: float,
    budget_ms: float = BUDGET_MS,
    limit: int = 1024,
    guess: int = 0,
    on_trial: Callable[[int, Latency], object] = lambda count, latency: None,
) -> int:
    """The most headsets, up to `limit`, that get 99% of their answers within the budget.

    A trial that fails with its median within the budget is run once more, since one stall of the
    machine can do that at any load. The search is quicker with a `guess`. Without one, it starts
    from the round trip.
    """
    step = 1.15 if guess else 2.0
    if not guess:
        with closing(await server.open(traffic.config, traffic.content_type)) as connection:
            round_trip_ms = Latency.of(await round_trips_ms(connection, traffic, 0.1)).median_ms
        guess = ceil(1e3 / traffic.rate_hz / round_trip_ms)
    held, failed, count = 0, limit + 1, min(guess, limit)
    while failed - held > max(held * _PRECISION, 1):
        for _ in range(2):
            latency = Latency.of(await waits_ms(server, traffic, count, seconds))
            on_trial(count, latency)
            if not latency.median_ms <= budget_ms < latency.p99_ms:
                break
        if latency.p99_ms <= budget_ms:
            held = count
        else:
            failed = count
        if failed > limit:
            count = min(ceil(held * step), limit)
        else:
            count = (held + failed) // 2 if held else max(int(failed / step), 1)
        step = min(step**2, 2.0)
    return held


@contextmanager
def server_core() -> Iterator[bool]:
    """Processes that start in the block share one core, and this one then keeps off that core.

    It yields whether that is possible, which takes Linux and two cores.
    """
    if sys.platform != "linux" or len(_CORES) < 2:
        yield False
        return
    os.sched_setaffinity(0, {max(_CORES)})
    try:
        yield True
    finally:
        os.sched_setaffinity(0, _CORES - {max(_CORES)})
