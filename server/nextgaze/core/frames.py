"""Checks, decodes and scales frames to the sizes that the model takes."""

from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from math import ceil, log2, radians, tan

import cv2
import numpy as np
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from nextgaze.core.errors import ProtocolError, quoted
from nextgaze.core.manifest import FrameInput
from nextgaze.core.protocol import Buffer, FrameConfig, MessageLimits

Source = tuple[Buffer, int, int]
"""A frame as it was sent, with its width and height."""
Image = cv2.typing.MatLike
Picture = tuple[bytes, Image, tuple[float, float]]
"""The whole view at the model's size, the image that patches are cut from, and the tangents of half
the horizontal and vertical fields of view."""

_FILES: dict[bytes, type[ImageFile]] = {b"\xff\xd8\xff": JpegImageFile, b"\x89PN": PngImageFile}
_DAMAGED = OSError, SyntaxError, ValueError, EOFError
# Channels, then OpenCV's conversions to grey and to RGB.
_LAYOUTS = {
    "encoded": (3, None, None),
    "rgb8": (3, cv2.COLOR_RGB2GRAY, None),
    "rgba8": (4, cv2.COLOR_RGBA2GRAY, cv2.COLOR_RGBA2RGB),
    "bgr8": (3, cv2.COLOR_BGR2GRAY, cv2.COLOR_BGR2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2GRAY, cv2.COLOR_BGRA2RGB),
    "gray8": (1, None, cv2.COLOR_GRAY2RGB),
}
_UNUSED = FrameInput(width=1, height=1, channels=1, window=1, features=1)

# OpenCV's own threads cost more than they save on pictures this small, and take other cores.
cv2.setNumThreads(0)


class PictureReader:
    __slots__ = (
        "_conversion", "_flips", "_format", "_halvings", "_is_encoded", "_max_pixels", "_mode",
        "_raw_bytes", "_raw_shape", "_size", "_tan_x", "_view_size",
    )  # fmt: skip

    def __init__(self, sent: FrameConfig, wanted: FrameInput | None, limits: MessageLimits) -> None:
        """Refuses a raw format whose frames could never be sent within the limits."""
        wanted = wanted or _UNUSED
        self._format, self._flips = sent.format, sent.flip_y
        self._view_size = self._size = wanted.width, wanted.height
        if wanted.patch:
            self._size = wanted.patch.frame_width, wanted.patch.frame_height
        across, down = log2(self._size[0] / wanted.width), log2(self._size[1] / wanted.height)
        self._halvings = range(min(int(across), round(down)))
        self._max_pixels = limits.frame_pixels
        self._is_encoded = sent.format == "encoded"
        channels, to_grey, to_rgb = _LAYOUTS[sent.format]
        self._conversion, self._mode = (to_grey, "L") if wanted.channels == 1 else (to_rgb, "RGB")
        self._raw_shape = sent.height, sent.width, channels
        self._raw_bytes = sent.height * sent.width * channels
        self._tan_x = tan(radians(sent.fov_deg / 2))
        if not self._is_encoded:
            self._check_size(sent.width, sent.height)
            if self._raw_bytes + len(b'....{"gaze":null}') > limits.message_bytes:
                raise ProtocolError(
                    "too_large",
                    f"frame: {sent.width}×{sent.height} {sent.format} takes {self._raw_bytes} "
                    f"bytes, and a whole message may have {limits.message_bytes}; scale it down",
                )

    def check(self, data: Buffer) -> Source:
        """Finds the size without decoding: a tiny PNG can unpack to gigabytes."""
        if self._is_encoded:
            width, height = _open(data).size
            self._check_size(width, height)
            return data, width, height
        height, width, _ = self._raw_shape
        if len(data) != self._raw_bytes:
            raise ProtocolError(
                "invalid_frame",
                f"frame: got {len(data)} bytes, expected {self._raw_bytes} for "
                f"{width}×{height} {self._format}; a new size needs a new config",
            )
        return data, width, height

    def read(self, source: Source) -> Picture:
        data, width, height = source
        image: Image
        image = self._decode(data) if self._is_encoded else np.ndarray(self._raw_shape, "u1", data)
        if self._conversion is not None:
            image = cv2.cvtColor(image, self._conversion)
        if self._flips:
            image = cv2.flip(image, 0)
        image = _scale(image, self._size)
        if image.base is not None:
            image = image.copy()  # the history must not keep the whole message alive
        view = image
        for _ in self._halvings:  # given as a factor, even an odd height takes OpenCV's fast way
            view = cv2.resize(view, None, None, 0.5, 0.5)
        view = _scale(view, self._view_size)
        return view.tobytes(), image, (self._tan_x, self._tan_x * height / width)

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            raise ProtocolError(
                "too_large",
                f"frame: got {width}×{height}, expected at most {self._max_pixels} pixels",
            )

    def _decode(self, data: Buffer) -> Image:
        """Pillow decodes, since OpenCV's decoders print their complaints on stderr."""
        file = _open(data)
        try:
            # A JPEG decodes several times faster in grey, and at a fraction of its size.
            file.draft(self._mode, (4 * self._view_size[0], 4 * self._view_size[1]))
            file.info.pop("transparency", None)
            image = file.point(lambda level: level / 256) if file.mode == "I;16" else file
            if image.mode == self._mode:
                return np.asarray(image)
            # OpenCV makes the grey, so that a picture gives exactly what its raw pixels would.
            rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
            return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if self._mode == "L" else rgb
        except _DAMAGED:
            raise ProtocolError(
                "invalid_frame", "frame: the picture is damaged or cut short"
            ) from None


def cut_patches(images: Sequence[Image], x: float, y: float, size: tuple[int, int]) -> bytes:
    """The same part of each image, centred as near as fits on (x, y), which run from -1 to 1."""
    (width, height), shape = size, images[0].shape
    top, left = _first(1.0 - y, height, shape[0]), _first(1.0 + x, width, shape[1])
    part, patches = (slice(top, top + height), slice(left, left + width)), b""
    for image in images:
        patches += image[part].tobytes()
    return patches


def _first(halves: float, size: int, whole: int) -> int:
    """Where so many pixels begin, to lie around a place that is given in halves of the whole."""
    return min(max(round(0.5 * (halves * whole - size)), 0), whole - size)


def _scale(image: Image, size: tuple[int, int]) -> Image:
    for step in _steps(image.shape, size):
        image = cv2.resize(image, step)
    return image


@lru_cache(256)
def _steps(shape: tuple[int, ...], size: tuple[int, int]) -> list[tuple[int, int]]:
    """The sizes by which a picture is averaged down.

    OpenCV's area filter is slow. So this interpolates to 1, 2, 4 or 8 times the size and halves
    from there, where interpolating is averaging.
    """
    (rows, columns, *_), (width, height) = shape, size
    halvings = min(max(ceil(log2(columns / width)) - 1, 0), 3)
    steps = [(width << times, height << times) for times in range(halvings, -1, -1)]
    return [step for step in steps if step != (columns, rows)]


def _open(data: Buffer) -> ImageFile:
    """Reads a picture's header, and no more."""
    if not (kind := _FILES.get(bytes(data[:3]))):
        raise ProtocolError(
            "invalid_frame",
            f"frame: got data that starts {quoted(bytes(data[:8]))}, expected a JPEG or PNG; "
            "for raw pixels, set frame.format in the config",
        )
    try:
        return kind(BytesIO(data))
    except _DAMAGED:
        raise ProtocolError("invalid_frame", "frame: the picture's header is damaged") from None
