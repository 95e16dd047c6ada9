"""The FastAPI application. It is whole: any ASGI server can run it, the WebSocket included."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from nextgaze.core.errors import HTTP_STATUS, ProtocolError, quoted
from nextgaze.core.protocol import MAX_CONFIG_BYTES, Description, Prediction, parse_config
from nextgaze.serving import openapi
from nextgaze.serving.dashboard.routes import dashboard_routes
from nextgaze.serving.service import Service
from nextgaze.serving.transport.asgi import serve_stream
from nextgaze.serving.transport.http import SAMPLES_PATH, Requests, post_samples, read_body


class ModelDescription(TypedDict):
    name: str
    version: str
    device: str
    parameters: int
    max_horizon_ms: float
    needs_frames: bool


class Health(TypedDict):
    status: str


def create_app(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
        async with service.running():
            yield {"service": service}

    api = FastAPIOffline(
        title="nextgaze",
        version=version("nextgaze"),
        description=openapi.INTRODUCTION,
        lifespan=lifespan,
        static_url="/docs",
        redoc_url=None,
        redirect_slashes=False,
        # Traces would carry session ids to whatever exporter the environment names.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    api.include_router(_session_routes(service))
    api.include_router(_status_routes(service))
    api.include_router(dashboard_routes(service))

    @cache
    def describe_api() -> dict[str, Any]:
        description = FastAPI.openapi(api)
        openapi.complete(description)
        return description

    api.openapi = describe_api  # type: ignore[method-assign]

    @api.exception_handler(ProtocolError)
    async def refuse(_: Request, refusal: ProtocolError) -> Response:
        return _error_response(service, refusal)

    @api.exception_handler(ClientDisconnect)
    async def ignore(*_: object) -> Response:
        return Response(status_code=400)

    app = _guarded(api, service)
    if origins := service.access.origins:
        app = CORSMiddleware(
            app, list(origins), ["GET", "PUT", "POST", "DELETE"], ["Authorization"]
        )
    return app


def _session_routes(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.put(openapi.SESSION_PATH, status_code=201, responses={200: {"model": Description}})
    async def open_session(id: str, request: Request, response: Response) -> Description:
        """Opens a session, or starts an open one afresh. The config may be empty."""
        if not re.fullmatch(openapi.ID_PATTERN, id):
            raise ProtocolError(
                "invalid_config", f"id: got {quoted(id)}, expected 1 to 64 of A-Z a-z 0-9 _ -"
            )
        async with read_body(service, request, MAX_CONFIG_BYTES) as body:
            config = parse_config(body)
        if config.api_key is not None:
            raise ProtocolError(
                "invalid_config", "api_key: is for WebSockets; send Authorization: Bearer KEY"
            )
        if id in service.sessions["http"]:
            response.status_code = 200
        return service.describe(service.open(id, "http", config, Requests()))

    @routes.post(SAMPLES_PATH, operation_id="predict", response_model=Prediction)
    async def predict(id: str, request: Request) -> Response:
        """Takes a sample, or an array of them. The binary body is the JSON's length in four
        little-endian bytes, the JSON, then the last sample's frame."""
        return await post_samples(service, id, request)

    @routes.delete(openapi.SESSION_PATH, status_code=204)
    async def close_session(id: str) -> None:
        service.close(service.find(id))

    @routes.websocket("/v1/stream")
    async def stream(socket: WebSocket) -> None:
        await serve_stream(service, socket)

    return routes


def _status_routes(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.get("/v1/model")
    async def describe_model() -> ModelDescription:
        manifest = service.model.manifest
        return {
            "name": manifest.name,
            "version": manifest.version,
            "device": service.model.device,
            "parameters": manifest.parameters,
            "max_horizon_ms": manifest.max_horizon_ms,
            "needs_frames": manifest.needs_frames,
        }

    @routes.get("/healthz")
    async def health() -> Health:
        return {"status": "alive"}

    @routes.get("/readyz", responses={503: {"model": Health}})
    async def readiness(response: Response) -> Health:
        """503 once shutdown begins, while the model keeps failing, and during an overload."""
        if service.status != "ready":
            response.status_code = 503
        return {"status": service.status}

    @routes.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


def _error_response(service: Service, refusal: ProtocolError) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.code == "unauthorized" else None
    status = HTTP_STATUS[refusal.code]
    return Response(service.metrics.refuse(refusal), status, challenge, "application/json")


def _guarded(app: ASGIApp, service: Service) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http":
                service.access.check_request(scope["path"], dict(scope["headers"]))
        except ProtocolError as refusal:
            await _error_response(service, refusal)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guard
