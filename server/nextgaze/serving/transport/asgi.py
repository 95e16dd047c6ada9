"""The WebSocket under any ASGI server. `nextgaze serve` has a faster way to the same sessions."""

import asyncio
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from nextgaze.core.errors import ProtocolError
from nextgaze.core.messages import unpack
from nextgaze.serving.access import bearer
from nextgaze.serving.service import LARGE_BYTES, MESSAGE_TOO_BIG, POLICY_VIOLATION, Service
from nextgaze.serving.sessions import LiveSession

_MAX_WAITING = 64  # messages in either direction; then reading waits


async def serve_stream(service: Service, socket: WebSocket) -> None:
    try:
        service.access.check_site(socket.headers.get("host"), socket.headers.get("origin"))
    except ProtocolError as refusal:
        service.metrics.refuse(refusal)
        await socket.close(POLICY_VIOLATION)  # before the handshake, this is a 403
        return
    await socket.accept()
    channel = _Channel(service, socket)
    reading = asyncio.create_task(channel.read())
    try:
        with suppress(WebSocketDisconnect):
            await channel.write()
    finally:
        reading.cancel()
        channel.end()


class _Channel:
    is_blocked = False

    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service, self._socket = service, socket
        self._session: LiveSession | None = None
        self._outbox: asyncio.Queue[bytes | int | None] = asyncio.Queue()
        self._drained = asyncio.Event()
        self._unread = 0

    async def read(self) -> None:
        service, key = self._service, bearer(self._socket.headers.get("authorization"))
        timer = asyncio.get_running_loop().call_later(
            service.settings.client_timeout_s, self.close, POLICY_VIOLATION
        )
        while (event := await self._socket.receive())["type"] == "websocket.receive":
            timer.cancel()  # the config has come
            is_binary = event.get("bytes") is not None
            data = event["bytes"] if is_binary else event["text"].encode()
            if len(data) > service.settings.limits.message_bytes:
                self.close(MESSAGE_TOO_BIG)
                return
            if not self._session:
                self._session = service.open_stream(data, is_binary, key, self)
                if not self._session:
                    return
                continue
            self._session.receive(data, unpack if is_binary else None)
            self._unread += 1
            if self._unread > _MAX_WAITING or len(data) > LARGE_BYTES:
                self._drained.clear()
                await self._drained.wait()
            if self._outbox.qsize() > _MAX_WAITING:
                await self._outbox.join()
        self._outbox.put_nowait(None)

    async def write(self) -> None:
        while isinstance(item := await self._outbox.get(), bytes):
            await self._socket.send_text(item.decode())
            self._outbox.task_done()
        if item:
            await self._socket.close(item)

    def send(self, json: bytes, error: ProtocolError | None = None) -> None:
        self._outbox.put_nowait(json)

    def close(self, code: int) -> None:
        self._outbox.put_nowait(code)

    def resume_reading(self) -> bool:
        self._unread = 0
        self._drained.set()
        return False

    def end(self) -> None:
        if self._session:
            self._session.inbox.clear()
            self._service.close(self._session)
