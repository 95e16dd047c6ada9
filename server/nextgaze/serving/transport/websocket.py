"""WebSocket framing and flow control: picows, plugged into uvicorn as its `ws` protocol.

Through ASGI, each message would pass a parser written in Python, a queue and two task switches.
Here the socket's callback hands it straight to the session. tests/serving/test_picows.py checks
each of picows's internals that this relies on.
"""

import asyncio
import logging
from http import HTTPStatus
from time import perf_counter
from typing import Any

import picows
from picows import WSCloseCode, WSMsgType
from picows.picows import WSProtocol  # type: ignore[attr-defined]
from uvicorn.server import ServerState

from nextgaze.core.errors import HTTP_STATUS, ProtocolError
from nextgaze.core.messages import unpack
from nextgaze.core.protocol import MAX_CONFIG_BYTES
from nextgaze.serving.access import bearer
from nextgaze.serving.service import LARGE_BYTES, MESSAGE_TOO_BIG, SERVICE_RESTART, Service
from nextgaze.serving.sessions import LiveSession

_READ_BYTES = 65536  # bounds the frames that one read can bring
_BACKLOG_BYTES = 2**17  # then reading pauses, and TCP slows the client down
_FRAME_COST_BYTES = 512  # so that the backlog is also at most 256 frames
_LINGER_S = 1.0  # for the client to read the close frame

_TEXT, _BINARY, _CONTINUATION = WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.CONTINUATION

# picows logs each client's address and mistakes. Only our own faults are worth a line.
_faults = logging.getLogger("nextgaze.websocket")
_faults.addFilter(lambda record: bool(record.exc_info))
_faults.setLevel(logging.ERROR)
_log = logging.LoggerAdapter(_faults)  # given a Logger, picows makes a child that skips filters


def open_parser(tcp: Any, request: bytes, accept: Any, max_bytes: int, ping_s: float) -> Any:
    """picows's protocol object for a connection whose upgrade request has already been read."""
    parser = WSProtocol(
        host_port=None,
        ws_path=None,
        is_client_side=False,
        ws_listener_factory=accept,
        logger=_log,
        disconnect_on_exception=True,
        websocket_handshake_timeout=None,
        enable_auto_ping=True,
        auto_ping_idle_timeout=ping_s,
        auto_ping_reply_timeout=ping_s,
        auto_ping_strategy=picows.WSAutoPingStrategy.PING_WHEN_IDLE,
        enable_auto_pong=False,
        max_frame_size=max_bytes,
        extra_headers=None,
        read_buffer_init_size=_READ_BYTES,
    )
    parser.connection_made(tcp)
    size = min(len(request), _READ_BYTES)
    parser.get_buffer(0)[:size] = request[:size]
    parser.buffer_updated(size)
    return parser


class AfterHandshake:
    """A connection that has had its handshake, and so drops the first thing written to it."""

    def __init__(self, tcp: Any) -> None:
        self._tcp, self._has_dropped = tcp, False

    def write(self, data: bytes) -> None:
        if self._has_dropped:
            self._tcp.write(data)
        self._has_dropped = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tcp, name)


