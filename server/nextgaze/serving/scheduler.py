"""Runs the model on whichever sessions are ready, and judges how many the server can keep fresh."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Generator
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
        waiting, now_s = self._waiting, perf_counter()
        begun: deque[tuple[Job, float]] = deque()
        jobs: list[Job] = []
        histories: list[History] = []
        room, heard_s = min(len(waiting), self._max_batch), now_s + self._deaf_s
        try:
            while (spent_s := perf_counter() - now_s) < _TURN_S:
                if room and spent_s < _INTAKE_S:
                    room -= 1
                    job, came_s = entry = waiting.popleft()
                elif begun:
                    job, came_s = entry = begun.popleft()
                else:
                    break
                if (step := next(job, None)) is NEXT_STEP:
                    begun.append(entry)
                elif isinstance(step, tuple):
                    history, skipped = step
                    jobs.append(job)
                    histories.append(history)
                    if heard_s - came_s > (_LATE_WITH_SKIPS_S if skipped else _LATE_S):
                        self.admission.late_turns += 1
                elif step:
                    self._postpone(job, step)
        finally:
            waiting.extendleft(reversed(begun))
            if jobs and self._worker:
                self._task = self._loop.create_task(self._run_in_worker(jobs, histories))
            else:
                self._next()
                if jobs:
                    self._run(histories)
                    self._deliver(jobs)

    async def _run_in_worker(self, jobs: list[Job], histories: list[History]) -> None:
        in_worker = partial(self._loop.run_in_executor, self._worker)
        try:
            await in_worker(self._run, histories)
            self._deliver(jobs)
            await asyncio.sleep(0)  # an HTTP reply may be sent by its own task
            if not self._waiting and not self._failures:
                await in_worker(self._model.look_ahead, histories[-1])
        finally:
            self._next()

    def _run(self, histories: list[History]) -> None:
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

    def _deliver(self, jobs: list[Job]) -> None:
        self.admission.turns += len(jobs)
        self._batch_sizes.append(len(jobs))
        for job in jobs:  # the list grows as they take their steps
            if (step := next(job, None)) is NEXT_STEP:
                jobs.append(job)
            elif step:
                self._postpone(job, step)

    def _postpone(self, job: Job, step: Step) -> None:
        if isinstance(step, asyncio.Future):
            step.add_done_callback(lambda _: self.submit(job, perf_counter()))
        else:
            self.submit(job, perf_counter())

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
