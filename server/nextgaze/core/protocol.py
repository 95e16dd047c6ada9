"""The wire protocol: its limits, the config, samples and predictions, and how they are encoded."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot
from sys import float_info
from typing import Annotated, Any, Literal, NotRequired, Self

import orjson
import pybase64
from msgspec import UNSET, Meta, Struct, UnsetType
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import TypedDict

from nextgaze.core.errors import ProtocolError, quoted

Buffer = bytes | memoryview

MAX_CONFIG_BYTES = 65536
LENGTH = struct.Struct("<I")
"""A binary message is the JSON's length in this form, the JSON, then the last sample's frame."""
MIN_SEQ, MAX_SEQ = -(2**63), 2**64 - 1
"""What can be echoed. msgspec takes no bounds this wide, so the reader checks them."""

_DEFAULT_COVERAGE = 0.95

_Side = Annotated[float, Field(gt=-90, lt=90)]
_Coordinate = Annotated[float, Field(ge=-1000, le=1000)]
# Each description also completes the error message "got ..., expected ...".
# Integer times stay integers: a float can't hold nanoseconds since 1970.
_Time = Annotated[
    Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[float, Meta(ge=-2e19, le=2e19)]
    | None,
    Meta(description="a finite time, in the session's `time_unit`"),
]
_Components = list[float | Literal["NaN", "Infinity", "-Infinity"] | None]


@dataclass(frozen=True, slots=True)
class MessageLimits:
    message_bytes: int = 16 * 2**20
    frame_pixels: int = 16_000_000
    samples: int = 1000


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class FrameConfig(_Strict):
    """How the session's frames are laid out."""

    format: Literal["encoded", "rgb8", "rgba8", "bgr8", "bgra8", "gray8"] = Field(
        default="encoded", description="`encoded` is JPEG or PNG; the others are raw pixels"
    )
    width: int = Field(default=128, ge=1, le=65535, description="Width of raw frames")
    height: int = Field(default=71, ge=1, le=65535, description="Height of raw frames")
    flip_y: bool = Field(default=False, description="Rows arrive bottom-up")
    fov_deg: float = Field(default=104.0, ge=1, lt=180, description="Horizontal field of view")


class View(_Strict):
    """One eye's frustum, in degrees, signed as in `XrFovf`."""

    left: _Side
    right: _Side
    up: _Side
    down: _Side
    rotation: list[_Coordinate] = Field(
        default=[0.0, 0.0, 0.0, 1.0],
        min_length=4,
        max_length=4,
        description="View-to-head quaternion",
    )
    position: list[_Coordinate] = Field(
        default=[0.0, 0.0, 0.0],
        min_length=3,
        max_length=3,
        description="In the head's frame, metres",
    )

    @model_validator(mode="after")
    def _spans_something(self) -> Self:
        if self.right - self.left < 0.01 or self.up - self.down < 0.01:
            raise ValueError("left should be less than right, and down less than up")
        if not hypot(*self.rotation):
            raise ValueError("rotation should not be all zeros")
        return self


class Config(_Strict):
    """Every field is optional."""

    horizon_ms: float = Field(
        default=11.1, ge=0, description="How far past the newest `t` to predict"
    )
    tracker_delay_ms: float = Field(
        default=0.0, ge=0, le=1000, description="How much older the gaze is than its `t` says"
    )
    coverage: float | None = Field(
        default=None,
        ge=0.5,
        le=0.99,
        description="Share of true gaze points that the radius must hold; 0.95 by default",
    )
    visible_coverage: float | None = Field(
        default=None,
        ge=0.9,
        le=0.999,
        description="In place of `coverage`: the same share of the frames lit outside saccades",
    )
    max_radius_deg: float | None = Field(
        default=None, gt=0, le=90, description="A cap on `radius_deg`; by default there is none"
    )
    axes: Literal["unity", "openxr", "unreal"] = "unity"
    gaze_space: Literal["head", "world"] = "head"
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    frame: FrameConfig = FrameConfig()
    views: list[View] | None = Field(
        default=None, min_length=1, max_length=4, description="Adds `foveae` to replies"
    )
    focus_m: float = Field(
        default=1.0, gt=0, le=1e9, description="Where the eyes are taken to converge"
    )
    fovea_deg: float = Field(
        default=5.0, ge=0, lt=90, description="Radius that must be sharp around the true gaze point"
    )
    label: str = Field(
        default="", max_length=64, description="A name for this headset, shown on the dashboard"
    )
    api_key: str | None = Field(
        default=None,
        exclude=True,
        repr=False,
        description="WebSocket only, for browsers. Never echoed",
    )

    @property
    def target_coverage(self) -> float:
        """Whichever of `coverage` and `visible_coverage` is in force."""
        return self.visible_coverage or self.coverage or _DEFAULT_COVERAGE

    @model_validator(mode="after")
    def _has_one_coverage(self) -> Self:
        if self.visible_coverage is None:
            object.__setattr__(self, "coverage", self.target_coverage)
        elif self.coverage is not None:
            raise ValueError("got coverage and visible_coverage; expected one")
        return self


