"""A session on the server: what becomes of its messages, whichever transport they came by."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from math import inf
from time import perf_counter
from typing import Literal, Protocol, TypeVarTuple

import orjson

from nextgaze.core.errors import ProtocolError
from nextgaze.core.messages import Message
from nextgaze.core.protocol import Buffer, Prediction, Sample
from nextgaze.core.session import Session
from nextgaze.serving.metrics import Metrics, pack_stages
from nextgaze.serving.scheduler import NEXT_STEP, NEXT_TURN, Job, Scheduler, Step

_Ts = TypeVarTuple("_Ts")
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


def _on_thread(read: Callable[[*_Ts], Message], *arguments: *_Ts) -> Generator[Step, None, Message]:
    yield (result := asyncio.get_running_loop().run_in_executor(_decoders, read, *arguments))
    return result.result()


class LiveSession:
    """Every message's samples enter the history. Over HTTP each is answered, and on a WebSocket
    only the newest of those that have piled up."""

    __slots__ = (
        "_clock_offset_s", "_close_code", "_is_idle", "_max_pixels", "_metrics", "_patience_s",
        "_scheduler", "channel", "core", "id", "inbox", "opened_s", "taps", "transport", "used_s",
    )  # fmt: skip

    def __init__(
        self,
        id: str,
        transport: Transport,
        core: Session,
        channel: Channel,
        scheduler: Scheduler,
        metrics: Metrics,
    ) -> None:
        self.id, self.transport, self.core, self.channel = id, transport, core, channel
        self.inbox: deque[tuple[bytes, Split | None, float]] = deque()
        self.taps: list[Tap] = []
        self.opened_s = self.used_s = perf_counter()
        self._scheduler, self._metrics = scheduler, metrics
        self._patience_s = _PATIENCE_S if transport == "websocket" else 0.0
        is_encoded = core.config.frame.format == "encoded"
        self._max_pixels = _MAX_INLINE_ENCODED_PIXELS if is_encoded else _MAX_INLINE_RAW_PIXELS
        self._is_idle, self._close_code, self._clock_offset_s = True, 0, inf
        core.scorer.on_scores.append(metrics.add_scores)
        core.scorer.queue = scheduler.unscored

    def receive(self, data: bytes, split: Split | None) -> None:
        if not self._close_code:
            self.used_s = now_s = perf_counter()
            self.inbox.append((data, split, now_s))
            self.wake(now_s)

    def wake(self, now_s: float) -> None:
        if self._is_idle:
            self._is_idle = False
            self._scheduler.submit(self._serve(self._scheduler.listened_s), now_s)

    def leave(self, code: int) -> None:
        """Answers what has arrived, and then closes the channel."""
        self._close_code = code
        self.wake(perf_counter())

    def _serve(self, listened_s: float) -> Job:
        """Takes the messages in the inbox to one reply. `Job` explains each `yield`."""
        core, inbox, channel = self.core, self.inbox, self.channel
        newest: Sample | None = None
        errors: list[ProtocolError] = []  # they must follow the answer to `newest`
        sent_s: list[float] = []  # one for each accepted message
        now_s, work = perf_counter(), 0
        answer_by_s = now_s + self._patience_s
        try:
            while inbox and now_s <= answer_by_s and not channel.is_blocked:
                data, split, arrived_s = inbox.popleft()
                try:
                    if len(data) <= _MAX_INLINE_BYTES:
                        message = self._parse(data, split)
                    else:
                        message = yield from _on_thread(self._parse, data, split)
                    if message.pixels and not self._decode_quickly(message):
                        yield from _on_thread(core.reader.decode, message)
                    read_s = perf_counter() - now_s
                    yield NEXT_STEP
                    while not core.accept(message, arrived_s, _SAMPLES_PER_TURN):
                        yield from self._give_way()
                    yield NEXT_STEP
                except ProtocolError as refusal:
                    errors.append(refusal)
                    work += 1
                else:
                    newest, newest_s = message.samples[-1], arrived_s
                    work += len(message.samples)
                    sent_s.append(self._sent_s(arrived_s, listened_s))
                    if errors:
                        self._send_errors(errors)
                    for tap in self.taps:
                        tap.accepted(message, arrived_s)
                if not (inbox or channel.resume_reading()):
                    break
                if not inbox or work >= _SAMPLES_PER_TURN:  # the rest may still be in the socket
                    work = 0
                    yield from self._give_way()
                now_s = perf_counter()
            if newest:
                core.ask(newest)
                yield core.history, len(sent_s) - 1
                prediction = core.answer()
                yield NEXT_STEP
                self._reply(prediction, sent_s, newest_s, read_s)
        except ProtocolError as failure:
            errors.insert(0, failure)
        finally:
            if errors:
                self._send_errors(errors)
            self._is_idle = not inbox or channel.is_blocked
            if not self._is_idle:
                self._scheduler.submit(self._serve(listened_s), perf_counter())
            elif self._close_code and not inbox:
                channel.close(self._close_code)

    def _parse(self, data: bytes, split: Split | None) -> Message:
        json, frame = split(data) if split else (data, b"")
        return self.core.reader.parse(json, frame)

    def _decode_quickly(self, message: Message) -> bool:
        """Decodes or skips the frames, and returns False if they are too large for either.

        Motion takes two frames, so only the newest two of a backlog are read.
        """
        later = len(self.inbox) if self._patience_s else 0
        if message.pixels <= self._max_pixels and later <= 1:
            self.core.reader.decode(message)
            return True
        if later:
            message.sources = {}
        return later > 0

    def _give_way(self) -> Job:
        """Lets the other sessions have a turn, and the model's state catch up meanwhile."""
        if len(self.core.history.rows) >= _SAMPLES_PER_TURN:
            yield self.core.history, 0
        yield NEXT_TURN

    def _sent_s(self, arrived_s: float, listened_s: float) -> float:
        """When the newest sample could first have been read.

        Its own time tells how late it is, though not whose fault that is. So it is taken to have
        lain unread for no longer than the server wasn't listening.
        """
        own_s = self.core.clock.ms * 1e-3
        if (sent_s := own_s + self._clock_offset_s) < listened_s:
            sent_s = listened_s
        if sent_s < arrived_s:
            return sent_s
        self._clock_offset_s = arrived_s - own_s
        return arrived_s

    def _reply(
        self, prediction: Prediction, sent_s: list[float], arrived_s: float, read_s: float
    ) -> None:
        metrics, now_s = self._metrics, perf_counter()
        started_s, inference_ms = self._scheduler.last_run
        queue_ms, server_ms = (started_s - arrived_s) * 1e3, (now_s - arrived_s) * 1e3
        total_ms = (now_s - sent_s.pop()) * 1e3
        prediction["skipped"] = len(sent_s)
        prediction["timing"] = {
            "queue_ms": queue_ms, "inference_ms": inference_ms, "server_ms": server_ms
        }  # fmt: skip
        self.channel.send(orjson.dumps(prediction))
        metrics.stages_ms += pack_stages(read_s * 1e3, queue_ms, inference_ms, server_ms, total_ms)
        metrics.predictions[prediction["status"]] += 1
        if sent_s:
            metrics.add_skipped([now_s - each_s for each_s in sent_s])
        for tap in self.taps:
            tap.answered(prediction)

    def _send_errors(self, errors: list[ProtocolError]) -> None:
        for error in errors:
            self.channel.send(self._metrics.refuse(error), error)
        errors.clear()
