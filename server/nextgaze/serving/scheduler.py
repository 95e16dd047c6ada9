"""Runs the model on whichever sessions are ready, and judges how many the server can keep fresh."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from math import ceil, inf
from time import perf_counter, process_time
from typing import Protocol

from nextgaze.core.calibration import SCORED_TOGETHER, Scorer, score_batches
from nextgaze.core.session import Session
from nextgaze.inference.model import BATCH_SIZES, Model
from nextgaze.serving.metrics import Metrics

log = logging.getLogger("nextgaze")

TICK_S = 0.25

_STEP_S = 0.001  # for each of a turn's two steps; then the batch runs, and the rest wait
_FAILURES_TO_UNREADY = 3
_UNREADY_S = 10.0  # then traffic is let back in, as nothing else can show a recovery
_HEARTBEAT_S = 0.004

# A turn is late if the session waited so long for it, or less but its samples piled up meanwhile.
_LATE_S, _LATE_WITH_SKIPS_S = 0.05, 0.008
_MAX_LATE_SHARE = 0.25
_TICKS_TO_REFUSE, _TICKS_TO_SHED = 2, 3  # so that one stall of the machine costs nobody a place
_SHED_SHARE = 0.2  # of the sessions, at each tick
_CALM_TICKS, _GROWTH = 8, 0.02  # after so many ticks, the limit grows by this share at each
_IDLE_CPU = 0.3


class Client(Protocol):
    """A session, as the scheduler sees it."""

    core: Session

    def read(self, now_s: float) -> object: ...
    def poll(self, now_s: float) -> bool: ...
    def deliver(self, started_s: float, finished_s: float) -> int: ...


class Scheduler:
    """It never waits to fill a batch: a batch is whoever woke during the last one."""

    def __init__(self, model: Model, metrics: Metrics) -> None:
        self.admission = Admission()
        self.on_tick: list[Callable[[], object]] = []
        self.listened_s = inf
        """A message that is read now can have lain unread since this time at most."""
        self.unscored: dict[Scorer, None] = {}
        """Those with a batch waiting, oldest first. They are scored a few at a time."""
        self._model = model
        self._batch_sizes = metrics.batch_sizes
        self._waiting: dict[Client, float] = {}  # in order of arrival, each with its time
        self._is_busy = False
        self._failures = 0
        self._failed_s = self._tick_s = self._deaf_s = 0.0
        self._beat_s = inf
        # A small model runs on the event loop: a hop to a thread costs more than it does.
        self._worker = ThreadPoolExecutor(1, "model") if model.is_large else None
        self._max_batch = 1 if model.is_large and model.device == "cpu" else BATCH_SIZES[-1]

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        if self._worker:
            await self._loop.run_in_executor(self._worker, self._model.warm)
        else:
            self._model.warm()
        self._beat()

    def stop(self) -> None:
        self._timer.cancel()

    @property
    def is_healthy(self) -> bool:
        return self._failures < _FAILURES_TO_UNREADY or perf_counter() > self._failed_s + _UNREADY_S

    def wake(self, client: Client, now_s: float) -> None:
        """Has the client polled soon. All that wake in this turn of the loop share a batch."""
        self._waiting.setdefault(client, now_s)
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        """Takes all its sessions through one step before the next.

        Each step's code then stays in the processor's caches, which saves 7% with frames.
        """
        batch: dict[Client, float] = {}
        waiting, now_s = self._waiting, perf_counter()
        try:
            clients = [*islice(waiting, self._max_batch)]
            for client in clients:
                client.read(now_s)
                if perf_counter() > now_s + _STEP_S:
                    break
            for client in clients:
                waited_s = now_s - waiting.pop(client)
                if client.poll(now_s):
                    batch[client] = waited_s
                if perf_counter() > now_s + 2 * _STEP_S:
                    break
        finally:
            if not batch:
                self._next()
            elif self._worker:
                self._task = self._loop.create_task(self._run_in_worker(batch))
            else:
                self._next()
                self._deliver(batch, *self._run(batch))

    async def _run_in_worker(self, batch: dict[Client, float]) -> None:
        try:
            self._deliver(batch, *await self._loop.run_in_executor(self._worker, self._run, batch))
            await asyncio.sleep(0)  # an HTTP reply is sent by its own task
            if not self._waiting and not self._failures:
                history = next(reversed(batch)).core.history
                await self._loop.run_in_executor(self._worker, self._model.look_ahead, history)
        finally:
            self._next()

    def _run(self, batch: dict[Client, float]) -> tuple[float, float]:
        """If the model fails, answering raises `inference_failed`."""
        started_s = perf_counter()
        try:
            self._model.run([client.core.history for client in batch])
            self._failures = 0
        except Exception as cause:
            self._failures += 1
            self._failed_s = started_s
            if self._failures <= _FAILURES_TO_UNREADY:
                log.error("The model failed: %s", " ".join(str(cause).split()))
        return started_s, perf_counter()

    def _deliver(self, batch: dict[Client, float], started_s: float, finished_s: float) -> None:
        admission = self.admission
        for client, waited_s in batch.items():
            skipped = client.deliver(started_s, finished_s)
            waited_s += self._deaf_s
            if waited_s > _LATE_WITH_SKIPS_S and (skipped or waited_s > _LATE_S):
                admission.late_turns += 1
        admission.turns += len(batch)
        self._batch_sizes.append(len(batch))

    def _next(self) -> None:
        if self._waiting:
            self._loop.call_soon(self._turn)
        else:
            self._is_busy = False

    def _beat(self) -> None:
        """A beat that comes late shows that the loop has not been looking at its sockets."""
        now_s = perf_counter()
        self._deaf_s = max(now_s - self._beat_s - 2 * _HEARTBEAT_S, 0.0)
        self.listened_s, self._beat_s = min(self._beat_s, now_s) + 3 * _HEARTBEAT_S, now_s
        self._timer = self._loop.call_later(_HEARTBEAT_S, self._beat)
        is_tick = now_s >= self._tick_s
        if is_tick or len(self.unscored) >= SCORED_TOGETHER:
            oldest = [*islice(self.unscored, SCORED_TOGETHER)]
            for scorer in oldest:
                del self.unscored[scorer]
            score_batches(oldest)
        if is_tick:
            self._tick_s = now_s + TICK_S
            for chore in self.on_tick:
                chore()


class Admission:
    """Finds how many sessions the server can keep fresh, from how long they wait for their turns.

    Sessions take turns, so a flood from one client makes only that client's samples wait.
    """

    def __init__(self) -> None:
        self.limit = inf
        """No session is let in while this many are open."""
        self.turns = self.late_turns = 0
        self._ticks_behind = self._calm_ticks = 0
        self._cpu_s, self._tick_s = process_time(), perf_counter()

    @property
    def is_overloaded(self) -> bool:
        return self._ticks_behind >= _TICKS_TO_REFUSE

    def tick(self, sessions: int, active: int) -> int:
        """Takes how many sessions are open and how many are sending. Returns how many to shed."""
        late_share = self.late_turns / max(self.turns, 1)
        cpu_s, now_s = process_time(), perf_counter()
        is_idle = cpu_s - self._cpu_s < _IDLE_CPU * (now_s - self._tick_s)
        self.turns, self.late_turns, self._cpu_s, self._tick_s = 0, 0, cpu_s, now_s
        self._ticks_behind = self._ticks_behind + 1 if late_share > _MAX_LATE_SHARE else 0
        self._calm_ticks = self._calm_ticks + 1 if late_share < _MAX_LATE_SHARE / 10 else 0
        shed = 0
        if self._ticks_behind >= _TICKS_TO_SHED:
            shed = min(ceil(_SHED_SHARE * active), max(active - 1, 0))
        if self.is_overloaded:
            self.limit = sessions - shed
        elif self._calm_ticks >= _CALM_TICKS:
            self.limit = inf if is_idle else max(self.limit, 1) * (1 + _GROWTH)
        return shed
