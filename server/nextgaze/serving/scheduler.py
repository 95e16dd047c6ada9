"""Runs the model on whichever sessions are ready, and judges how many the server can keep fresh."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import ceil, inf
from time import perf_counter, process_time
from typing import Any, Final, Literal

from nextgaze.core.calibration import ScoreQueue
from nextgaze.core.history import History
from nextgaze.inference.model import Model
from nextgaze.serving.metrics import Metrics

log = logging.getLogger("nextgaze")

TICK_S = 0.25

NEXT_STEP: Final = "step"
NEXT_TURN: Final = "turn"
Step = Literal["step", "turn"] | tuple[History, int] | asyncio.Future[Any]
Job = Generator[Step, None, None]
"""A session's work on one reply. Each `yield` says when the scheduler is to go on with it:

- `NEXT_STEP`: once the turn's other jobs have come as far. The step's code then stays in the
  processor's caches, which saves a tenth with frames.
- `NEXT_TURN`: once the loop has read its sockets, and the jobs that wait have had their turns.
- A history, and how many messages the reply skips: once the model has run on it.
- A future: once that is done.
"""
_Batch = dict[Job, tuple[History, int]]

_INTAKE_S = 0.0012  # after this, a turn begins no more jobs
_TURN_S = 0.003  # after this, its batch runs and the rest wait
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


class Scheduler:
    """It never waits to fill a batch: a batch is whatever came during the last one."""

    def __init__(self, model: Model, metrics: Metrics) -> None:
        self.admission = Admission()
        self.on_tick: list[Callable[[], object]] = []
        self.listened_s = inf
        """A message that is read now can have lain unread since this time at most."""
        self.last_run = 0.0, 0.0
        """When the model last started, in seconds, and how many milliseconds it took."""
        self.unscored = ScoreQueue()
        self._model = model
        self._batch_sizes = metrics.batch_sizes
        self._waiting: deque[tuple[Job, float]] = deque()  # each with the time that it came
        self._is_busy = False
        self._failures = 0
        self._failed_s = self._tick_s = self._deaf_s = 0.0
        self._beat_s = inf
        # A small model runs on the event loop: a hop to a thread costs more than it does.
        self._worker = ThreadPoolExecutor(1, "model") if model.is_large else None
        self._max_batch = model.batch_sizes[-1]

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

    def submit(self, job: Job, now_s: float) -> None:
        """All the jobs that come in this pass of the loop share a turn, and so a batch."""
        self._waiting.append((job, now_s))
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        """Takes the jobs that have waited longest as far as the model, and then to their ends."""
        now_s, came_s = perf_counter(), self._waiting[0][1]
        batch: _Batch = {}
        jobs = self._step(self._intake(now_s + _INTAKE_S), batch)
        while jobs and perf_counter() < now_s + _TURN_S:
            jobs = self._step(jobs, batch)
        self._waiting.extendleft([(job, came_s) for job in reversed(jobs)])
        if not batch:
            self._next()
            return
        histories, skips = zip(*batch.values(), strict=True)
        self.admission.count(now_s + self._deaf_s - came_s, skips)
        self._batch_sizes.append(len(batch))
        if self._worker:
            self._task = self._loop.create_task(self._run_in_worker([*batch], histories))
        else:
            self._next()
            self._run(histories)
            self._finish([*batch])

    def _intake(self, until_s: float) -> Iterator[Job]:
        for _ in range(min(len(self._waiting), self._max_batch)):
            yield self._waiting.popleft()[0]
            if perf_counter() > until_s:
                break

    def _step(self, jobs: Iterable[Job], batch: _Batch) -> list[Job]:
        """Takes each job to its next `yield`, and returns those that can go on at once."""
        going = []
        for job in jobs:
            try:
                if (step := next(job, None)) is None:
                    continue
            except Exception:
                log.exception("A fault in nextgaze cost a session its reply")
                continue
            if step is NEXT_STEP:
                going.append(job)
            elif isinstance(step, tuple):
                batch[job] = step
            elif isinstance(step, asyncio.Future):
                step.add_done_callback(partial(self._resume, job))
            else:
                self._resume(job)
        return going

    def _resume(self, job: Job, _: object = None) -> None:
        self.submit(job, perf_counter())

    def _finish(self, jobs: list[Job]) -> None:
        while jobs:
            jobs = self._step(jobs, {})

    async def _run_in_worker(self, jobs: list[Job], histories: Sequence[History]) -> None:
        in_worker = partial(self._loop.run_in_executor, self._worker)
        try:
            await in_worker(self._run, histories)
            self._finish(jobs)
            await asyncio.sleep(0)  # an HTTP reply may be sent by its own task
            if not self._waiting and not self._failures:
                await in_worker(self._model.look_ahead, histories[-1])
        finally:
            self._next()

    def _run(self, histories: Sequence[History]) -> None:
        """If the model fails, answering raises `inference_failed`."""
        started_s = perf_counter()
        try:
            self._model.run(histories)
            self._failures = 0
        except Exception as cause:
            self._failures += 1
            self._failed_s = started_s
            if self._failures <= _FAILURES_TO_UNREADY:
                log.error("The model failed: %s", " ".join(str(cause).split()))
        self.last_run = started_s, (perf_counter() - started_s) * 1e3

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
        self.unscored.score_some()
        if now_s >= self._tick_s:
            self._tick_s = now_s + TICK_S
            self.unscored.score_some(at_least=1)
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

    def count(self, waited_s: float, skips: Sequence[int]) -> None:
        """Takes how long a batch's first session waited, and the messages that each one skips."""
        self.turns += len(skips)
        if waited_s > _LATE_WITH_SKIPS_S:
            self.late_turns += len(skips) if waited_s > _LATE_S else sum(map(bool, skips))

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
