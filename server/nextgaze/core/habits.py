"""What this tracker is like, and how restless its wearer: means over the last few seconds.

Steps are complex numbers, θ + iφ, in degrees.
"""

from math import sqrt
from struct import Struct

HABIT_COLUMNS = [
    "settled",  # 0 to 1: how much the other figures rest on
    "pace_ms",  # the usual time between changes of the gaze
    "repeats",  # the share of that time spent repeating a value
    "noise_deg",
    "smoothness",  # -1 to 1: the cosine between consecutive slips; white noise has -0.4
    "carry",  # how much of a saccade's step the next one repeats
    "follows",  # -1 to 1: whether the head's drift explains the steps
    "trails",  # -1 to 1: whether an older drift explains them better
    "busy",  # the share of time in saccades
]

_ROW = Struct(f"{len(HABIT_COLUMNS)}f")
_MEMORY_MS = 5000.0


class Habits:
    __slots__ = (
        "_busy", "_carry", "_follows", "_late_drift", "_moving", "_pace_ms", "_repeats",
        "_root_noise", "_slip", "_smoothness", "_total_ms", "_trails", "noise_deg", "row",
    )  # fmt: skip

    def __init__(self) -> None:
        self._total_ms = self._pace_ms = self._repeats = self._root_noise = self._smoothness = 0.0
        self._carry = self._follows = self._trails = self._busy = self.noise_deg = 0.0
        self._late_drift = 0j
        self.row = bytes(_ROW.size)
        self.resume()

    def resume(self) -> None:
        """The next step doesn't follow on from the last."""
        self._slip, self._moving = 0j, 0.0

    def add(
        self, step: complex, drift: complex, span_ms: float, gap_ms: float, moving: float
    ) -> None:
        """As `Trends.add`. `moving` is from 0 for a fixation to 1 for a saccade."""
        turned = drift * span_ms
        slip, before = step - turned, self._slip
        slip_deg, before_deg = abs(slip), abs(before)
        along = (slip * before.conjugate()).real

        # Plain means at first, and running ones after that. Each term is bounded, or nearly, so
        # that saccades don't swamp the fixations.
        total_ms = self._total_ms + span_ms
        self._total_ms = total_ms = total_ms if total_ms < _MEMORY_MS else _MEMORY_MS
        weight = span_ms / total_ms
        self._pace_ms += weight * (span_ms - self._pace_ms)
        self._repeats += weight * (1.0 - gap_ms / span_ms - self._repeats)
        self._root_noise += weight * (sqrt(sqrt(abs(slip - before))) - self._root_noise)
        self._smoothness += weight * (along / (slip_deg * before_deg + 1e-4) - self._smoothness)
        self._follows += weight * ((abs(step) - slip_deg) / (abs(turned) + 0.05) - self._follows)
        self._late_drift += (drift - self._late_drift) * (span_ms / (span_ms + 60.0))
        late = self._late_drift * span_ms
        gain = (slip_deg - abs(step - late)) / (abs(turned - late) + 0.02)
        self._trails += weight * (gain - self._trails)
        carried = 2.0 * along / (slip_deg * slip_deg + before_deg * before_deg + 1e-4)
        self._carry += 0.03 * self._moving * (carried - self._carry)
        self._busy += weight * (moving - self._busy)

        self._slip, self._moving, self.noise_deg = slip, moving, self._root_noise**4
        self.row = _ROW.pack(
            total_ms / _MEMORY_MS, self._pace_ms, self._repeats, self.noise_deg, self._smoothness,
            self._carry, self._follows, self._trails, self._busy,
        )  # fmt: skip