def parse_config(source: bytes | Mapping[str, Any]) -> Config:
    """A config from JSON, which may be empty, or from Python values."""
    try:
        if not isinstance(source, bytes):
            return Config.model_validate(source, strict=False)
        if len(source) > MAX_CONFIG_BYTES:
            raise ProtocolError(
                "too_large", f"the config has {len(source)} bytes; the limit is {MAX_CONFIG_BYTES}"
            )
        return Config.model_validate_json(source.strip() or b"{}")
    except ValidationError as invalid:
        raise ProtocolError("invalid_config", _explain(invalid)) from None


def _explain(invalid: ValidationError) -> str:
    error = invalid.errors()[0]
    path = error["loc"]
    field = ".".join(map(str, path))[:80] or "the config"
    if error["type"] == "extra_forbidden":
        parents: dict[object, type[BaseModel]] = {"frame": FrameConfig, "views": View}
        parent = parents.get(path[0], Config)
        return f"unknown field {quoted(field)}; expected one of {', '.join(parent.model_fields)}"
    expected = error["msg"].removeprefix("Value error, ")
    # Any of these inputs may hold the key.
    if not path or path[0] == "api_key" or error["type"] == "missing":
        return f"{field}: {expected}"
    return f"{field}: got {quoted(error['input'])}. {expected}"


class Sample(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One reading of the eye tracker."""

    gaze: Annotated[
        Annotated[_Components, Meta(min_length=2, max_length=4)] | None,
        Meta(description="[θ, φ] in degrees, [x, y, z], a quaternion [x, y, z, w] or null"),
    ]
    t: _Time = None
    head: Annotated[
        Annotated[_Components, Meta(min_length=4, max_length=4)] | UnsetType | None,
        Meta(description="a head-to-world quaternion [x, y, z, w] or null"),
    ] = UNSET
    head_t: _Time = None
    frame: Annotated[str | None, Meta(description="the rendered view, in base64")] = None
    frame_t: _Time = None
    horizon_ms: Annotated[
        Annotated[float, Meta(ge=0, le=float_info.max)] | None,
        Meta(description="a finite number of milliseconds, 0 or more"),
    ] = None
    target_t: _Time = None
    seq: Annotated[int | None, Meta(description="a 64-bit integer")] = None


class Fovea(TypedDict):
    """The region of one view to draw sharply, in normalised device coordinates."""

    x: float
    y: float
    radius_x: float
    radius_y: float


class Timing(TypedDict):
    queue_ms: float
    inference_ms: float
    server_ms: float


Status = Literal["ok", "warming_up", "gaze_lost"]


class Prediction(TypedDict):
    """Where the eye will be, in degrees in the head's frame."""

    seq: int | None
    t: int | float
    horizon_ms: float
    status: Status
    theta: float
    phi: float
    delta: list[float]
    direction: list[float]
    radius_deg: float
    skipped: int
    timing: Timing
    foveae: NotRequired[list[Fovea]]


class Description(TypedDict):
    """A session, with every default of its config filled in."""

    session: str
    model: str
    device: str
    config: dict[str, Any]


def pack(json: bytes, frame: Buffer = b"") -> bytes:
    return b"".join((LENGTH.pack(len(json)), json, frame))


def to_json(message: object) -> bytes:
    """Python samples as JSON. They may hold NumPy values, and frames as bytes. NaN becomes null."""
    try:
        return orjson.dumps(message, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise ProtocolError("invalid_sample", f"the message isn't JSON data: {error}") from None


def _plain(value: Any) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return pybase64.b64encode_as_string(value)
    return value.tolist()  # an array that isn't contiguous


def frame_bytes(frame: Any) -> Buffer:
    """The bytes of a frame given as bytes or as an array, copied only if it isn't contiguous."""
    if frame is None:
        return b""
    try:
        view = memoryview(frame)
    except TypeError:
        raise ProtocolError(
            "invalid_frame", f"frame: got a {type(frame).__name__}, expected bytes or an array"
        ) from None
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
