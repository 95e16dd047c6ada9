"""Checks, decodes and scales one frame to the size that the model takes."""

from io import BytesIO
from math import ceil, log2, radians, tan

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from nextgaze.core.config import FrameConfig
from nextgaze.core.envelope import Buffer
from nextgaze.core.errors import ProtocolError, quoted
from nextgaze.core.manifest import FrameInput

Source = tuple[Buffer, int, int]
"""A frame as it was sent, with its width and height."""
Picture = tuple[bytes, float, float]
"""The model's pixels, and the tangents of half the horizontal and vertical fields of view."""

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PN"
# Channels, then OpenCV's conversions to grey and to RGB.
_LAYOUTS = {
    "encoded": (3, cv2.COLOR_BGR2GRAY, cv2.COLOR_BGR2RGB),
    "rgb8": (3, cv2.COLOR_RGB2GRAY, None),
    "rgba8": (4, cv2.COLOR_RGBA2GRAY, cv2.COLOR_RGBA2RGB),
    "bgr8": (3, cv2.COLOR_BGR2GRAY, cv2.COLOR_BGR2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2GRAY, cv2.COLOR_BGRA2RGB),
    "gray8": (1, None, cv2.COLOR_GRAY2RGB),
}
_REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_UNUSED = FrameInput(width=1, height=1, channels=1, window=1, kept=1, features=1)

# OpenCV's own threads cost more than they save on pictures this small, and take other cores.
cv2.setNumThreads(0)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class PictureReader:
    def __init__(self, sent: FrameConfig, wanted: FrameInput | None, most_pixels: int) -> None:
        wanted = wanted or _UNUSED
        self._sent = sent
        self._size = wanted.width, wanted.height
        self._most_pixels = most_pixels
        self._encoded = sent.format == "encoded"
        channels, to_grey, to_rgb = _LAYOUTS[sent.format]
        self._conversion = to_grey if wanted.channels == 1 else to_rgb
        self._raw_shape = sent.height, sent.width, channels
        self._raw_bytes = sent.height * sent.width * channels
        self._tan_x = tan(radians(sent.fov_deg / 2))
        if not self._encoded:
            self._check_size(sent.width, sent.height)

    def check(self, data: Buffer) -> Source:
        """Finds the size without decoding: a tiny PNG can unpack to gigabytes."""
        if self._encoded:
            width, height = _header_size(data)
            self._check_size(width, height)
            return data, width, height
        height, width, _ = self._raw_shape
        if len(data) != self._raw_bytes:
            raise ProtocolError(
                "invalid_frame",
                f"frame: got {len(data)} bytes, expected {self._raw_bytes} for "
                f"{width}×{height} {self._sent.format}; a new size needs a new config",
            )
        return data, width, height

    def read(self, source: Source) -> Picture:
        data, width, height = source
        image: cv2.typing.MatLike
        if self._encoded:
            image = self._decode(data, width, height)
        else:
            image = np.ndarray(self._raw_shape, np.uint8, data)
        if self._conversion is not None:
            image = cv2.cvtColor(image, self._conversion)
        if self._sent.flip_y:
            image = cv2.flip(image, 0)
        return scale(image, *self._size).tobytes(), self._tan_x, self._tan_x * height / width

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._most_pixels:
            raise ProtocolError(
                "too_large",
                f"frame: got {width}×{height}, expected at most {self._most_pixels} pixels",
            )

    def _decode(self, data: Buffer, width: int, height: int) -> cv2.typing.MatLike:
        flags = cv2.IMREAD_COLOR
        # A JPEG decodes several times faster at a fraction of its size.
        spare = min(width // self._size[0], height // self._size[1]) // 4
        if spare >= 2 and data[:3] == _JPEG:
            flags = next(flag for factor, flag in _REDUCED.items() if factor <= spare)
        try:
            image = cv2.imdecode(
                np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
            )
        except cv2.error:
            image = None
        if image is None:
            raise ProtocolError("invalid_frame", "frame: the picture is damaged or cut short")
        return image


def scale(image: cv2.typing.MatLike, width: int, height: int) -> cv2.typing.MatLike:
    """Averages a picture down to a size.

    OpenCV's area filter is fast only when it halves, so this interpolates to 1, 2, 4 or 8 times the
    size and halves from there.
    """
    rows, columns = image.shape[:2]
    if columns == width and rows == height:
        return image
    halvings = min(max(ceil(log2(columns / width)) - 1, 0), 3)
    image = cv2.resize(image, (width << halvings, height << halvings))
    while halvings:
        halvings -= 1
        size = width << halvings, height << halvings
        image = cv2.resize(image, size, None, 0, 0, cv2.INTER_AREA)
    return image


def _header_size(data: Buffer) -> tuple[int, int]:
    magic = bytes(data[:3])
    if magic not in (_JPEG, _PNG):
        raise ProtocolError(
            "invalid_frame",
            f"frame: got data that starts {quoted(bytes(data[:8]))}, expected a JPEG or PNG; "
            "for raw pixels, set frame.format in the config",
        )
    try:
        return (JpegImageFile if magic == _JPEG else PngImageFile)(BytesIO(data)).size
    except (OSError, SyntaxError, ValueError):
        raise ProtocolError("invalid_frame", "frame: the picture's header is damaged") from None
