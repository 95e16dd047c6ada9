"""One continuous stretch of one person's gaze, in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isnan
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from nextgaze.core.geometry import AXES
from nextgaze.core.protocol import Config, MessageLimits, parse_config

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Frames = Sequence[bytes | None]

ARRAYS = ("t", "gaze", "head", "head_t", "frame_t", "horizon_ms", "answered")
"""The fields of a recording that hold a row for each sample, apart from the frames."""

DEFAULT_CONFIG = parse_config({})

_CHUNK = 4096
# On the wire, a time of exactly 0 means "unknown" anywhere but in a session's first `t`.
_NEARLY_ZERO_S = -1e-12


def last_true_rows(flags: Flags) -> NDArray[np.intp]:
    """For each row, the newest row so far whose flag is set, or 0. Indexing by it holds a value."""
    return np.maximum.accumulate(np.arange(len(flags)) * flags)


@dataclass(frozen=True)
class Recording:
    """Axes are Unity's, times are seconds and angles degrees. NaN marks what is missing."""

    name: str
    t: Floats
    """(n,): increasing times. One repeats only at a late sample, which a reader must ask for."""
    gaze: Floats
    """(n, 2): θ and φ in the head's frame."""
    head: Floats | None = None
    """(n, 4): head-to-world quaternions."""
    head_t: Floats | None = None
    frames: Frames | None = None
    """(n,): PNG or JPEG. Stored frames are read when indexed, fastest in order."""
    frame_t: Floats | None = None
    fov_deg: float = 104.0
    """The frames' horizontal field of view."""
    horizon_ms: Floats | None = None
    """(n,): the horizon that a sample asked for in place of the config's."""
    answered: Flags | None = None
    """(n,): whether the server replied after this sample. None if it wasn't recorded live."""
    sent_config: Config = DEFAULT_CONFIG
    """What a live session's client sent. It describes that client's samples, not these."""
    continued: bool = False
    """Long recordings come in pieces of one name. True if this piece continues the last."""

    def __len__(self) -> int:
        return len(self.t)

    def select(self, rows: slice | Flags) -> Self:
        """Returns a recording of these rows, without reading any frame."""
        changes: dict[str, Any] = {
            name: column[rows] for name in ARRAYS if (column := getattr(self, name)) is not None
        }
        if self.frames is not None:
            changes["frames"] = LazyFrames(self.frames.__getitem__, np.arange(len(self))[rows])
        return replace(self, **changes)

    @property
    def config(self) -> Config:
        """The config under which `samples` and `messages` mean what the recorded ones did."""
        config = self.sent_config.model_dump(exclude={"axes", "gaze_space", "time_unit"})
        config["frame"] = {"fov_deg": self.fov_deg}
        axes = AXES[self.sent_config.axes]
        for view in config["views"] or ():
            view["rotation"] = [*axes.quaternion(*view["rotation"])]
            view["position"] = [*axes.vector(*view["position"])]
        return parse_config(config)

    def samples(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Yields each row as a protocol sample, with its frame or empty bytes."""
        times = {"head_t": self.head_t, "frame_t": self.frame_t}
        for start in range(0, len(self), _CHUNK):
            part = slice(start, start + _CHUNK)
            samples: list[dict[str, Any]] = [
                {"t": t or _NEARLY_ZERO_S, "gaze": gaze}
                for t, gaze in zip(self.t[part].tolist(), self.gaze[part].tolist(), strict=True)
            ]
            if start == 0:
                samples[0]["t"] = float(self.t[0])
            if self.head is not None:
                for sample, head in zip(samples, self.head[part].tolist(), strict=True):
                    sample["head"] = head
            for name, column in times.items():
                if column is not None:
                    for sample, value in zip(samples, column[part].tolist(), strict=True):
                        if not isnan(value):
                            sample[name] = value or _NEARLY_ZERO_S
            for index, sample in enumerate(samples, start):
                yield sample, (self.frames[index] or b"") if self.frames is not None else b""

    def messages(self) -> Iterator[tuple[list[dict[str, Any]], bytes]]:
        """Yields the messages that reproduce the served replies, each with its last frame.

        Samples that had no reply of their own join the next one's array, their frames as bytes.
        """
        max_samples = MessageLimits().samples
        waiting: list[dict[str, Any]] = []
        for index, (sample, frame) in enumerate(self.samples()):
            waiting.append(sample)
            if self.horizon_ms is not None and not isnan(self.horizon_ms[index]):
                sample["horizon_ms"] = float(self.horizon_ms[index])
            is_last = index == len(self) - 1 or len(waiting) == max_samples
            if self.answered is None or self.answered[index] or is_last:
                yield waiting, frame
                waiting = []
            elif frame:
                sample["frame"] = frame


class LazyFrames(Frames):
    """Frames that `load` fetches by key, each time that one is asked for."""

    def __init__(self, load: Callable[[Any], bytes | None], keys: NDArray[np.int64]) -> None:
        self._load = load
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> bytes | None: ...
    @overload
    def __getitem__(self, index: slice) -> Frames: ...
    def __getitem__(self, index: int | slice) -> bytes | Frames | None:
        if isinstance(index, slice):
            return LazyFrames(self._load, self._keys[index])
        return self._load(self._keys[index].tolist())
