"""What a headset would show: views of a panorama under a head pose, with things moving in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, pi, radians, tan
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from nextgaze.core.errors import NextgazeError
from nextgaze.core.geometry import rotate

Image = NDArray[np.uint8]
"""(height, width, 3), RGB. A panorama is equirectangular, with +z at its centre."""

_SUFFIXES = (".jpg", ".jpeg", ".png")
_SUBPIXEL_BITS = 4


def procedural_panorama(seed: int = 0, width: int = 1024) -> Image:
    """A synthetic panorama: smooth colour at several scales, as in photographs, and hard edges."""
    random = np.random.default_rng(seed)
    height = width // 2
    canvas = np.full((height, width, 3), 120, np.float32)
    for cells in (4, 8, 16, 32, 64, 128):
        noise = random.normal(0, 1, (cells // 2, cells, 1))
        noise = noise + random.normal(0, 0.5, (cells // 2, cells, 3))
        noise *= 45 * cells**-0.4
        # Sampling with a wrapped border leaves no seam behind the viewer.
        zoom = np.array([[width / cells, 0, 0], [0, height / (cells // 2 - 1), 0]])
        canvas += cv2.warpAffine(
            noise.astype(np.float32), zoom, (width, height), borderMode=cv2.BORDER_WRAP
        )
    for _ in range(60):
        across, down = (random.uniform(0.01, 0.06, 2) * width).astype(int)
        left, top = random.integers(width - across), random.integers(height - down)
        block = canvas[top : top + down, left : left + across]
        block += 0.7 * (random.uniform(0, 255, 3) - block)
    return canvas.clip(0, 255).astype(np.uint8)


def load_panoramas(folder: Path | None, procedural: int = 8) -> list[Image]:
    """The pictures in a folder, by name, or one file's. With neither, that many procedural."""
    if folder is None:
        return [procedural_panorama(seed) for seed in range(procedural)]
    found = [folder] if folder.is_file() else folder.glob("*")
    paths = sorted(path for path in found if path.suffix.lower() in _SUFFIXES)
    if not paths:
        raise NextgazeError(f"no panoramas in {folder}: expected equirectangular JPEG or PNG files")
    return [_read_panorama(path) for path in paths]


def _read_panorama(path: Path) -> Image:
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
    if image is None:
        raise NextgazeError(f"{path} can't be read as a picture: replace or remove it")
    return np.asarray(image, np.uint8)


@dataclass(frozen=True)
class Ball:
    """How a followed target looks. A `shading` of 0 is flat colour, and 1 goes down to black."""

    radius_deg: float
    colour: NDArray[np.int64]
    shading: float


class Scene:
    """A pinhole camera in a panorama. `objects` balls circle it, on paths drawn from `seed`."""

    def __init__(
        self,
        panorama: Image,
        width: int = 128,
        height: int = 71,
        fov_deg: float = 104.0,
        objects: int = 0,
        seed: int = 0,
    ) -> None:
        self._shape = height, width
        self._focal = width / 2 / tan(radians(fov_deg / 2))
        # Averaged down to the frame's own resolution, since sampling finer detail would shimmer.
        around = max(min(round(2 * pi * self._focal), panorama.shape[1]), 4)
        small = cv2.resize(panorama, (around, around // 2), interpolation=cv2.INTER_AREA)
        self._texture = cv2.copyMakeBorder(small, 0, 0, 1, 1, cv2.BORDER_WRAP)
        self._pixels_per_rad = around / (2 * pi), around // 2 / pi
        x, y = np.meshgrid(np.arange(width) - (width - 1) / 2, (height - 1) / 2 - np.arange(height))
        self.rays = np.stack([x, y, np.full_like(x, self._focal)]).reshape(3, -1).astype("f4")

        random = np.random.default_rng(seed)
        self._start_rad = random.uniform((-pi, -0.5), (pi, 0.5), (objects, 2))
        self._speed_rad_s = random.normal(0, (0.5, 0.15), (objects, 2))
        self._size_rad = random.uniform(0.04, 0.15, objects).tolist()
        self._colours = random.integers(256, size=(objects, 3)).tolist()

    def render(self, head: Sequence[float] | NDArray[np.floating], t: float = 0.0) -> Image:
        """The view under a unit head-to-world quaternion (x, y, z, w), at `t` seconds."""
        qx, qy, qz, qw = map(float, head)
        to_head = np.array(
            [rotate((qx, qy, qz, qw), axis) for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))], "f4"
        )
        x, y, z = (to_head.T @ self.rays).reshape(3, *self._shape)
        # OpenCV's arctangent is good to 0.01°, and several times faster than NumPy's.
        level, from_behind = cv2.cartToPolar(-z, -x)
        from_above = cv2.phase(y, level)
        across, down = self._pixels_per_rad
        frame = cv2.remap(
            self._texture,
            from_behind * across + 0.5,
            from_above * down - 0.5,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
        if self._colours:
            self._draw_objects(frame, to_head, t)
        return np.asarray(frame, np.uint8)

    def draw_target(self, frame: Image, theta: float, phi: float, ball: Ball) -> None:
        """Draws a shaded ball at a place in the view, with edges that move smoothly."""
        height, width = self._shape
        right, up = tan(radians(theta)), tan(radians(phi))
        column, row = (width - 1) / 2 + right * self._focal, (height - 1) / 2 - up * self._focal
        radius = radians(ball.radius_deg) * self._focal * hypot(1, right, up)
        top, left = max(int(row - radius), 0), max(int(column - radius), 0)
        area = frame[top : max(int(row + radius) + 2, 0), left : max(int(column + radius) + 2, 0)]
        down = np.arange(top - row, top - row + area.shape[0] - 0.5)[:, None]
        across = np.arange(left - column, left - column + area.shape[1] - 0.5)
        cover = (radius + 0.5 - np.hypot(down, across)).clip(0, 1)[..., None]
        pattern = np.sin(3 * across / radius + 1) * np.cos(2 * down / radius + 1)
        colour = ball.colour * (1 - ball.shading * (1 + pattern[..., None]) / 2)
        area[:] = area + cover * (colour - area) + 0.5

    def _draw_objects(
        self, frame: cv2.typing.MatLike, to_head: NDArray[np.float32], t: float
    ) -> None:
        yaw, pitch = (self._start_rad + self._speed_rad_s * t).T
        in_world = np.stack(
            [np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)]
        )
        height, width = self._shape
        scale = 1 << _SUBPIXEL_BITS
        balls = zip((to_head @ in_world).T.tolist(), self._size_rad, self._colours, strict=True)
        for (x, y, z), size_rad, colour in balls:
            if z > 0.1:
                zoom = self._focal / z
                column, row = (width - 1) / 2 + x * zoom, (height - 1) / 2 - y * zoom
                centre = round(column * scale), round(row * scale)
                radius = round(size_rad * zoom * scale)
                cv2.circle(frame, centre, radius, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
