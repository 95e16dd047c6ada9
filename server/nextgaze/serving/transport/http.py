"""Samples over HTTP, and uvicorn's HTTP connection with the limits that it lacks."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header
from starlette.requests import Request
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from nextgaze.core.errors import HTTP_STATUS, ProtocolError, quoted
from nextgaze.core.messages import unpack
from nextgaze.serving.service import LARGE_BYTES, Service
from nextgaze.serving.sessions import LiveSession, Split

SAMPLES_PATH = "/v1/sessions/{id}/samples"

_match_samples = re.compile(SAMPLES_PATH.format(id="([^/]+)")).fullmatch
_MAX_HEADER_BYTES, _MAX_HEADERS, _MAX_PIPELINED = 65536, 128, 64
_JSON_HEAD = b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"

Respond = Callable[[int, bytes], object]
"""Answers a request with a status and JSON."""


class Requests(deque[Respond]):
    """An HTTP session's channel: the requests that wait for their replies, oldest first."""

    is_blocked = False

    def send(self, json: bytes, error: ProtocolError | None = None) -> None:
        self.popleft()(HTTP_STATUS[error.code] if error else 200, json)

    def close(self, code: int) -> None:
        """Each request is a conversation of its own, so there is nothing to close."""

    def resume_reading(self) -> bool:
        return False


async def post_samples(service: Service, id: str, request: Request) -> Response:
    """Whatever the headers show to be hopeless is refused before any of the body is kept."""
    max_bytes = service.settings.limits.message_bytes
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    session, reply = service.find(id), asyncio.Future[Response]()

    def respond(status: int, json: bytes) -> None:
        if not reply.cancelled():
            reply.set_result(Response(json, status, media_type="application/json"))

    async with read_body(service, request, max_bytes) as body:
        _submit(session, body, request.headers.get("content-type", ""), respond)
        return await reply


@asynccontextmanager
async def read_body(service: Service, request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """A large body counts against the server's buffered bytes until the block ends."""
    size, body = int(request.headers.get("content-length", 0)), bytearray()
    try:
        if LARGE_BYTES < size <= max_bytes:
            service.hold(request.receive, 0, expected=2 * size)
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), max_bytes)
            if len(body) > LARGE_BYTES:  # twice, as the session gets a copy
                service.hold(request.receive, 2 * len(body))
        yield bytes(body)
    finally:
        service.buffered.pop(request.receive, None)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ProtocolError("too_large", f"the body is over the limit of {max_bytes} bytes")


def _submit(session: LiveSession, body: bytes, content_type: str, respond: Respond) -> None:
    kind = content_type.lower()
    split: Split | None = unpack if kind.startswith("application/octet-stream") else None
    if kind.startswith("multipart/form-data"):
        split = partial(split_form, content_type)
    assert isinstance(session.channel, Requests)
    session.channel.append(respond)
    session.receive(body, split)


def split_form(content_type: str, body: bytes) -> tuple[bytes, bytes]:
    """The fields `sample` and `frame`. The frame is empty if there is none.

    Starlette's form parser would spool large frames to disk, and python-multipart's `FormParser`
    takes three times as long over them.
    """
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise ProtocolError("invalid_sample", "Content-Type: multipart/form-data needs a boundary")
    parts: list[list[bytes]] = []
    fields: dict[bytes, list[bytes]] = {}
    header = bytearray()

    def begin_part() -> None:
        if len(parts) == 2:
            raise FormParserError("it has more than two fields")
        parts.append([])

    def read_header(data: bytes, start: int, end: int) -> None:
        if header.lower() == b"content-disposition":
            fields[parse_options_header(data[start:end])[1].get(b"name", b"")] = parts[-1]

    try:
        parser = MultipartParser(boundary, {
            "on_part_begin": begin_part,
            "on_header_begin": header.clear,
            "on_header_field": lambda data, start, end: header.extend(data[start:end]),
            "on_header_value": read_header,
            "on_part_data": lambda data, start, end: parts[-1].append(data[start:end]),
        })  # fmt: skip
        parser.write(body)
        if parser.state != MultipartState.END:
            raise FormParserError("it is cut short")
        if len(fields) != len(parts) or fields.keys() - {b"frame"} != {b"sample"}:
            raise FormParserError(f"it has {quoted([*fields])}, expected sample and perhaps frame")
    except FormParserError as cause:
        raise ProtocolError("invalid_sample", f"the form is malformed: {cause}") from None
    return b"".join(fields[b"sample"]), b"".join(fields.get(b"frame", ()))


class HttpConnection(HttpToolsProtocol):
    """Drops a client that takes too long over a request or its response, or sends too much.

    It also hands small samples straight to their sessions. A core then holds half as many headsets
    again. Any other request, and any that is to be refused, goes to the app.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._service: Service = self.app_state["service"]
        self._header_bytes: int | None = None
        self._held: tuple[str, dict[bytes, bytes]] | None = None  # a session's id, and the headers
        self._service.await_client(self.transport)
        if len(self.connections) > self._service.settings.max_connections:
            self._service.metrics.dropped["too_many"] += 1
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._service.awaited.pop(self.transport, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._service.await_client(self.transport)
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        if len(self.pipeline) > _MAX_PIPELINED:
            raise OverflowError  # stops the parser, and uvicorn answers 400
        self._header_bytes = 0
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) > _MAX_HEADERS:  # trailers come this way too
            raise OverflowError
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope, headers = cycle.scope, dict(cycle.scope["headers"])
        max_bytes = min(LARGE_BYTES, self._service.settings.limits.message_bytes)
        if (
            scope["method"] == "POST"
            and (match := _match_samples(scope["path"]))
            and 0 < int(headers.get(b"content-length", 0)) <= max_bytes
            and b"origin" not in headers  # a page's reply may need CORS headers
            and cycle.more_body  # a pipelined request may be whole already
            and not (cycle.waiting_for_100_continue or self.flow.write_paused)
        ):
            self._held = match[1], headers
        else:
            super()._start_asgi_task(cycle, app)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._held:
            (id, headers), self._held, cycle = self._held, None, self.cycle
            with suppress(ProtocolError):
                self._service.access.check_request(cycle.scope["path"], headers)
                if session := self._service.sessions["http"].get(id):
                    content_type = headers.get(b"content-type", b"").decode("latin-1")
                    _submit(session, bytes(cycle.body), content_type, partial(self._respond, cycle))
                    return
            super()._start_asgi_task(cycle, self.app)

    def _respond(self, cycle: RequestResponseCycle, status: int, json: bytes) -> None:
        if not self.transport.is_closing():
            fields = [b"%b: %b\r\n" % field for field in cycle.default_headers]
            fields += [] if cycle.keep_alive else [b"connection: close\r\n"]
            self.transport.write(
                b"".join([STATUS_LINE[status], *fields, _JSON_HEAD % len(json), json])
            )
            cycle.response_complete = True
            if not cycle.keep_alive:
                self.transport.close()
            self.on_response_complete()

    def on_response_complete(self) -> None:
        if not self.cycle.more_body:  # a request that was refused early must still end in time
            self._service.awaited.pop(self.transport, None)
        if self.pipeline or self.flow.write_paused:
            self._service.await_client(self.transport, "not_reading")
        super().on_response_complete()

    def handle_websocket_upgrade(self) -> None:
        self._service.awaited.pop(self.transport, None)
        super().handle_websocket_upgrade()
