"""Turns a live session's messages into rows that replay to the same predictions."""

from dataclasses import dataclass
from functools import lru_cache
from math import nan
from sys import float_info, maxsize
from typing import Any

import cv2
import numpy as np

from nextgaze.core.errors import ProtocolError
from nextgaze.core.frames import Picture, PictureReader, Source
from nextgaze.core.geometry import Angles, Quaternion
from nextgaze.core.history import History
from nextgaze.core.manifest import FrameInput, Manifest
from nextgaze.core.protocol import Config, FrameConfig, MessageLimits, Sample
from nextgaze.core.session import Session
from nextgaze.recordings.recording import ARRAYS, Recording

Reply = tuple[int | float, int | None]
"""A prediction's `t` and `seq`, which identify the message that it answers."""

# A gap of over 1 s begins a new history, and gaps of over 2 s suggest a wrong time unit.
_RESTART_GAP_MS = 1500.0
_NO_GAZE, _NO_POSE = (nan,) * 2, (nan,) * 4
# Filtered, and left for Parquet's zstd to compress: a third of deflate's time, and a smaller file.
_PLAIN_PNG = [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP]
_MAX_PLAIN_BYTES = 8 * 2**20  # so that a replayed frame still fits in a message
_NO_LIMITS = MessageLimits(maxsize, maxsize)  # the server has applied its own
_NO_MODEL = Manifest(
    name="", version="", architecture="", parameters=0, max_horizon_ms=float_info.max,
    needs_frames=False, columns={},
)  # fmt: skip
_ANY_PICTURE: Picture = b"", np.empty(0), (0.0, 0.0)


@dataclass(slots=True)
class _Row:
    t: float = nan
    gaze: tuple[float, ...] = _NO_GAZE
    head: tuple[float, ...] = _NO_POSE
    head_t: float = nan
    frame: bytes | None = None
    frame_t: float = nan
    reply: Reply | None = None
    """Identifies the message. It is set only on the message's last sample."""
    horizon_ms: float = nan
    answered: bool = False


class _RowHistory(History):
    """Stands in for a session's history, and collects each sample in a row, with times in ms."""

    def __init__(self, manifest: Manifest, last_good: Angles | None) -> None:
        super().__init__(manifest, last_good)
        self.row = _Row()

    def add_pose(self, pose: Quaternion | None, ms: float) -> None:
        if pose:
            self.row.head, self.row.head_t = pose, ms

    def add_frame(self, picture: Picture, ms: float) -> None:
        self.row.frame_t = ms

    def add_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> None:
        self.row.gaze = gaze or _NO_GAZE


class Transcript:
    """Turns messages into rows, through a session that reads them exactly as the server's did."""

    def __init__(self, name: str, config: Config) -> None:
        self._name = name
        self._config = config
        self._session = Session(_NO_MODEL, config, _NO_LIMITS, _RowHistory)
        self._shift_ms: float | None = None
        self._rows: list[_Row] = []
        self._held = 0

    def accepted(self, samples: list[Sample], sources: dict[int, Source], arrived_s: float) -> None:
        self._rows += (
            self._row(sample, sources.get(index), arrived_s) for index, sample in enumerate(samples)
        )
        self._rows[-1].reply = self._session.clock.t, samples[-1].seq

    def answered(self, reply: Reply, horizon_ms: float) -> None:
        for row in reversed(self._rows):
            if row.reply == reply and not row.answered:
                row.answered = True
                row.horizon_ms = max(horizon_ms - self._config.tracker_delay_ms, 0.0)
                return

    def take(self, everything: bool) -> Recording | None:
        """Returns the rows since the last call. Any that may yet be answered wait one more call."""
        end = len(self._rows)
        while not everything and end > self._held and not self._rows[end - 1].answered:
            end -= 1
        rows, self._rows = self._rows[:end], self._rows[end:]
        self._held = len(self._rows)
        if not rows:
            return None
        columns: dict[str, Any] = {
            name: np.array([getattr(row, name) for row in rows]) for name in ARRAYS
        }
        for name in ("head", "head_t", "frame_t"):
            if np.isnan(columns[name]).all():
                del columns[name]
        return Recording(
            self._name,
            **columns,
            frames=[row.frame for row in rows],
            fov_deg=self._config.frame.fov_deg,
            sent_config=self._config,
        )

    def _row(self, sample: Sample, source: Source | None, arrived_s: float) -> _Row:
        session, before, before_ms = self._session, self._session.history, self._session.clock.ms
        session.add(sample, source and _ANY_PICTURE, arrived_s)
        history, ms = session.history, session.clock.ms
        assert isinstance(history, _RowHistory)
        if self._shift_ms is None:
            self._shift_ms = -ms
        elif history is not before:
            self._shift_ms += _RESTART_GAP_MS - (ms - before_ms)
        row, history.row = history.row, _Row(gaze=history.row.gaze)  # a late sample repeats it
        row.t = (ms + self._shift_ms) / 1e3
        row.head_t = (row.head_t + self._shift_ms) / 1e3 if sample.head_t else nan
        row.frame_t = (row.frame_t + self._shift_ms) / 1e3 if sample.frame_t else nan
        row.frame = source and self._encoded(source)
        return row

    def _encoded(self, source: Source) -> bytes | None:
        """Returns an upright JPEG or PNG unchanged, and encodes any other frame as PNG."""
        data, width, height = source
        sent = self._config.frame
        if sent.format == "encoded" and not sent.flip_y:
            return bytes(data)
        try:
            _, rgb, _ = _whole_reader(sent, width, height).read(source)
        except ProtocolError:  # a damaged picture that the session had no need to decode
            return None
        options = _PLAIN_PNG if rgb.nbytes <= _MAX_PLAIN_BYTES else []
        return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


@lru_cache(64)
def _whole_reader(sent: FrameConfig, width: int, height: int) -> PictureReader:
    whole = FrameInput.model_construct(width=width, height=height, channels=3, window=1, features=1)
    return PictureReader(sent, whole, _NO_LIMITS)
