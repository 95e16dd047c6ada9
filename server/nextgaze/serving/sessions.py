"""A session on the server: what becomes of its messages, whichever transport they came by."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from time import perf_counter
from typing import Any, Literal, Protocol

import orjson

from nextgaze.core.errors import ProtocolError
from nextgaze.core.messages import Message
from nextgaze.core.protocol import Buffer, Prediction
from nextgaze.core.session import Session
from nextgaze.serving.metrics import Metrics
from nextgaze.serving.scheduler import Scheduler

Transport = Literal["http", "websocket"]
Split = Callable[[bytes], tuple[bytes, Buffer]]
"""Separates a message's JSON from its frame. A message that is all JSON needs none."""

# Each is about half a millisecond of work, which the other sessions must wait for.
_MAX_INLINE_BYTES = 2**20
_MAX_INLINE_RAW_PIXELS, _MAX_INLINE_ENCODED_PIXELS = 1_000_000, 50_000
_SAMPLES_PER_TURN = 40
_PATIENCE_S = 0.008  # in looking for the end of a backlog, before answering anyway


class Channel(Protocol):
    """The way back to the client, which each transport provides."""

    is_blocked: bool
    """True while the client isn't reading its replies."""

    def send(self, json: bytes, error: ProtocolError | None = None) -> None: ...
    def close(self, code: int) -> None: ...
    def resume_reading(self) -> bool:
        """Is told that all messages so far are dealt with. Returns whether more seem to wait."""


class Tap(Protocol):
    """Watches one session. It is called on the event loop, so it must be quick."""

    def accepted(self, message: Message, arrived_s: float) -> None: ...
    def answered(self, prediction: Prediction) -> None: ...
    def closed(self) -> None: ...


def _yield_to_event_loop() -> None:
    if sys.platform == "linux":  # elsewhere this would lower the whole process
        os.nice(10)


_decoders = ThreadPoolExecutor(2, "decode", _yield_to_event_loop)


