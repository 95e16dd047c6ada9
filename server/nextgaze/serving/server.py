"""Starts the service under uvicorn, and stops it. Nothing logs a request, a key or a gaze point."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
import sys
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from types import FrameType
from typing import Any

import orjson
import uvicorn

from nextgaze.core.errors import NextgazeError
from nextgaze.inference.device import load_model
from nextgaze.serving.access import is_loopback
from nextgaze.serving.app import create_app
from nextgaze.serving.recorder import recording
from nextgaze.serving.service import Service
from nextgaze.serving.settings import Settings
from nextgaze.serving.transport.http import HttpConnection
from nextgaze.serving.transport.websocket import WebSocketProtocol

log = logging.getLogger("nextgaze")


def serve(settings: Settings) -> None:
    """Returns once SIGTERM or Ctrl+C has stopped the server."""
    with _bind(settings.host, settings.port) as listener:
        model = load_model(settings.model, settings.device)
        if not settings.api_key and not is_loopback(settings.host):
            settings = replace(settings, api_key=secrets.token_urlsafe(24))
            # Printed, since logs get shipped and kept.
            print(f"No API key was given, so clients need this one: {settings.api_key}", flush=True)
        service = Service(model, settings)
        _allow_open_files(settings.max_connections + 256)
        # uvicorn raises its signal again once it has stopped, which would make a clean stop fail.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: None)
        # A worker thread that is running Python hands over to the event loop this soon.
        sys.setswitchinterval(0.0005)
        with recording(service, settings.record) if settings.record else nullcontext():
            _Server(service).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        config = uvicorn.Config(
            create_app(service),
            loop=f"{__name__}:EventLoop" if sys.platform == "win32" else "auto",
            http=HttpConnection,
            ws=WebSocketProtocol,  # type: ignore[arg-type]
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a balancer's, which should be the one to close
            timeout_lame_duck=service.settings.drain_s,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # A full collection over every imported module would stall all sessions for tens of ms.
        gc.collect()
        gc.freeze()
        # Once it has freed a block this large, glibc reuses memory for large frames instead of
        # faulting in new pages for each.
        bytes(16 * 2**20)
        assert sockets
        host, port = sockets[0].getsockname()[:2]
        model = self._service.model
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("Serving %s on %s at %s", model.manifest.name, model.device, url)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_stopping = True
        super().handle_exit(sig, frame)


def _bind(host: str, port: int) -> socket.socket:
    """Takes the port at once. uvicorn listens on it only when the model is warm."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if sys.platform != "win32":  # where this would let two servers share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as cause:
        listener.close()
        raise NextgazeError(
            f"can't listen on {host}:{port}: {cause.strerror}; choose another --port or --host"
        ) from None
    return listener


def _allow_open_files(count: int) -> None:
    """The usual soft limit of 1,024 would be reached before ours, and lock out health checks."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:  # no limit is -1
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )


# asyncio's own loop closes the listening socket when a client resets during accept (CPython issue
# 93821). Its selector loop doesn't, but holds at most 512 sockets.
if sys.platform == "win32":
    _RETRY_S = 0.001  # an error that lasts, such as a lack of sockets, must not spin the loop

    class _Proactor(asyncio.IocpProactor):
        def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
            return asyncio.ensure_future(self._accept(listener))

        async def _accept(self, listener: socket.socket) -> Any:
            while True:
                try:
                    connection, address = await super().accept(listener)
                    # asyncio leaves Nagle's algorithm on here, which holds a reply for 40 ms.
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection, address
                except OSError:
                    if listener.fileno() == -1:
                        raise
                    await asyncio.sleep(_RETRY_S)

    class EventLoop(asyncio.ProactorEventLoop):
        def __init__(self) -> None:
            super().__init__(_Proactor())

        def default_exception_handler(self, context: dict[str, Any]) -> None:
            # asyncio also awaits each accept in a task of its own, which would log the reset.
            if "accept_coro" not in repr(context.get("future")):
                super().default_exception_handler(context)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": super().format(record),
        }
        return orjson.dumps(line).decode()


def configure_logs(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else logging.Formatter("%(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("nextgaze").setLevel(logging.INFO)
    # These warn of each malformed request, which would let any client fill the log.
    for name in ("uvicorn.error", "python_multipart"):
        logging.getLogger(name).setLevel(logging.ERROR)