class WebSocketProtocol(picows.WSListener, asyncio.BufferedProtocol):
    """A connection that uvicorn hands over when it asks for an upgrade.

    It passes the socket's bytes to picows, joins the frames that come back into messages for a
    session, and is that session's channel.
    """

    __slots__ = (
        "_awaited", "_backlog_bytes", "_connections", "_fragments", "_is_binary", "_is_paused",
        "_key", "_parser", "_ping", "_read_was_full", "_request", "_service", "_session", "_socket",
        "_tcp", "_unframed_bytes", "is_blocked",
    )  # fmt: skip

    def __init__(self, server_state: ServerState, app_state: dict[str, Any], **_: Any) -> None:
        self.is_blocked = False
        self._service: Service = app_state["service"]
        self._connections: set[Any] = server_state.connections
        self._awaited = self._service.awaited
        self._socket: Any = None  # picows's transport, from the handshake on
        self._session: LiveSession | None = None
        self._fragments: bytearray | None = None
        self._ping: bytes | None = None
        self._is_binary = self._is_paused = self._read_was_full = False
        self._unframed_bytes = self._backlog_bytes = 0

    # What asyncio and uvicorn call.

    def connection_made(self, transport: Any) -> None:
        self._connections.add(self)
        self._tcp = transport

    def data_received(self, request: bytes) -> None:
        """Takes the upgrade request from uvicorn. All later bytes go straight into the buffer."""
        self._request = request
        self._open_parser(self._tcp, self._accept)

    def connection_lost(self, cause: Exception | None) -> None:
        self._connections.discard(self)
        self._parser.connection_lost(cause)
        del self._parser
        self._service.buffered.pop(self, None)
        self._end()

    def get_buffer(self, size_hint: int) -> Any:
        return self._parser.get_buffer(size_hint)[:_READ_BYTES]

    def buffer_updated(self, size: int) -> None:
        # After a close, picows would go on buffering the message that was too large.
        if self._socket is None or self._socket.is_close_frame_sent:
            return
        self._unframed_bytes += size
        self._read_was_full = size == _READ_BYTES
        if self._unframed_bytes > LARGE_BYTES or self._fragments:
            self._count_large()
        self._parser.buffer_updated(size)
        if self._ping is not None and not self.is_blocked:
            self._socket.send_pong(self._ping)
            self._ping = None
        if not self._session:
            if self._backlog_bytes + self._unframed_bytes > 4 * MAX_CONFIG_BYTES:
                self.close(MESSAGE_TOO_BIG)
        elif self._backlog_bytes > _BACKLOG_BYTES and not self._is_paused:
            self._is_paused = True
            self._tcp.pause_reading()
            if not self._session.inbox:  # it was all pings or fragments
                asyncio.get_running_loop().call_soon(self.resume_reading)
        elif self._unframed_bytes or self._fragments is not None:
            self._service.await_client(self._tcp)
        elif self._awaited and not self.is_blocked:
            self._awaited.pop(self._tcp, None)

    def pause_writing(self) -> None:
        self.is_blocked = True
        self._awaited[self._tcp] = perf_counter(), "not_reading"

    def resume_writing(self) -> None:
        self.is_blocked = False
        if self._awaited.pop(self._tcp, None) and self._session:
            self._session.wake(perf_counter())

    def retire(self, within: float) -> None:
        """Streams are served while the server drains, until balancers have seen it unready."""

    def shutdown(self) -> None:
        if self._session:
            self._session.leave(SERVICE_RESTART)
        elif self._socket:
            self.close(SERVICE_RESTART)

    # What picows calls.

    def on_ws_connected(self, transport: picows.WSTransport) -> None:
        self._socket = transport

    def on_ws_frame(self, transport: picows.WSTransport, frame: picows.WSFrame) -> None:
        if transport.is_close_frame_sent:
            return
        kind = frame.msg_type
        self._unframed_bytes = frame.tail_size
        self._backlog_bytes += frame.payload_size + _FRAME_COST_BYTES
        if frame.fin and (kind is _BINARY or kind is _TEXT) and self._fragments is None:
            self._receive(frame.get_payload_as_bytes(), kind is _BINARY)
        elif kind in (_BINARY, _TEXT, _CONTINUATION):
            self._join(frame)
        elif kind == WSMsgType.PING:
            self._ping = frame.get_payload_as_bytes()  # of a burst, only the last needs a pong
        elif kind == WSMsgType.CLOSE:
            transport.send_close(WSCloseCode.OK)
            transport.disconnect()

    def is_user_specific_pong(self, frame: picows.WSFrame) -> bool:
        """picows keeps the answer to its own ping from `on_ws_frame`, so it is counted here."""
        self._unframed_bytes = frame.tail_size
        return frame.msg_type == WSMsgType.PONG

    # What the session calls.

    def send(self, json: bytes, error: ProtocolError | None = None) -> None:
        if not self._tcp.is_closing():
            self._socket.send(_TEXT, json)

    def resume_reading(self) -> bool:
        self._backlog_bytes = 0
        if self in self._service.buffered:
            self._release_buffer()
        if self._is_paused and not self._tcp.is_closing():
            self._is_paused = False
            self._tcp.resume_reading()
            return True
        return self._read_was_full

    def close(self, code: int) -> None:
        if self._socket.is_close_frame_sent or self._tcp.is_closing():
            return
        self._end()
        self._socket.send_close(WSCloseCode(code))
        # Closing a socket with unread data resets it, and the client would lose the reason.
        self.resume_reading()
        self._tcp.write_eof()
        asyncio.get_running_loop().call_later(_LINGER_S, self._tcp.abort)

    def _open_parser(self, tcp: Any, accept: Any) -> None:
        settings = self._service.settings
        max_bytes, ping_s = settings.limits.message_bytes, 2 * settings.client_timeout_s
        self._parser = open_parser(tcp, self._request, accept, max_bytes, ping_s)

    def _accept(self, request: picows.WSUpgradeRequest) -> Any:
        if request.path.partition(b"?")[0] != b"/v1/stream":
            return None
        headers = request.headers
        try:
            self._service.access.check_site(headers.get("host"), headers.get("origin"))
        except ProtocolError as refusal:
            response = picows.WSUpgradeResponse.create_error_response(
                HTTPStatus(HTTP_STATUS[refusal.code]),
                self._service.metrics.refuse(refusal),
                {"Content-Type": "application/json"},
            )
            return picows.WSUpgradeResponseWithListener(response, None)
        self._key = bearer(headers.get("authorization"))
        self._service.await_client(self._tcp)  # the config must come before the timeout
        return self

    def _receive(self, data: bytes, is_binary: bool) -> None:
        if self._session:
            self._session.receive(data, unpack if is_binary else None)
        else:
            self._session = self._service.open_stream(data, is_binary, self._key, self)
        if self._awaited and not self.is_blocked:
            self._awaited.pop(self._tcp, None)

    def _join(self, frame: picows.WSFrame) -> None:
        if (frame.msg_type == _CONTINUATION) == (self._fragments is None):
            self.close(WSCloseCode.PROTOCOL_ERROR.value)
            return
        if self._fragments is None:
            self._fragments, self._is_binary = bytearray(), frame.msg_type == _BINARY
        self._fragments += frame.get_payload_as_memoryview()
        if len(self._fragments) > self._service.settings.limits.message_bytes:
            self.close(MESSAGE_TOO_BIG)
        elif frame.fin:
            data, self._fragments = bytes(self._fragments), None
            self._receive(data, self._is_binary)

    def _count_large(self) -> None:
        # It is counted twice: in picows's buffer, and as the copy that the session reads.
        needed = 2 * (self._unframed_bytes + len(self._fragments or b""))
        if needed > self._service.buffered.get(self, 4 * LARGE_BYTES):
            try:
                self._service.hold(self, needed)
            except ProtocolError as refusal:
                self._service.turn_away(self, refusal)

    def _release_buffer(self) -> None:
        """picows's buffer never shrinks, so when memory is short a new parser takes its place."""
        is_short = 4 * self._service.buffered_bytes() > self._service.max_buffered_bytes
        if is_short and self._session and not (self._unframed_bytes or self._fragments):
            old = self._parser
            self._open_parser(AfterHandshake(self._tcp), lambda _: self)
            old.connection_lost(None)
            del self._service.buffered[self]

    def _end(self) -> None:
        self._awaited.pop(self._tcp, None)
        session, self._session, self._fragments = self._session, None, None
        if session:
            session.inbox.clear()
            self._service.close(session)
