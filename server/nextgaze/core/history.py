"""A session's rings of the last ten gaze samples and head turns, packed as the model reads them.

The rings are immutable bytes of float32 rows, oldest first. A batch is then one `join`, and a
snapshot for another thread is free. Training reads its windows from this same class.

A step in θ and φ is one complex number here, which halves the interpreter's work.
"""

from math import dist, hypot, tan
from struct import Struct

from nextgaze.core.geometry import RADIANS, Quaternion, Vector, turn_deg
from nextgaze.core.trends import TREND_COLUMNS, Trends

WINDOW = 10

COLUMNS = {
    "gaze": [
        "gap_ms", "stepped", "theta", "phi", "theta_step", "phi_step", "theta_slip", "phi_slip",
        "step_deg", "slip_deg",
    ],
    "head": ["gap_ms", "trust", "theta_drift", "phi_drift"],
    "query": [
        "horizon_ms", "log_odds", "from_frames", "motion_age_ms", "unchanged_ms", *TREND_COLUMNS,
    ],
}  # fmt: skip
"""The columns of the model's inputs. A bundle names the ones that it was trained on.

Drift is how fast the head's turn moves the gaze of an eye that holds its target, in degrees a
millisecond. Slip is the part of a step that the drift doesn't explain. `log_odds` is the coverage.
"""

# No limit in ms is a multiple of a tracker's period, where rounding in `t` would decide.
HUNG_MS = 121.7
"""A live tracker's noise changes its value sooner than this, even at 30 Hz with a sample lost."""

_GAZE, _HEAD = (Struct(f"{len(COLUMNS[ring])}f") for ring in ("gaze", "head"))
_QUERY = Struct(f"{len(COLUMNS['query']) - len(TREND_COLUMNS)}f{4 * len(TREND_COLUMNS)}s")
_NEWER_GAZE, _NEWER_HEAD = slice(_GAZE.size, None), slice(_HEAD.size, None)
_NO_TURNS = bytes(WINDOW * _HEAD.size)
_SAME_DEG = 2e-4  # above the rounding of a vector in float32, and below any tracker's resolution
_LEAST_POSE_GAP_MS = 6.55  # so that ten poses reach back as far as gaze trails them
_OLDEST_POSE_MS = 121.7
# A neck speeds up by under 4,000°/s², and 100°/s leaves room for jitter in the times.
_JITTER_DEG_PER_MS, _NECK_DEG_PER_MS2 = 0.1, 0.004
_FASTEST_DEG_PER_MS = 0.9


def drift(turn: Vector, gaze: tuple[float, float]) -> complex:
    """The change in θ and φ of a point that stays put in the world while the head turns."""
    (x, y, z), (theta, phi) = turn, gaze
    right, up = tan(theta * RADIANS), tan(phi * RADIANS)
    return complex(
        up * (z + x * right) / (1.0 + right * right) - y, x - right * (z + y * up) / (1.0 + up * up)
    )


class History:
    def __init__(self, last_good: tuple[float, float] | None = None) -> None:
        self.gaze = bytes(WINDOW * _GAZE.size)
        self.head = _NO_TURNS
        self.has_turns = False  # while it has, frames have no effect
        self.count = 0
        self.last_good = last_good
        self.has_gaze = False
        self.lost_ms = 0.0
        self.unchanged_ms = 0.0
        self.trends = Trends()
        self._pose: Quaternion | None = None
        self._pose_ms = 0.0
        self._turn_rate: Vector = (0.0, 0.0, 0.0)
        self._drift = 0j

    def add_gaze(self, angles: tuple[float, float] | None, gap_ms: float) -> None:
        """Enters a sample, after its pose. Without gaze, and across a blink, a row has no step."""
        before = self.last_good
        if angles and before and self.has_gaze:
            theta, phi = angles
            step = complex(theta - before[0], phi - before[1])
            slip = step - self._drift * gap_ms
            size = abs(step)
            row = _GAZE.pack(
                gap_ms, 1.0, theta, phi, step.real, step.imag, slip.real, slip.imag, size, abs(slip)
            )
            if size < _SAME_DEG:
                self.unchanged_ms += gap_ms
            else:
                span_ms = self.unchanged_ms + gap_ms
                if self.unchanged_ms < HUNG_MS:
                    self.trends.add(step, self._drift, span_ms, gap_ms)
                else:  # the step out of a hang is no movement of the eye
                    row = _GAZE.pack(gap_ms, 0, theta, phi, 0, 0, 0, 0, 0, 0)
                    self.trends.resume()
                self.unchanged_ms = 0.0
        else:
            row = _GAZE.pack(gap_ms, 0, *(angles or before or (0, 0)), 0, 0, 0, 0, 0, 0)
            self.trends.resume()
            self.unchanged_ms = 0.0
        self.gaze = self.gaze[_NEWER_GAZE] + row
        self.count += 1
        self.has_gaze = angles is not None
        if angles:
            self.last_good, self.lost_ms = angles, 0.0
        else:
            self.lost_ms += gap_ms

    def add_pose(self, pose: Quaternion | None, ms: float) -> None:
        """Enters a head pose. Poses may have a rate of their own, so None is only "no news"."""
        gap_ms = ms - self._pose_ms
        if not self._pose or abs(gap_ms) > _OLDEST_POSE_MS:
            self._pose, self._pose_ms = pose, ms
            self.head, self.has_turns, self._drift = _NO_TURNS, False, 0j
        elif pose and gap_ms >= _LEAST_POSE_GAP_MS:
            x, y, z = turn_deg(self._pose, pose)
            turned_deg = hypot(x, y, z)
            if turned_deg < _SAME_DEG:
                return
            rate, speed = (x / gap_ms, y / gap_ms, z / gap_ms), turned_deg / gap_ms
            # A snap turn or a recentring moves the pose and not the head, so the drift carries on.
            most = _JITTER_DEG_PER_MS + _NECK_DEG_PER_MS2 * gap_ms + 0.5 * abs(self._drift)
            is_real = speed < _FASTEST_DEG_PER_MS and dist(rate, self._turn_rate) < most
            if is_real:
                self._drift = drift(rate, self.last_good or (0.0, 0.0))
            row = _HEAD.pack(gap_ms, 1.0 if is_real else 0.0, self._drift.real, self._drift.imag)
            self.head = self.head[_NEWER_HEAD] + row
            self.has_turns = True
            self._pose, self._pose_ms, self._turn_rate = pose, ms, rate

    def query(
        self, ms: float, horizon_ms: float, log_odds: float, frame_age_ms: float | None
    ) -> bytes:
        """`frame_age_ms` is given if frames stand in. A hung tracker is asked for no horizon."""
        return _QUERY.pack(
            horizon_ms if self.unchanged_ms < HUNG_MS else 0.0,
            log_odds,
            0.0 if frame_age_ms is None else 1.0,
            ms - self._pose_ms if self.has_turns else frame_age_ms or 0.0,
            self.unchanged_ms,
            self.trends.row,
        )
