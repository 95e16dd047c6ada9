"""Directions and rotations as plain tuples, x right, y up, z forward.

This is the hot path: for three or four numbers, NumPy's call overhead is many times the arithmetic.
Constants on it are floats, since the interpreter has a slow path for an int beside a float.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import atan2, copysign, cos, hypot, inf, pi, sin, tan
from typing import Any

Angles = tuple[float, float]
"""θ and φ in degrees, or their change."""
Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

FORWARD: Vector = (0.0, 0.0, 1.0)
IDENTITY: Quaternion = (0.0, 0.0, 0.0, 1.0)
RADIANS, DEGREES = pi / 180, 180 / pi  # in a degree, and in a radian
SAME_DEG = 2e-4
"""Above the rounding of a vector in float32, and below any tracker's resolution."""

# Some trackers report a closed eye as a jump to a corner. The margin puts exactly 70° outside.
MIN_FORWARD = cos(70 * RADIANS) + 1e-12
_SURELY_OPEN_DEG = 69.9  # no direction is further off axis than the length of its (θ, φ)


@dataclass(frozen=True, slots=True)
class Axes:
    """Converts an engine's vectors and quaternions to our axes, and our vectors back."""

    vector: Callable[[float, float, float], Vector]
    quaternion: Callable[[float, float, float, float], Quaternion]
    back: Callable[[float, float, float], Vector]


AXES = {
    "unity": Axes(
        lambda x, y, z: (x, y, z), lambda x, y, z, w: (x, y, z, w), lambda x, y, z: (x, y, z)
    ),
    # A mirror reverses the sense of rotation, so the other two components change sign.
    "openxr": Axes(
        lambda x, y, z: (x, y, -z), lambda x, y, z, w: (-x, -y, z, w), lambda x, y, z: (x, y, -z)
    ),
    "unreal": Axes(
        lambda x, y, z: (y, z, x), lambda x, y, z, w: (y, z, x, w), lambda x, y, z: (z, x, y)
    ),
}


def direction(theta: float, phi: float) -> Vector:
    """The unit vector with θ = atan2(x, z) and φ = atan2(y, z), in degrees."""
    x, y, z = tan(theta * RADIANS), tan(phi * RADIANS), 1.0
    if not (-90.0 <= theta <= 90.0 and -90.0 <= phi <= 90.0):  # world gaze may point backwards
        x, y = copysign(x, sin(theta * RADIANS)), copysign(y, sin(phi * RADIANS))
        z = copysign(1.0, min(cos(theta * RADIANS), cos(phi * RADIANS)))
    length = hypot(x, y, z)
    return x / length, y / length, z / length


def rotate(q: Quaternion, v: Vector) -> Vector:
    qx, qy, qz, qw = q
    x, y, z = v
    tx, ty, tz = 2.0 * (qy * z - qz * y), 2.0 * (qz * x - qx * z), 2.0 * (qx * y - qy * x)
    return (
        x + qw * tx + qy * tz - qz * ty,
        y + qw * ty + qz * tx - qx * tz,
        z + qw * tz + qx * ty - qy * tx,
    )


def inverse(q: Quaternion) -> Quaternion:
    return -q[0], -q[1], -q[2], q[3]


def turn_deg(before: Quaternion, after: Quaternion) -> Vector:
    """The rotation from one pose to the next, about the head's own axes, whatever their signs.

    Its length is 2·sin(angle / 2), which is within 0.2% of the angle up to 10°.
    """
    ax, ay, az, aw = before
    bx, by, bz, bw = after
    scale = copysign(2.0 * DEGREES, aw * bw + ax * bx + ay * by + az * bz)
    return (
        scale * (aw * bx - ax * bw - ay * bz + az * by),
        scale * (aw * by - ay * bw - az * bx + ax * bz),
        scale * (aw * bz - az * bw - ax * by + ay * bx),
    )


def drift(turn: Vector, gaze: Angles) -> Angles:
    """The change in θ and φ of a point that stays put in the world while the head turns."""
    (x, y, z), (theta, phi) = turn, gaze
    right, up = tan(theta * RADIANS), tan(phi * RADIANS)
    theta_drift = up * (z + x * right) / (1.0 + right * right) - y
    return theta_drift, x - right * (z + y * up) / (1.0 + up * up)


def _length(components: Sequence[Any]) -> float:
    """The length of what a tracker sent, which is below infinity only if all of it is finite."""
    try:
        return hypot(*components)
    except TypeError:  # null or "NaN"
        return inf


def read_rotation(components: Sequence[Any] | None, axes: Axes) -> Quaternion | None:
    """A unit quaternion in our axes, or None if the tracker had none."""
    if components is None or not 0.0 < (length := _length(components)) < inf:
        return None
    x, y, z, w = components
    return axes.quaternion(x / length, y / length, z / length, w / length)


def read_direction(components: Sequence[Any] | None, axes: Axes) -> Vector | None:
    """Angles, a vector or a quaternion as a unit vector in our axes, or None for no gaze."""
    if components is None:
        return None
    if len(components) == 4:
        rotation = read_rotation(components, axes)
        return rotation and rotate(rotation, FORWARD)
    length = _length(components)
    if len(components) == 2:
        return direction(*components) if length < inf else None
    if not 0.0 < length < inf:
        return None
    x, y, z = components
    return axes.vector(x / length, y / length, z / length)


def gaze_angles(v: Vector) -> Angles | None:
    """(θ, φ) of a unit vector in the head's frame, or None if no eye can point there."""
    x, y, z = v
    if z < MIN_FORWARD:
        return None
    return atan2(x, z) * DEGREES, atan2(y, z) * DEGREES


def read_gaze(
    sent: Sequence[Any] | None, pose: Quaternion | None, axes: Axes, in_world: bool
) -> Angles | None:
    """A sample's (θ, φ) in the head's frame, or None for no gaze. World gaze needs a pose."""
    if not in_world and sent is not None and len(sent) == 2 and _length(sent) < _SURELY_OPEN_DEG:
        return float(sent[0]), float(sent[1])
    gaze = read_direction(sent, axes)
    if gaze and in_world:
        gaze = pose and rotate(inverse(pose), gaze)
    return gaze and gaze_angles(gaze)
