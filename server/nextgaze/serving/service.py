"""One running server: its sessions, its limits, and the parts that the transports share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from uuid import uuid4

import orjson
from prometheus_client import Gauge, Info

from nextgaze.core.errors import ProtocolError
from nextgaze.core.messages import unpack
from nextgaze.core.protocol import Config, Description, parse_config
from nextgaze.inference.model import Model
from nextgaze.serving.access import Access
from nextgaze.serving.metrics import Metrics
from nextgaze.serving.scheduler import Scheduler
from nextgaze.serving.sessions import Channel, LiveSession, Transport
from nextgaze.serving.settings import Settings

# WebSocket close codes.
POLICY_VIOLATION, MESSAGE_TOO_BIG, SERVICE_RESTART, TRY_AGAIN_LATER = 1008, 1009, 1012, 1013

LARGE_BYTES = 65536
"""A message over this size counts against the server's limit on buffered bytes."""

_MIN_BUFFERED_BYTES = 128 * 2**20
_ACTIVE_S = 1.0
_SHED = "this server can't keep up, and has closed its newest sessions; try again later"


class Service:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        self.access = Access(settings)
        self.metrics = Metrics()
        self.scheduler = Scheduler(model, self.metrics)
        self.is_stopping = False
        # They are apart, so that no HTTP request can name a WebSocket's session.
        self.sessions: dict[Transport, dict[str, LiveSession]] = {"http": {}, "websocket": {}}
        self.on_open: list[Callable[[LiveSession], object]] = []
        self.on_tick = self.scheduler.on_tick
        self.on_tick += self.metrics.fold, self._shed, self._expire
        self.awaited: dict[asyncio.Transport, tuple[float, str]] = {}
        """Connections that the server is waiting for: since when, and the reason to drop them."""
        self.buffered: dict[object, int] = {}
        """The bytes of large messages that each connection or request holds."""
        self.max_buffered_bytes = max(_MIN_BUFFERED_BYTES, 4 * settings.limits.message_bytes)
        self._shed_ids: dict[str, float] = {}
        self._add_gauges()

    @property
    def status(self) -> str:
        if self.is_stopping:
            return "stopping"
        if not self.scheduler.is_healthy:
            return "failing"
        return "overloaded" if self.scheduler.admission.is_overloaded else "ready"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.scheduler.start()
        try:
            yield
        finally:
            self.scheduler.stop()
            for session in self._all_sessions():
                self.close(session)

    def open(self, id: str, transport: Transport, config: Config, channel: Channel) -> LiveSession:
        """Starts a session, in place of any that has this id."""
        core = self.model.open(config, self.settings.limits)
        count, limit = sum(map(len, self.sessions.values())), self.settings.max_sessions
        if old := self.sessions[transport].get(id):
            self.close(old)
        elif count >= limit:
            raise ProtocolError(
                "overloaded", f"this server has its limit of {limit} sessions; try again later"
            )
        elif count + 1 > max(self.scheduler.admission.limit, 1):
            raise ProtocolError(
                "overloaded", "this server can't keep up with more sessions; try again later"
            )
        session = LiveSession(id, transport, core, channel, self.scheduler, self.metrics)
        self.sessions[transport][id] = session
        for notify in self.on_open:
            notify(session)
        return session

    def open_stream(
        self, data: bytes, is_binary: bool, key: str | None, channel: Channel
    ) -> LiveSession | None:
        """Answers a WebSocket's first message, its config. If that is refused, it also closes."""
        try:
            # In the binary encoding, the fourth byte of a config's length is always zero.
            config = parse_config(unpack(data)[0] if is_binary and data[3:4] == b"\0" else data)
            self.access.check_key(key or config.api_key)
            session = self.open(uuid4().hex, "websocket", config, channel)
        except ProtocolError as refusal:
            if refusal.code == "invalid_sample":
                refusal.code = "invalid_config"
            self.turn_away(channel, refusal)
            return None
        channel.send(orjson.dumps(self.describe(session)))
        return session

    def turn_away(self, channel: Channel, refusal: ProtocolError) -> None:
        channel.send(self.metrics.refuse(refusal), refusal)
        channel.close(TRY_AGAIN_LATER if refusal.code == "overloaded" else POLICY_VIOLATION)

    def find(self, id: str) -> LiveSession:
        if session := self.sessions["http"].get(id):
            return session
        if self._shed_ids.pop(id, None):
            raise ProtocolError("overloaded", _SHED)
        raise ProtocolError(
            "session_not_found", "this session is unknown or has expired; PUT its config again"
        )

    def describe(self, session: LiveSession) -> Description:
        return {
            "session": session.id,
            "model": self.model.manifest.name,
            "device": self.model.device,
            "config": session.core.config.model_dump(),
        }

    def close(self, session: LiveSession) -> None:
        if self.sessions[session.transport].pop(session.id, None):
            session.core.scorer.score()
            taps, session.taps = session.taps, []
            for tap in taps:
                tap.closed()

    def await_client(self, connection: asyncio.Transport, reason: str = "slow") -> None:
        """Drops the connection if it is still in `awaited` after the timeout."""
        self.awaited.setdefault(connection, (perf_counter(), reason))

    def buffered_bytes(self) -> int:
        return sum(self.buffered.values())

    def hold(self, owner: object, size: int, expected: int = 0) -> None:
        """Counts an owner's bytes, unless they, or those that it expects, would pass the limit."""
        others = self.buffered_bytes() - self.buffered.get(owner, 0)
        if others + max(size, expected) > self.max_buffered_bytes:
            raise ProtocolError(
                "overloaded",
                "this server is buffering too many large messages; send smaller frames, or try "
                "again later",
            )
        self.buffered[owner] = size

    def _all_sessions(self) -> list[LiveSession]:
        return [session for each in self.sessions.values() for session in each.values()]

    def _shed(self) -> None:
        sessions, now_s = self._all_sessions(), perf_counter()
        active = [session for session in sessions if session.used_s > now_s - _ACTIVE_S]
        if count := self.scheduler.admission.tick(len(sessions), len(active)):
            self.metrics.shed += count
            for session in sorted(active, key=lambda each: each.opened_s)[-count:]:
                self.close(session)
                if session.transport == "http":
                    self._shed_ids[session.id] = now_s
                else:
                    self.turn_away(session.channel, ProtocolError("overloaded", _SHED))

    def _expire(self) -> None:
        now_s = perf_counter()
        oldest_s = now_s - self.settings.idle_timeout_s
        for session in [each for each in self.sessions["http"].values() if each.used_s < oldest_s]:
            self.close(session)
        self._shed_ids = {id: at_s for id, at_s in self._shed_ids.items() if at_s > oldest_s}
        for connection, (since_s, reason) in list(self.awaited.items()):
            if since_s < now_s - self.settings.client_timeout_s:
                del self.awaited[connection]
                self.metrics.dropped[reason] += 1
                connection.abort()

    def _add_gauges(self) -> None:
        gauge = partial(Gauge, namespace="nextgaze", registry=self.metrics.registry)
        sessions = gauge("sessions", "Open sessions", ["transport"])
        for transport, live in self.sessions.items():
            sessions.labels(transport).set_function(partial(len, live))
        gauge("max_sessions", "The limit on sessions").set(self.settings.max_sessions)
        gauge("ready", "1 while /readyz answers 200").set_function(lambda: self.status == "ready")
        gauge("buffered_bytes", "Of large messages").set_function(self.buffered_bytes)
        manifest = self.model.manifest
        Info("nextgaze_model", "The model in use", registry=self.metrics.registry).info(
            {"name": manifest.name, "version": manifest.version, "device": self.model.device}
        )
