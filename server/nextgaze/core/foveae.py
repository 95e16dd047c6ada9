"""Projects the predicted gaze, and the cone around it, into each eye's view."""

from math import asin, atan2, hypot, radians, sin, tan

from nextgaze.core.geometry import AXES, IDENTITY, Vector, inverse, read_rotation, rotate
from nextgaze.core.protocol import Config, Fovea

# A direction at 90° or more from a view's axis has no place on its plane.
_EDGE = radians(89)


class Foveae:
    def __init__(self, config: Config) -> None:
        axes = AXES[config.axes]
        self._frusta = [
            (
                axes.vector(*view.position),
                inverse(read_rotation(view.rotation, axes) or IDENTITY),
                _span(view.left, view.right),
                _span(view.down, view.up),
            )
            for view in config.views or ()
        ]
        self._focus_m = config.focus_m
        self._fovea_deg = config.fovea_deg

    def project(self, gaze: Vector, radius_deg: float) -> list[Fovea]:
        focus = self._focus_m
        cone = sin(radians(min(radius_deg + self._fovea_deg, 90)))
        foveae: list[Fovea] = []
        for (px, py, pz), to_view, across, upward in self._frusta:
            ray = gaze[0] * focus - px, gaze[1] * focus - py, gaze[2] * focus - pz
            x, y, z = rotate(to_view, ray)
            reach = cone * hypot(x, y, z)
            centre_x, radius_x = _extent(x, z, reach, *across)
            centre_y, radius_y = _extent(y, z, reach, *upward)
            foveae.append(
                {"x": centre_x, "y": centre_y, "radius_x": radius_x, "radius_y": radius_y}
            )
        return foveae


def _span(low_deg: float, high_deg: float) -> tuple[float, float]:
    """The middle and half the width of a view, on the plane one unit ahead."""
    low, high = tan(radians(low_deg)), tan(radians(high_deg))
    return (high + low) / 2, (high - low) / 2


def _extent(side: float, z: float, reach: float, middle: float, half: float) -> tuple[float, float]:
    """The centre and radius along one axis.

    Perspective stretches the cone's outer half more than its inner half. The radius is that of the
    outer half, so that the whole cone lies within it.
    """
    angle = max(min(atan2(side, z), _EDGE - 0.1), 0.1 - _EDGE)
    length = hypot(side, z)
    outer = abs(angle) + asin(reach / length if reach < length else 1.0)
    centre = tan(angle)
    return (centre - middle) / half, (tan(min(outer, _EDGE)) - abs(centre)) / half
