"""Puts a session's samples in order, whatever the tracker's times do."""

from math import inf

from nextgaze.core.errors import ProtocolError
from nextgaze.core.protocol import Sample

UNIT_MS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}

LATE = 0.0
"""The gap before a sample that isn't newer than the newest."""
RESTART = inf
"""The gap before a sample that begins a new history."""
USUAL_GAP_MS = 11.1
"""It stands in for a gap that can't be known."""

_ROUNDING_MS = 1e-3
_MAX_LATE_MS = 100 + _ROUNDING_MS
_MAX_AHEAD_MS = 1000 + _ROUNDING_MS
_LONG_GAP_MS = 2000.0
_MAX_LONG_GAPS, _MAX_TINY_GAPS = 10, 40  # trackers that stamp on arrival send bursts of up to 20
_TINY_GAP_MS = 0.1  # no tracker runs at 10 kHz


class Clock:
    """`t` is the newest sample's time on the client's clock; `ms` is ours, and never goes back."""

    __slots__ = (
        "_arrived_s", "_guessed", "_known_t", "_long_gaps", "_sent_t", "_sent_tiny_gaps", "_unit",
        "ms", "t", "tiny_gaps", "unit_ms",
    )  # fmt: skip

    def __init__(self, time_unit: str) -> None:
        self._unit = time_unit
        self.unit_ms = UNIT_MS[time_unit]
        self.t: int | float = 0
        self.ms = 0.0
        self._arrived_s: float | None = None
        self._known_t: int | float | None = None  # the newest `t` that was no guess
        self._guessed = False
        self._sent_t: int | float | None = None
        self._long_gaps = self._sent_tiny_gaps = 0
        self.tiny_gaps = 0
        """How many gaps in a row were too short to be a tracker's."""

    def check_unit(self, samples: list[Sample]) -> None:
        """Refuses times in the wrong unit, which would otherwise never get a useful reply."""
        for sample in samples:
            t = sample.t
            if self._sent_t is None:
                self._sent_t = t
            elif t and t != self._sent_t:
                gap_ms = abs(t - self._sent_t) * self.unit_ms
                self._long_gaps = self._long_gaps + 1 if gap_ms > _LONG_GAP_MS else 0
                self._sent_tiny_gaps = self._sent_tiny_gaps + 1 if gap_ms < _TINY_GAP_MS else 0
                self._sent_t = t
        if self._long_gaps >= _MAX_LONG_GAPS:
            gaps = f"{_MAX_LONG_GAPS} gaps were each over 2 s"
        elif self._sent_tiny_gaps >= _MAX_TINY_GAPS and self._unit != "s":
            gaps = f"{_MAX_TINY_GAPS} gaps were each under {_TINY_GAP_MS} ms"
        else:
            return
        if samples[-1].t is not None:
            raise ProtocolError(
                "invalid_sample",
                f"t: the last {gaps}, read with time_unit {self._unit!r}; set time_unit in the "
                "config to the unit of t (s, ms, us or ns)",
                samples[-1].seq,
            )

    def advance(self, t: int | float | None, now_s: float) -> float:
        """Takes a sample's time, and returns its gap in ms after the newest, LATE or RESTART."""
        if self._arrived_s is None:
            gap_ms = RESTART
            self.t, self._known_t, self._guessed = t or 0, t, t is None
        elif t:
            gap_ms = self._gap_after_guess(t) if self._guessed else (t - self.t) * self.unit_ms
            if gap_ms <= 0.0:
                if gap_ms >= -_MAX_LATE_MS:
                    return LATE
                gap_ms = RESTART
            self.t, self._known_t, self._guessed = t, t, False
        else:  # left out, or OpenXR's "unknown"
            gap_ms = max((now_s - self._arrived_s) * 1e3, _ROUNDING_MS)
            elapsed = gap_ms / self.unit_ms
            stays_whole = self.unit_ms < 1 and type(self.t) is int and self.t < 2**63
            self.t += round(elapsed) if stays_whole else elapsed
            self._guessed = True
        self._arrived_s = now_s
        self.tiny_gaps = self.tiny_gaps + 1 if gap_ms < _TINY_GAP_MS else 0
        if gap_ms > _MAX_AHEAD_MS:
            self.ms += _MAX_AHEAD_MS
            return RESTART
        self.ms += gap_ms
        return gap_ms

    def ms_at(self, t: int | float) -> float:
        """Our time for a pose's or a frame's. One that can't be on this clock counts as now."""
        offset_ms = (t - self.t) * self.unit_ms
        return self.ms + offset_ms if abs(offset_ms) <= _MAX_AHEAD_MS else self.ms

    def _gap_after_guess(self, t: int | float) -> float:
        """A guess that ran ahead must not make a real sample look late."""
        gap_ms = (t - self.t) * self.unit_ms
        if gap_ms > 0:
            return gap_ms
        if self._known_t is not None and t <= self._known_t:
            return (t - self._known_t) * self.unit_ms
        return USUAL_GAP_MS
