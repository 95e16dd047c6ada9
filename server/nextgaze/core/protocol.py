"""The shapes of samples and predictions on the wire."""

from sys import float_info
from typing import Annotated, Any, Literal, NotRequired

from msgspec import UNSET, Meta, Struct, UnsetType
from typing_extensions import TypedDict

LEAST_SEQ, MOST_SEQ = -(2**63), 2**64 - 1
"""What can be echoed. msgspec takes no bounds this wide, so the reader checks them."""

# Each description also completes the error message "got ..., expected ...".
# Integer times stay integers: a float can't hold nanoseconds since 1970.
_Time = Annotated[
    Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[float, Meta(ge=-2e19, le=2e19)]
    | None,
    Meta(description="a finite time, in the session's `time_unit`"),
]
_Components = list[float | Literal["NaN", "Infinity", "-Infinity"] | None]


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


def timing(arrived_s: float, started_s: float, finished_s: float, now_s: float) -> Timing:
    """From when a message arrived, when the model started and finished on it, and the present."""
    return {
        "queue_ms": (started_s - arrived_s) * 1e3,
        "inference_ms": (finished_s - started_s) * 1e3,
        "server_ms": (now_s - arrived_s) * 1e3,
    }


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
    foveae: NotRequired[list[Fovea]]
    timing: NotRequired[Timing]


class Description(TypedDict):
    """A session, with every default of its config filled in."""

    session: str
    model: str
    device: str
    config: dict[str, Any]
