"""WebSocket framing and flow control: picows, plugged into uvicorn as its `ws` protocol.

Through ASGI, each message would pass a parser written in Python, a queue and two task switches.
Here the socket's callback hands it straight to the stream.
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

from nextgaze.core.config import MAX_CONFIG_BYTES
from nextgaze.core.errors import HTTP_STATUS, ProtocolError
from nextgaze.serving.access import bearer
from nextgaze.serving.service import Service
from nextgaze.serving.stream import Stream

PATH = b"/v1/stream"

_READ_BYTES = 65536  # bounds the frames that one read can bring
_BACKLOG_BYTES = 2**20  # then reading pauses, and TCP slows the client down
_FRAME_COST_BYTES = 1024  # so that the backlog is also at most 1,024 frames
_LINGER_S = 1.0  # for the client to read the close frame

_TEXT, _BINARY, _CONTINUATION = WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.CONTINUATION

# picows logs each client's address and mistakes. Only our own faults are worth a line.
_faults = logging.getLogger("nextgaze.websocket")
_faults.addFilter(lambda record: bool(record.exc_info))
_faults.setLevel(logging.ERROR)
_log = logging.LoggerAdapter(_faults)  # given a Logger, picows makes a child that skips filters


class WebSocketProtocol(WSProtocol):  # type: ignore[misc]
    """What uvicorn hands a connection to, when it asks for an upgrade."""

    def __init__(self, server_state: ServerState, app_state: dict[str, Any], **_: Any) -> None:
        self._service: Service = app_state["service"]
        self._connections: set[Any] = server_state.connections
        self._socket: _Socket | None = None
        ping_s = 2 * self._service.settings.client_timeout_s
        super().__init__(
            host_port=None,
            ws_path=None,
            is_client_side=False,
            ws_listener_factory=self._accept,
            logger=_log,
            disconnect_on_exception=True,
            websocket_handshake_timeout=None,
            enable_auto_ping=True,
            auto_ping_idle_timeout=ping_s,
            auto_ping_reply_timeout=ping_s,
            auto_ping_strategy=picows.WSAutoPingStrategy.PING_WHEN_IDLE,
            enable_auto_pong=False,
            max_frame_size=self._service.settings.limits.message_bytes,
            extra_headers=None,
            read_buffer_init_size=_READ_BYTES,
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._connections.add(self)
        super().connection_made(transport)

    def connection_lost(self, cause: Exception | None) -> None:
        self._connections.discard(self)
        super().connection_lost(cause)

    def data_received(self, request: bytes) -> None:
        """Takes the upgrade request from uvicorn. All later bytes go straight into the buffer."""
        buffer = super().get_buffer(0)
        size = min(len(request), len(buffer))
        buffer[:size] = request[:size]
        super().buffer_updated(size)

    def get_buffer(self, size_hint: int) -> Any:
        return WSProtocol.get_buffer(self, size_hint)[:_READ_BYTES]

    def buffer_updated(self, size: int) -> None:
        # After a close, picows would go on buffering the message that was too large.
        if (socket := self._socket) and not self.transport.is_close_frame_sent:
            socket.unframed_bytes += size
            socket.read_was_full = size == _READ_BYTES
            WSProtocol.buffer_updated(self, size)
            socket.after_read()

    def retire(self, within: float) -> None:
        """Streams are served while the server drains, until balancers have seen it unready."""

    def shutdown(self) -> None:
        if self._socket:
            self._socket.stream.leave()

    def _accept(self, request: picows.WSUpgradeRequest) -> Any:
        if request.path.partition(b"?")[0] != PATH:
            return None
        headers = request.headers
        try:
            self._service.access.check_site(headers.get("host"), headers.get("origin"))
        except ProtocolError as refusal:
            response = picows.WSUpgradeResponse.create_error_response(
                HTTPStatus(HTTP_STATUS[refusal.code]),
                self._service.refuse(refusal),
                {"Content-Type": "application/json"},
            )
            return picows.WSUpgradeResponseWithListener(response, None)
        self._socket = _Socket(self._service, bearer(headers.get("authorization")))
        return self._socket


class _Socket(picows.WSListener):
    """Joins frames into messages for a `Stream`, and is its `Wire`."""

    def __init__(self, service: Service, key: str | None) -> None:
        self.stream = Stream(service, self, key)
        self.is_blocked = False
        self.unframed_bytes = 0
        self._awaited = service.awaited
        self._wake = service.scheduler.wake
        self._most_bytes = service.settings.limits.message_bytes
        self._fragments: bytearray | None = None
        self._is_binary = False
        self._backlog_bytes = 0
        self._is_paused = False
        self.read_was_full = False
        self._ping: bytes | None = None

    def on_ws_connected(self, transport: picows.WSTransport) -> None:
        self._transport = transport
        self._tcp = transport.underlying_transport
        self._awaited[self] = perf_counter(), "slow"  # it owes a config

    def on_ws_disconnected(self, transport: picows.WSTransport) -> None:
        self._awaited.pop(self, None)
        self.stream.end()

    def on_ws_frame(self, transport: picows.WSTransport, frame: picows.WSFrame) -> None:
        if transport.is_close_frame_sent:
            return
        kind = frame.msg_type
        self.unframed_bytes = tail_bytes = frame.tail_size
        self._backlog_bytes += frame.payload_size + _FRAME_COST_BYTES
        if frame.fin and (kind is _BINARY or kind is _TEXT) and self._fragments is None:
            is_last = not (tail_bytes or self.read_was_full)
            self.stream.receive(frame.get_payload_as_bytes(), kind is _BINARY, is_last)
            self._owes_nothing()
        elif kind in (_BINARY, _TEXT, _CONTINUATION):
            self._join(frame)
        elif kind == WSMsgType.PING:
            self._ping = frame.get_payload_as_bytes()  # of a burst, only the last needs a pong
        elif kind == WSMsgType.CLOSE:
            transport.send_close(WSCloseCode.OK)
            transport.disconnect()

    def after_read(self) -> None:
        if self._ping is not None and not self.is_blocked:
            self._transport.send_pong(self._ping)
            self._ping = None
        if not self.stream.session:
            if self._backlog_bytes + self.unframed_bytes > 4 * MAX_CONFIG_BYTES:
                self.close(WSCloseCode.MESSAGE_TOO_BIG)
        elif self._backlog_bytes > _BACKLOG_BYTES and not self._is_paused:
            self._is_paused = True
            self._tcp.pause_reading()
            self._wake(self.stream)
        elif self.unframed_bytes or self._fragments is not None:
            self._awaited.setdefault(self, (perf_counter(), "slow"))
        else:
            self._owes_nothing()
        if self.read_was_full:  # the rest of a backlog comes in this same turn of the loop
            self._wake(self.stream)
        else:
            self.stream.serve()

    def is_user_specific_pong(self, frame: picows.WSFrame) -> bool:
        """picows keeps the answer to its own ping from `on_ws_frame`, so count it here."""
        self.unframed_bytes = frame.tail_size
        return frame.msg_type == WSMsgType.PONG

    def pause_writing(self) -> None:
        self.is_blocked = True
        self._awaited[self] = perf_counter(), "not_reading"

    def resume_writing(self) -> None:
        self.is_blocked = False
        self._awaited.pop(self, None)
        self._wake(self.stream)

    def send(self, json: bytes) -> None:
        if not self._tcp.is_closing():
            self._transport.send(_TEXT, json)

    def read_on(self) -> bool:
        self._backlog_bytes = 0
        if self._is_paused and not self._tcp.is_closing():
            self._is_paused = False
            self._tcp.resume_reading()
            return True
        return self.read_was_full

    def close(self, code: WSCloseCode) -> None:
        self.stream.end()
        self._transport.send_close(code)
        # Closing a socket with unread data resets it, and the client would lose the reason.
        self.read_on()
        if not self._tcp.is_closing():
            self._tcp.write_eof()
        asyncio.get_running_loop().call_later(_LINGER_S, self.drop)

    def drop(self) -> None:
        self._tcp.abort()

    def _owes_nothing(self) -> None:
        if self._awaited and not self.is_blocked:
            self._awaited.pop(self, None)

    def _join(self, frame: picows.WSFrame) -> None:
        if (frame.msg_type == _CONTINUATION) == (self._fragments is None):
            self.close(WSCloseCode.PROTOCOL_ERROR)
            return
        if self._fragments is None:
            self._fragments, self._is_binary = bytearray(), frame.msg_type == _BINARY
        self._fragments += frame.get_payload_as_memoryview()
        if len(self._fragments) > self._most_bytes:
            self.close(WSCloseCode.MESSAGE_TOO_BIG)
        elif frame.fin:
            data, self._fragments = bytes(self._fragments), None
            self.stream.receive(data, self._is_binary)
            self._owes_nothing()
