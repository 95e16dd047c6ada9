"""Samples over HTTP. This is plain ASGI, since a framework's routing costs more than the model."""

import asyncio
from functools import partial
from time import perf_counter

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from nextgaze.core.envelope import unpack
from nextgaze.core.errors import ProtocolError
from nextgaze.core.message import Message
from nextgaze.core.session import Job
from nextgaze.serving.multipart import split_form
from nextgaze.serving.service import Service
from nextgaze.serving.sessions import BYTES_AT_ONCE, LiveSession

SAMPLES_PATH = "/v1/sessions/{id}/samples"


async def read_body(scope: Scope, receive: Receive, most_bytes: int) -> bytes:
    size = int(dict(scope["headers"]).get(b"content-length", 0))
    chunks, received = [], 0
    while max(size, received) <= most_bytes:
        event = await receive()
        if event["type"] != "http.request":
            raise ClientDisconnect
        chunks.append(event["body"])
        received += len(event["body"])
        if not event["more_body"] and received <= most_bytes:
            return b"".join(chunks)
    raise ProtocolError("too_large", f"the body is over the limit of {most_bytes} bytes")


class SamplesEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        body = await read_body(scope, receive, service.settings.limits.message_bytes)
        arrived_s = perf_counter()
        session = service.sessions.find(scope["path_params"]["id"])
        parse = partial(_parse, session, dict(scope["headers"]).get(b"content-type", b""), body)
        if len(body) > BYTES_AT_ONCE:
            message = await session.take_slowly(parse, arrived_s, arrived_s)
        elif session.is_heavy(message := parse()):
            await session.take_slowly(message, arrived_s, arrived_s)
        else:
            session.take(message, arrived_s, arrived_s)
        call = _Call(session.core.ask(message.samples[-1]))
        service.scheduler.wake(call)
        started_s, finished_s = await call.ran
        prediction = session.reply(call.job, arrived_s, started_s, finished_s)
        reply = orjson.dumps(prediction)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})
        session.settle(call.job, prediction)


class _Call:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.ran: asyncio.Future[tuple[float, float]] = asyncio.Future()

    def poll(self) -> Job:
        return self.job

    def deliver(self, job: Job, started_s: float, finished_s: float) -> None:
        if not self.ran.cancelled():
            self.ran.set_result((started_s, finished_s))


def _parse(session: LiveSession, content_type: bytes, body: bytes) -> Message:
    parse = session.core.reader.parse
    kind = content_type.lower()
    if kind.startswith(b"application/octet-stream"):
        return parse(*unpack(body))
    if kind.startswith(b"multipart/form-data"):
        return parse(*split_form(content_type.decode("latin-1"), body))
    return parse(body)