class LiveSession:
    """The transport calls `receive`. The scheduler calls `read`, `poll`, the model and `deliver`.

    Every message's samples enter the history. Over HTTP each is answered, and on a WebSocket only
    the newest of those that have piled up.
    """

    def __init__(
        self,
        id: str,
        transport: Transport,
        core: Session,
        channel: Channel,
        scheduler: Scheduler,
        metrics: Metrics,
    ) -> None:
        self.id = id
        self.transport = transport
        self.core = core
        self.channel = channel
        self.taps: list[Tap] = []
        self.opened_s = self.used_s = perf_counter()
        self.close_code: int | None = None
        """Once set, what has arrived is still answered, and the channel is then closed."""
        self._scheduler, self._metrics = scheduler, metrics
        self._newest_wins = transport == "websocket"
        is_encoded = core.config.frame.format == "encoded"
        self._max_pixels = _MAX_INLINE_ENCODED_PIXELS if is_encoded else _MAX_INLINE_RAW_PIXELS
        self._inbox: deque[tuple[bytes, Split | None, float]] = deque()
        self._message: Message | None = None  # it has been read, and is not yet all in the history
        self._newest: Message | None = None  # it is in the history, and has no answer yet
        self._errors: list[ProtocolError] = []  # they must follow the answer to `_newest`
        self._sent_s: list[float] = []  # when each unanswered message could first have been read
        self._is_decoding = self._is_asked = self._has_backlog = False
        self._arrived_s = self._newest_arrived_s = self._read_s = self._listened_s = 0.0
        self._answer_by_s = self._clock_offset_s = inf
        core.scorer.on_scores.append(metrics.add_scores)

    def receive(self, data: bytes, split: Split | None) -> None:
        if self.close_code is None:
            self.used_s = now_s = perf_counter()
            if not self._has_backlog:
                self._listened_s, self._has_backlog = self._scheduler.listened_s, True
            self._inbox.append((data, split, now_s))
            self._scheduler.wake(self, now_s)

    def read(self, now_s: float) -> Message | None:
        """The message to add next, parsed and decoded, unless there is none to be had now."""
        # A sender that outruns the server always has more waiting, and must be answered too.
        if self._message or not self._inbox or now_s >= self._answer_by_s:
            return self._message
        if self._is_decoding or self.channel.is_blocked:
            return None
        data, split, self._arrived_s = self._inbox.popleft()
        # Motion takes two frames, so only the newest two of a backlog are read.
        later, started_s = len(self._inbox) if self._newest_wins else 0, perf_counter()
        try:
            message = None if len(data) > _MAX_INLINE_BYTES else self._parse(data, split, later)
            if message and message.pixels <= self._max_pixels:
                self._message = self.core.reader.decode(message) if message.pixels else message
                self._read_s = perf_counter() - started_s
            else:
                self._read_on_thread(started_s, message, data, split, later)
        except ProtocolError as refusal:
            self._refuse(refusal)
        return self._message

    def poll(self, now_s: float) -> bool:
        """Adds what has come to the history, and returns whether the model should run on that."""
        if self.channel.is_blocked:
            return False
        core, inbox, allowed = self.core, self._inbox, _SAMPLES_PER_TURN
        had_mail = bool(self._message or inbox)
        while allowed > 0 and (message := self._message or (inbox and self.read(now_s))):
            before = message.added
            try:
                if core.accept(message, self._arrived_s, allowed):
                    self._note_accepted(message, now_s)
            except ProtocolError as refusal:
                self._refuse(refusal)
            allowed -= message.added - before or 1
        if self._is_decoding:
            return False
        expects_more = bool(self._message or inbox) or (self.channel.resume_reading() and had_mail)
        self._has_backlog = expects_more
        if self._newest and not (self._message or (expects_more and now_s < self._answer_by_s)):
            core.ask(self._newest.samples[-1])
            self._is_asked = True
            return True
        if expects_more:
            self._scheduler.wake(self, now_s)
        elif self.close_code:
            self.channel.close(self.close_code)
        return len(core.history.rows) >= _SAMPLES_PER_TURN  # then the state catches up meanwhile

    def deliver(self, started_s: float, finished_s: float) -> int:
        """Sends the reply, if one was asked for, and returns how many messages were skipped."""
        if not self._is_asked:
            return 0
        metrics, sent_s, arrived_s = self._metrics, self._sent_s, self._newest_arrived_s
        skipped = len(sent_s) - 1
        try:
            prediction = self.core.answer()
        except ProtocolError as failure:
            self._errors.insert(0, failure)
        else:
            now_s = perf_counter()
            queue_ms, inference_ms = (started_s - arrived_s) * 1e3, (finished_s - started_s) * 1e3
            server_ms = (now_s - arrived_s) * 1e3
            prediction["skipped"] = skipped
            prediction["timing"] = {
                "queue_ms": queue_ms, "inference_ms": inference_ms, "server_ms": server_ms
            }  # fmt: skip
            self.channel.send(orjson.dumps(prediction))
            # Nothing from here on delays this reply.
            if self.core.settle(prediction):
                self._scheduler.unscored[self.core.scorer] = None
            metrics.stages_ms += (self._read_s * 1e3, queue_ms, inference_ms, server_ms)
            metrics.predictions[prediction["status"]] += 1
            metrics.skipped += skipped
            for each_s in sent_s:
                metrics.waits_s.append(now_s - each_s)
            for tap in self.taps:
                tap.answered(prediction)
        sent_s.clear()
        self._newest, self._answer_by_s, self._is_asked = None, inf, False
        if self._errors:
            self._send_errors()
        if self._inbox or self.close_code:
            self._scheduler.wake(self, finished_s)
        return skipped

    def leave(self, code: int) -> None:
        """Answers what has arrived, and then closes the channel."""
        self.close_code = code
        self._scheduler.wake(self, perf_counter())

    def discard(self) -> None:
        """Drops what has arrived, since nobody is left to answer."""
        self._inbox.clear()
        self._message = None

    def _parse(self, data: bytes, split: Split | None, later: int) -> Message:
        reader = self.core.reader
        message = reader.parse(*split(data)) if split else reader.parse(data)
        if later > 1 or (later and message.pixels > self._max_pixels):
            message.sources, message.pixels = {}, 0
        return message

    def _read_on_thread(self, started_s: float, parsed: Message | None, *unparsed: Any) -> None:
        self._is_decoding = True
        asyncio.get_running_loop().run_in_executor(
            _decoders, lambda: self.core.reader.decode(parsed or self._parse(*unparsed))
        ).add_done_callback(partial(self._decoded, started_s))

    def _decoded(self, started_s: float, result: asyncio.Future[Message]) -> None:
        self._is_decoding = False
        self._scheduler.wake(self, perf_counter())
        try:
            self._message, self._read_s = result.result(), perf_counter() - started_s
        except ProtocolError as refusal:
            self._refuse(refusal)

    def _note_accepted(self, message: Message, now_s: float) -> None:
        if not self._sent_s:
            self._answer_by_s = now_s + _PATIENCE_S if self._newest_wins else 0.0
        self._message, self._newest, self._newest_arrived_s = None, message, self._arrived_s
        # A sample's own time tells how late it is, though not whose fault that is. So it is taken
        # to have lain unread for no longer than the server wasn't listening.
        arrived_s, own_s = self._arrived_s, self.core.clock.ms / 1e3
        if (sent_s := own_s + self._clock_offset_s) < self._listened_s:
            sent_s = self._listened_s
        if sent_s >= arrived_s:
            sent_s, self._clock_offset_s = arrived_s, arrived_s - own_s
        self._sent_s.append(sent_s)
        if self._errors:
            self._send_errors()
        for tap in self.taps:
            tap.accepted(message, self._arrived_s)

    def _refuse(self, refusal: ProtocolError) -> None:
        self._message = None
        self._errors.append(refusal)
        if not self._newest:
            self._send_errors()

    def _send_errors(self) -> None:
        for error in self._errors:
            self.channel.send(self._metrics.refuse(error), error)
        self._errors.clear()
