"""A session's ring of frames. Each is run through `frame.onnx` once, and the result is kept."""

from collections import deque
from struct import Struct

from nextgaze.core.manifest import FrameInput
from nextgaze.core.pictures import Picture

CAMERA_COLUMNS = ["gap_ms", "tan_x", "tan_y"]
"""The gap since the frame before (0 if there is none), and the tangents of half the view."""

Frames = tuple[bytes, ...]
Window = tuple[Frames, bytes]
"""One run of `frame.onnx`: consecutive frames, oldest first, and the newest one's camera row."""

_CAMERA = Struct(f"{len(CAMERA_COLUMNS)}f")
_SAME_TIME_MS = 1e-3
_LONGEST_GAP_MS = 1000.0
_OLDEST_MS = 247.3  # no multiple of a display's period, where rounding in `t` would decide


class FrameRing:
    def __init__(self, wanted: FrameInput | None) -> None:
        self._window = wanted.window if wanted else 0
        self.features = bytes(4 * wanted.kept * wanted.features if wanted else 0)
        self.unread: deque[Window] = deque(maxlen=wanted.kept if wanted else 0)
        self.count = 0
        self.prepared: tuple[Frames, bytes] | None = None  # see inference.lookahead
        self._read_count = 0
        self.frames: Frames = ()  # the newest window
        self._camera = b""
        self._ms = 0.0

    def add(self, picture: Picture, ms: float) -> None:
        """Enters a frame, unless it is no newer than the last."""
        gap_ms = ms - self._ms if self.count else 0.0
        if not self._window or (self.count and gap_ms < _SAME_TIME_MS):
            return
        pixels, tan_x, tan_y = picture
        self._ms = ms
        self._push(pixels, _CAMERA.pack(min(gap_ms, _LONGEST_GAP_MS), tan_x, tan_y))

    def repeat(self) -> None:
        """Enters the last frame again, for a model that needs one with every sample."""
        if self.count:
            self._push(self.frames[-1], self._camera)

    def age_ms(self, ms: float) -> float | None:
        """The newest frame's, if it is recent enough to tell of the head's turn."""
        return ms - self._ms if self.count and ms - self._ms < _OLDEST_MS else None

    def store(self, features: bytes, count: int) -> None:
        """Keeps the results for the first `count` frames. More may have come during the run."""
        if count > self._read_count:
            self.features, self._read_count = features, count
            while len(self.unread) > self.count - count:
                self.unread.popleft()

    def _push(self, pixels: bytes, camera: bytes) -> None:
        self.frames = (*self.frames[1:], pixels) if self.count else (pixels,) * self._window
        self._camera = camera
        self.unread.append((self.frames, camera))
        self.count += 1
