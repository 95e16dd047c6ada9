"""Completes the OpenAPI description with the bodies that the endpoints parse themselves."""

import json
from typing import Any

import msgspec
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from nextgaze.core.errors import HTTP_STATUS
from nextgaze.core.manifest import WINDOW
from nextgaze.core.protocol import Config, Sample
from nextgaze.serving.transport.http import SAMPLES_PATH

ID_PATTERN = "[A-Za-z0-9_-]{1,64}"
SESSION_PATH = "/v1/sessions/{id}"
INTRODUCTION = (
    "Real-time gaze prediction for VR. To try it, execute the example of **Open Session**, and "
    "then that of **Predict**. The WebSocket at /v1/stream takes the same config as its first "
    "message, and then the same samples."
)
_SCHEMAS = "#/components/schemas/"
_ID = {
    "name": "id", "in": "path", "required": True, "example": "headset-1",
    "schema": {"type": "string", "pattern": f"^{ID_PATTERN}$"},
}  # fmt: skip
# A session predicts once it has a window of samples. This eye turns to the right at 20°/s.
_SAMPLES = [{"t": (100 + row) / 100, "gaze": [row / 5, -7]} for row in range(WINDOW)]


class Cause(TypedDict):
    code: str
    message: str


class Error(TypedDict):
    error: Cause
    seq: int | None


def complete(description: dict[str, Any]) -> None:
    _, shapes = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in (Config, Error)],
        ref_template=f"{_SCHEMAS}{{model}}",
    )
    _, samples = msgspec.json.schema_components([Sample], ref_template=f"{_SCHEMAS}{{name}}")
    components, paths = description["components"], description["paths"]
    components["schemas"] |= shapes["$defs"] | samples
    components["securitySchemes"] = {"apiKey": {"type": "http", "scheme": "bearer"}}
    config = _json("Config", example={"horizon_ms": 22})
    paths[SESSION_PATH]["put"]["requestBody"] = {"content": config}
    paths[SAMPLES_PATH]["post"]["requestBody"] = {"required": True, "content": _message_bodies()}
    for path, operations in paths.items():
        for operation in operations.values() if path.startswith("/v1/") else ():
            operation["security"] = [{}, {"apiKey": []}]
            operation["responses"] |= _errors()
            if "{id}" in path:
                operation["parameters"] = [_ID]


def _json(name: str, **fields: object) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + name}, **fields}}


def _errors() -> dict[str, Any]:
    return {
        str(status): {
            "description": ", ".join(code for code in HTTP_STATUS if HTTP_STATUS[code] == status),
            "content": _json("Error"),
        }
        for status in HTTP_STATUS.values()
    }


def _message_bodies() -> dict[str, Any]:
    sample, binary = {"$ref": _SCHEMAS + "Sample"}, {"type": "string", "format": "binary"}
    message = {"anyOf": [sample, {"type": "array", "items": sample, "minItems": 1}]}
    fields = {"sample": {"type": "string", "examples": [json.dumps(_SAMPLES)]}, "frame": binary}
    form = {"type": "object", "properties": fields, "required": ["sample"]}
    return {
        "application/json": {"schema": message, "example": _SAMPLES},
        "application/octet-stream": {"schema": binary},
        "multipart/form-data": {"schema": form},
    }
