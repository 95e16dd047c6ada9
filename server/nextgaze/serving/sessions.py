"""The open sessions, and what both transports do with a message."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Literal, Protocol

from nextgaze.core.config import Config
from nextgaze.core.errors import ProtocolError
from nextgaze.core.message import RAW_PIXELS_AT_ONCE, Message
from nextgaze.core.protocol import Description, Prediction, timing
from nextgaze.core.session import Job, Session
from nextgaze.inference.model import Model
from nextgaze.serving.admission import Admission
from nextgaze.serving.metrics import Metrics
from nextgaze.serving.settings import Settings

Transport = Literal["http", "websocket"]

# Each is about half a millisecond of work, which the other sessions must wait for.
BYTES_AT_ONCE = 2**20
_SAMPLES_AT_ONCE = 64
_ENCODED_PIXELS_AT_ONCE = 50_000


class Tap(Protocol):
    """Watches one session. It is called on the event loop, so it must be quick."""

    def accepted(self, message: Message, arrived_s: float) -> None: ...
    def answered(self, prediction: Prediction) -> None: ...
    def closed(self) -> None: ...


def _yield_to_event_loop() -> None:
    if sys.platform == "linux":  # elsewhere this would lower the whole process
        os.nice(10)


_decoders = ThreadPoolExecutor(4, "decode", _yield_to_event_loop)


class LiveSession:
    def __init__(self, id: str, transport: Transport, core: Session, metrics: Metrics) -> None:
        self.id = id
        self.transport = transport
        self.core = core
        self.taps: list[Tap] = []
        self.used_s = perf_counter()
        self._metrics = metrics
        self._read_ms = 0.0
        is_encoded = core.config.frame.format == "encoded"
        self._pixels_at_once = _ENCODED_PIXELS_AT_ONCE if is_encoded else RAW_PIXELS_AT_ONCE
        core.scorer.on_score = metrics.scores_deg.extend

    def is_heavy(self, message: Message) -> bool:
        """Whether the message needs `take_slowly`, so as not to hold up other sessions."""
        return message.pixels > self._pixels_at_once or len(message.samples) > _SAMPLES_AT_ONCE

    def take(self, message: Message, arrived_s: float, parsing_s: float) -> None:
        """Enters a message, which began to be parsed at `parsing_s`."""
        core = self.core
        core.accept(core.reader.read(message), arrived_s)
        self._taken(message, arrived_s, parsing_s)

    async def take_slowly(
        self, given: Message | Callable[[], Message], arrived_s: float, parsing_s: float
    ) -> Message:
        """Parses and decodes on another thread, and lets others run during a long array."""
        core, loop = self.core, asyncio.get_running_loop()
        message = await loop.run_in_executor(
            _decoders, lambda: core.reader.read(given() if callable(given) else given)
        )
        core.clock.check_unit(message.samples)
        for index, sample in enumerate(message.samples):
            if index and index % _SAMPLES_AT_ONCE == 0:
                await asyncio.sleep(0)
            core.enter(sample, message.pictures.get(index), arrived_s, message.sources.get(index))
        self._taken(message, arrived_s, parsing_s)
        return message

    def reply(
        self, job: Job, arrived_s: float, started_s: float, finished_s: float, skipped: int = 0
    ) -> Prediction:
        """Given when the model started and finished its run. Send it, and then call `settle`."""
        prediction = self.core.answer(job)
        prediction["skipped"] = skipped
        prediction["timing"] = timing(arrived_s, started_s, finished_s, perf_counter())
        return prediction

    def settle(self, job: Job, prediction: Prediction) -> None:
        """Scores and counts, while the reply is on its way."""
        self.core.settle(job, prediction)
        metrics, spent = self._metrics, prediction["timing"]
        metrics.stages_ms += (
            self._read_ms, spent["queue_ms"], spent["inference_ms"], spent["server_ms"]
        )  # fmt: skip
        metrics.predictions[job.status] += 1
        metrics.skipped += prediction["skipped"]
        for tap in self.taps:
            tap.answered(prediction)

    def _taken(self, message: Message, arrived_s: float, parsing_s: float) -> None:
        self.used_s = perf_counter()
        self._read_ms = (self.used_s - parsing_s) * 1e3
        for tap in self.taps:
            tap.accepted(message, arrived_s)


class Sessions:
    def __init__(self, model: Model, settings: Settings, metrics: Metrics) -> None:
        self.on_open: list[Callable[[LiveSession], object]] = []
        # Apart, so that no HTTP request can name a WebSocket's session.
        self.live: dict[Transport, dict[str, LiveSession]] = {"http": {}, "websocket": {}}
        self.admission = Admission(metrics)
        self._model = model
        self._settings = settings
        self._metrics = metrics

    def open(self, id: str, transport: Transport, config: Config) -> LiveSession:
        """Starts a session, in place of any that has this id."""
        core = Session(self._model.manifest, config, self._settings.limits)
        most = self._settings.max_sessions
        if old := self.live[transport].get(id):
            self.close(old)
        elif sum(map(len, self.live.values())) >= most:
            raise ProtocolError(
                "overloaded", f"this server has its limit of {most} sessions; try again later"
            )
        elif self.admission.is_behind:
            raise ProtocolError(
                "overloaded", "this server can't keep up with its sessions; try again later"
            )
        session = self.live[transport][id] = LiveSession(id, transport, core, self._metrics)
        for notify in self.on_open:
            notify(session)
        return session

    def find(self, id: str) -> LiveSession:
        if session := self.live["http"].get(id):
            return session
        raise ProtocolError(
            "session_not_found", "this session is unknown or has expired; PUT its config again"
        )

    def describe(self, session: LiveSession) -> Description:
        return {
            "session": session.id,
            "model": self._model.manifest.name,
            "device": self._model.device,
            "config": session.core.config.model_dump(),
        }

    def close(self, session: LiveSession) -> None:
        if self.live[session.transport].pop(session.id, None):
            taps, session.taps = session.taps, []
            for tap in taps:
                tap.closed()

    def expire(self) -> None:
        oldest_s = perf_counter() - self._settings.idle_timeout_s
        for session in [idle for idle in self.live["http"].values() if idle.used_s < oldest_s]:
            self.close(session)

    def close_all(self) -> None:
        for session in [session for live in self.live.values() for session in live.values()]:
            self.close(session)
