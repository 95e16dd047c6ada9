"""Samples over HTTP, and uvicorn's HTTP connection with the limits that it lacks."""

import asyncio
from collections import deque
from functools import partial

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nextgaze.core.errors import HTTP_STATUS, ProtocolError, quoted
from nextgaze.core.messages import unpack
from nextgaze.serving.service import LARGE_BYTES, Service
from nextgaze.serving.sessions import Split

SAMPLES_PATH = "/v1/sessions/{id}/samples"

_FIELDS = (b"sample", b"frame")
_MAX_HEADER_BYTES, _MAX_HEADERS, _MAX_PIPELINED = 65536, 128, 64


class Requests:
    """An HTTP session's channel: the requests that wait for their replies, oldest first."""

    is_blocked = False

    def __init__(self) -> None:
        self.waiting: deque[asyncio.Future[tuple[int, bytes]]] = deque()

    def send(self, json: bytes, error: ProtocolError | None = None) -> None:
        if not (reply := self.waiting.popleft()).cancelled():
            reply.set_result((HTTP_STATUS[error.code] if error else 200, json))

    def close(self, code: int) -> None:
        """Each request is a conversation of its own, so there is nothing to close."""

    def resume_reading(self) -> bool:
        return False


class SamplesEndpoint:
    """This is plain ASGI, since FastAPI's routing would add half to a round trip."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._max_bytes = service.settings.limits.message_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, headers = self._service, dict(scope["headers"])
        # Whatever the headers show to be hopeless is refused before any of the body is kept.
        _check_size(size := int(headers.get(b"content-length", 0)), self._max_bytes)
        session = service.find(scope["path_params"]["id"])
        assert isinstance(session.channel, Requests)
        try:
            body = await read_body(service, receive, size, self._max_bytes)
            session.channel.waiting.append(reply := asyncio.get_running_loop().create_future())
            session.receive(body, _choose_split(headers.get(b"content-type", b"")))
            status, json = await reply
        finally:
            service.buffered.pop(receive, None)
        fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(json))]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": json})


async def read_body(service: Service, receive: Receive, size: int, max_bytes: int) -> bytes:
    """`size` is what the headers announce, or 0. A large body is held under the key `receive`."""
    chunks, received = [], 0
    while True:
        if max(size, received) > LARGE_BYTES:  # twice, as the chunks are joined into a copy
            service.hold(receive, 2 * received, 2 * size)
        event = await receive()
        if event["type"] != "http.request":
            raise ClientDisconnect
        chunks.append(event["body"])
        _check_size(received := received + len(event["body"]), max_bytes)
        if not event.get("more_body"):
            return b"".join(chunks)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ProtocolError("too_large", f"the body is over the limit of {max_bytes} bytes")


def _choose_split(content_type: bytes) -> Split | None:
    kind = content_type.lower()
    if kind.startswith(b"application/octet-stream"):
        return unpack
    if kind.startswith(b"multipart/form-data"):
        return partial(split_form, content_type.decode("latin-1"))
    return None


def split_form(content_type: str, body: bytes) -> tuple[bytes, bytes]:
    """The fields `sample` and `frame`. The frame is empty if there is none.

    Starlette's form parser would spool large frames to disk, and python-multipart's `FormParser`
    takes three times as long over them.
    """
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise ProtocolError("invalid_sample", "Content-Type: multipart/form-data needs a boundary")
    form = _Form()
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: form.header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: form.value.extend(data[start:end]),
                "on_header_end": form.end_header,
                "on_headers_finished": form.begin_field,
                "on_part_data": lambda data, start, end: form.pieces.append(data[start:end]),
                "on_end": form.end,
            },
        )
        parser.write(body)
    except FormParserError as cause:
        raise ProtocolError("invalid_sample", f"the form is malformed: {cause}") from None
    if not form.is_whole or b"sample" not in form.fields:
        raise ProtocolError(
            "invalid_sample", "the form is cut short or has no field sample, which holds the JSON"
        )
    return b"".join(form.fields[b"sample"]), b"".join(form.fields.get(b"frame", ()))


class _Form:
    def __init__(self) -> None:
        self.fields: dict[bytes, list[bytes]] = {}
        self.pieces: list[bytes] = []
        self.header = bytearray()
        self.value = bytearray()
        self.is_whole = False
        self._name = b""

    def end_header(self) -> None:
        if self.header.lower() == b"content-disposition":
            self._name = parse_options_header(bytes(self.value))[1].get(b"name", b"")
        self.header.clear()
        self.value.clear()

    def begin_field(self) -> None:
        name, self._name = self._name, b""
        if name not in _FIELDS or name in self.fields:
            raise ProtocolError(
                "invalid_sample",
                f"got the form field {quoted(name.decode('latin-1'))}, expected sample and frame, "
                "once each",
            )
        self.pieces = self.fields[name] = []

    def end(self) -> None:
        self.is_whole = True


class HttpConnection(HttpToolsProtocol):
    """Drops a client that takes too long over a request or its response, or sends too much."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._service: Service = self.app_state["service"]
        self._header_bytes: int | None = None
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
        if len(self.headers) > _MAX_HEADERS:
            raise OverflowError
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.cycle.more_body:  # a request that was refused early must still end in time
            self._service.awaited.pop(self.transport, None)
        if self.pipeline or self.flow.write_paused:
            self._service.await_client(self.transport, "not_reading")
        super().on_response_complete()

    def handle_websocket_upgrade(self) -> None:
        self._service.awaited.pop(self.transport, None)
        super().handle_websocket_upgrade()
