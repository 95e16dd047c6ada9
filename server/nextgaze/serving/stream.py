"""One WebSocket's conversation: a config, then messages of which the newest is answered."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from time import perf_counter
from typing import Protocol
from uuid import uuid4

import orjson
from picows import WSCloseCode

from nextgaze.core.config import parse_config
from nextgaze.core.envelope import unpack
from nextgaze.core.errors import ProtocolError
from nextgaze.core.message import Message
from nextgaze.core.session import Job
from nextgaze.serving.service import Service
from nextgaze.serving.sessions import BYTES_AT_ONCE, LiveSession

_SLICE_S = 0.0005  # of one connection's backlog, before the others get their turn
_PATIENCE_S = 0.008  # in looking for the end of a backlog, before answering anyway


class Wire(Protocol):
    is_blocked: bool
    """The client isn't reading its replies."""

    def send(self, json: bytes) -> None: ...
    def close(self, code: WSCloseCode) -> None: ...
    def read_on(self) -> bool:
        """Says that all messages so far are dealt with. Returns whether more seem to be waiting."""


class Stream:
    def __init__(self, service: Service, wire: Wire, key: str | None) -> None:
        self.session: LiveSession | None = None
        self._service = service
        self._wake = service.scheduler.wake
        self._hurry = service.scheduler.hurry
        self._streams = service.sessions.live["websocket"]
        self._wire = wire
        self._key = key
        self._inbox: deque[tuple[bytes, bool, float]] = deque()
        self._newest: Message | None = None  # of the accepted messages that have no answer yet
        self._arrived_s = 0.0
        self._unanswered = 0
        self._answer_by_s = inf
        self._later_errors: list[bytes] = []  # they follow the answer to `_newest`
        self._is_busy = False
        self._is_leaving = False
        self._slow_task: asyncio.Task[None] | None = None

    def receive(self, data: bytes, is_binary: bool, is_last: bool = False) -> None:
        """`is_last` says that no more has come, so that the answer needn't wait for `serve`."""
        if not self.session:
            self._configure(data, is_binary)
        elif not self._is_leaving:
            self._inbox.append((data, is_binary, perf_counter()))
            if is_last and len(self._streams) == 1:
                self._hurry(self)

    def serve(self) -> None:
        """Deals with what has been received."""
        if self._inbox:
            self._wake(self)

    def poll(self) -> Job | None:
        session, inbox = self.session, self._inbox
        if not session or self._is_busy or self._wire.is_blocked:
            return None
        now_s = perf_counter()
        end_s = now_s + _SLICE_S
        had_mail = bool(inbox)
        # A sender that outruns the decoder always has more waiting, and must be answered too.
        while inbox and now_s < end_s and now_s < self._answer_by_s:
            data, is_binary, arrived_s = inbox.popleft()
            self._take(session, data, is_binary, arrived_s, now_s)
            if self._is_busy:
                return None
            now_s = perf_counter()
        expects_more = bool(inbox) or (self._wire.read_on() and had_mail)
        if self._newest and not (expects_more and now_s < self._answer_by_s):
            self._is_busy = True
            return session.core.ask(self._newest.samples[-1])
        if expects_more:
            self._wake(self)
        elif self._is_leaving:
            self._wire.close(WSCloseCode.SERVICE_RESTART)
        return None

    def deliver(self, job: Job, started_s: float, finished_s: float) -> None:
        if not (session := self.session):
            return
        try:
            reply = session.reply(job, self._arrived_s, started_s, finished_s, self._unanswered - 1)
        except ProtocolError as failure:
            self._wire.send(self._service.refuse(failure))
        else:
            self._wire.send(orjson.dumps(reply))
            session.settle(job, reply)
        self._newest, self._unanswered, self._answer_by_s, self._is_busy = None, 0, inf, False
        if self._later_errors:
            self._send_errors()
        if self._inbox or self._is_leaving:
            self._wake(self)

    def leave(self) -> None:
        """Answers what has arrived, then closes."""
        self._is_leaving = True
        if self.session:
            self._wake(self)
        else:
            self._wire.close(WSCloseCode.SERVICE_RESTART)

    def end(self) -> None:
        if self.session:
            self._service.sessions.close(self.session)
        self.session = None
        self._inbox.clear()

    def _configure(self, data: bytes, is_binary: bool) -> None:
        service = self._service
        try:
            # In the binary encoding, the fourth byte of a config's length is always zero.
            config = parse_config(unpack(data)[0] if is_binary and data[3:4] == b"\0" else data)
            service.access.check_key(self._key or config.api_key)
            self.session = service.sessions.open(uuid4().hex, "websocket", config)
        except ProtocolError as refusal:
            if refusal.code == "invalid_sample":
                refusal.code = "invalid_config"
            self._wire.send(service.refuse(refusal))
            is_full = refusal.code == "overloaded"
            self._wire.close(
                WSCloseCode.TRY_AGAIN_LATER if is_full else WSCloseCode.POLICY_VIOLATION
            )
        else:
            self._wire.send(orjson.dumps(service.sessions.describe(self.session)))

    def _take(
        self, session: LiveSession, data: bytes, is_binary: bool, arrived_s: float, now_s: float
    ) -> None:
        try:
            if len(data) > BYTES_AT_ONCE:
                parse = partial(self._parse, session, data, is_binary)
                slowly = self._take_slowly(session, parse, arrived_s, now_s)
            elif session.is_heavy(message := self._parse(session, data, is_binary)):
                slowly = self._take_slowly(session, message, arrived_s, now_s)
            else:
                session.take(message, arrived_s, now_s)
                self._accepted(message, arrived_s, now_s)
                return
        except ProtocolError as refusal:
            self._refused(refusal)
        else:
            self._is_busy, self._slow_task = True, asyncio.create_task(slowly)

    def _parse(self, session: LiveSession, data: bytes, is_binary: bool) -> Message:
        json, frame = unpack(data) if is_binary else (data, b"")
        message = session.core.reader.parse(json, frame)
        # Motion takes two frames, so the one before the newest is read too, if that is cheap.
        if self._inbox and (len(self._inbox) > 1 or session.is_heavy(message)):
            message.sources.clear()
            message.pixels = 0
        return message

    async def _take_slowly(
        self,
        session: LiveSession,
        given: Message | Callable[[], Message],
        arrived_s: float,
        now_s: float,
    ) -> None:
        try:
            message = await session.take_slowly(given, arrived_s, now_s)
        except ProtocolError as refusal:
            self._refused(refusal)
        else:
            self._accepted(message, arrived_s, now_s)
        finally:
            self._is_busy = False
            self._wake(self)

    def _accepted(self, message: Message, arrived_s: float, now_s: float) -> None:
        if not self._unanswered:
            self._answer_by_s = now_s + _PATIENCE_S
        self._newest, self._arrived_s = message, arrived_s
        self._unanswered += 1
        if self._later_errors:
            self._send_errors()

    def _refused(self, refusal: ProtocolError) -> None:
        self._later_errors.append(self._service.refuse(refusal))
        if not self._newest:
            self._send_errors()

    def _send_errors(self) -> None:
        for error in self._later_errors:
            self._wire.send(error)
        self._later_errors.clear()
