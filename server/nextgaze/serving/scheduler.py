"""Runs the model on whichever sessions are ready. It never waits to fill a batch."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Protocol

from nextgaze.core.session import Job
from nextgaze.inference.model import BATCH_SIZES, Model
from nextgaze.serving.metrics import Metrics

log = logging.getLogger("nextgaze")

_GATHER_S = 0.002  # then the batch runs, and the sockets are looked at again
_FAILURES_TO_UNREADY = 3
_UNREADY_S = 10.0  # then traffic is let back in, as nothing else can show a recovery


class Caller(Protocol):
    def poll(self) -> Job | None:
        """The job to run now. Asked as late as possible, so that it is for the newest sample."""

    def deliver(self, job: Job, started_s: float, finished_s: float) -> None:
        """The job has run. If the model failed, answering it raises `inference_failed`."""


class Scheduler:
    def __init__(self, model: Model, metrics: Metrics) -> None:
        self._model = model
        self._batch_sizes = metrics.batch_sizes
        self._waiting: dict[Caller, None] = {}  # in order of arrival
        self._busy = False
        self._failures = 0
        self._failed_s = 0.0
        # A small model runs on the event loop: a hop to a thread costs more than it does.
        self._worker = ThreadPoolExecutor(1, "model") if model.is_large else None
        self._most = 1 if model.is_large and model.device == "cpu" else BATCH_SIZES[-1]

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        if self._worker:
            await self._loop.run_in_executor(self._worker, self._model.warm)
        else:
            self._model.warm()

    @property
    def is_healthy(self) -> bool:
        return self._failures < _FAILURES_TO_UNREADY or perf_counter() > self._failed_s + _UNREADY_S

    def wake(self, caller: Caller) -> None:
        """Has the caller polled soon. All that arrive in this turn of the loop share a batch."""
        self._waiting[caller] = None
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._turn)

    def hurry(self, caller: Caller) -> None:
        """As `wake`, for a caller that has nobody to share a batch with: it needn't wait a turn."""
        if self._busy or self._worker:
            self.wake(caller)
        elif job := caller.poll():
            started_s, finished_s = self._run([job])
            caller.deliver(job, started_s, finished_s)
            self._batch_sizes.append(1)

    def _turn(self) -> None:
        if self._worker:
            self._task = self._loop.create_task(self._turn_in_worker())
            return
        try:
            callers, jobs = self._gather()
            if jobs:
                self._deliver(callers, jobs, self._run(jobs))
        finally:
            self._next()

    async def _turn_in_worker(self) -> None:
        try:
            callers, jobs = self._gather()
            if jobs:
                ran = await self._loop.run_in_executor(self._worker, self._run, jobs)
                self._deliver(callers, jobs, ran)
                await asyncio.sleep(0)  # an HTTP reply is sent by its own task
                if not self._waiting and not self._failures:
                    await self._loop.run_in_executor(self._worker, self._model.look_ahead, jobs[-1])
        finally:
            self._next()

    def _gather(self) -> tuple[list[Caller], list[Job]]:
        callers, jobs = [], []
        deadline_s = perf_counter() + _GATHER_S
        for caller in list(self._waiting):
            del self._waiting[caller]
            if job := caller.poll():
                callers.append(caller)
                jobs.append(job)
            if len(jobs) == self._most or perf_counter() > deadline_s:
                break
        return callers, jobs

    def _run(self, jobs: list[Job]) -> tuple[float, float]:
        started_s = perf_counter()
        try:
            self._model.run(jobs)
            self._failures = 0
        except Exception as cause:
            self._failures += 1
            self._failed_s = started_s
            if self._failures <= _FAILURES_TO_UNREADY:
                log.error("The model failed: %s", " ".join(str(cause).split()))
        return started_s, perf_counter()

    def _deliver(self, callers: list[Caller], jobs: list[Job], ran: tuple[float, float]) -> None:
        self._batch_sizes.append(len(jobs))
        for caller, job in zip(callers, jobs, strict=True):
            caller.deliver(job, *ran)

    def _next(self) -> None:
        if self._waiting:
            self._loop.call_soon(self._turn)
        else:
            self._busy = False
