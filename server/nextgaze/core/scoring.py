"""The one rule by which predictions are scored, live and offline, and the rivals of the radius."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextgaze.core.geometry import DEGREES, RADIANS, SAME_DEG

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

SPAN_S = 0.024
"""A frame is lit in a saccade if the eye moves at 60°/s or more over this span around its time."""
NOISE_SAMPLES = 32
"""How far back the rule looks for a tracker's noise."""
GAINS = 1.0, 0.7, 0.45, 0.2, 0.001
"""Shares of the model's step that a session may fall back to. A 0 would hide the steps."""

_GARBAGE_DEG = 8.0  # no eye keeps moving this far
_SACCADE_DEG = 60 * SPAN_S
_AROUND_S = np.array([[-SPAN_S / 2], [0.0], [SPAN_S / 2]])
# White noise alone moves the gaze by this many times its lower-quartile bend in one span of 100.
_NOISE_FACTOR = 2.3
_NOISE_ROWS = np.arange(1 - NOISE_SAMPLES, 1)
# Over a longer gap the eye may have made a whole saccade, and a straight line says nothing of it.
_MAX_GAP_S = 0.1001
_SPEED_SPAN_S = 0.0097
_SAME_TIME_S = 1e-9


def error_deg(a: Floats, b: Floats) -> Floats:
    """Great-circle angles between (..., 2) arrays of θ and φ, each within ±90°."""
    a, b = (
        np.tan(angles * RADIANS, order="C", dtype=float).view(complex)[..., 0] for angles in (a, b)
    )
    product = a * b.conj()
    return np.asarray(DEGREES * np.arctan2(np.hypot(abs(a - b), product.imag), product.real + 1))


class Scores(NamedTuple):
    """(m,) each, for m predictions whose present and future gaze are known."""

    error_deg: Floats
    hold_last_deg: Floats
    radius_deg: Floats
    is_visible: Flags
    speed_deg_per_s: Floats
    """The eye's, at the sample that was answered."""


class GazePath:
    """(n,) increasing times in seconds, and the (n, 2) gaze, which is NaN where there is none.

    Several paths may be joined, a second or more apart. `starts` then has the first row of each.
    """

    def __init__(self, t: Floats, gaze: Floats, starts: Sequence[int] = (0,)) -> None:
        self.t = t
        self.gaze = np.ascontiguousarray(gaze)
        self._points = self.gaze.view(complex)[:, 0]
        self._starts = np.array(starts)

    def at(self, t: Floats) -> Floats:
        """(..., 2): the gaze interpolated to these times, or NaN if a neighbour has none."""
        after = np.minimum(self.t.searchsorted(t - _SAME_TIME_S), len(self.t) - 1)
        early_s = self.t[after] - t
        before = np.maximum(after - (early_s > _SAME_TIME_S), 0)
        gap_s, end = self.t[after] - self.t[before], self._points[after]
        points = end + (self._points[before] - end) * (early_s / (gap_s + 1e-15))
        is_unknown = (gap_s > _MAX_GAP_S) | (abs(early_s) > gap_s + _SAME_TIME_S)
        points[is_unknown] = complex(np.nan, np.nan)
        return np.asarray(points[..., None].view(float))

    def is_visible(self, t: Floats) -> Flags:
        """(m,): whether frames lit at these times are outside saccades, or beside a blink."""
        return self._is_visible(t, error_deg(*self.at(t + _AROUND_S[::2])))

    def score(
        self, rows: Rows, horizon_ms: Floats, predicted: Floats, radius_deg: Floats
    ) -> tuple[Flags, Scores, Floats]:
        """Which of m replies to these rows can be scored, their scores, and the (m, 2) truth."""
        now, held = self.t[rows], self.gaze[rows]
        due = now + horizon_ms / 1e3
        before, truth, after = self.at(due + _AROUND_S)
        older = np.maximum(self.t.searchsorted(now - _SPEED_SPAN_S, "right") - 1, self._start(rows))
        errors = error_deg(
            np.array([predicted, held, held, before]),
            np.array([truth, truth, self.gaze[older], after]),
        )
        errors[2] = np.fmax(errors[2] / (now - self.t[older] + _SAME_TIME_S), 0)
        is_known = errors[1] >= 0
        error, hold_last, speed, moved_deg = errors.compress(is_known, axis=1)
        is_visible = self._is_visible(due[is_known], moved_deg)
        return is_known, Scores(error, hold_last, radius_deg[is_known], is_visible, speed), truth

    def _is_visible(self, t: Floats, moved_deg: Floats) -> Flags:
        is_fast = moved_deg >= _SACCADE_DEG
        # On a noisy tracker, the gaze must also move further than noise would.
        rows = self.t.searchsorted(t[is_fast] + SPAN_S / 2 - _SAME_TIME_S)[:, None]
        recent = self._points[np.maximum(rows + _NOISE_ROWS, self._start(rows))]
        steps = recent[:, 1:] - recent[:, :-1]
        bends = np.sort(np.fmax(abs(steps[:, 1:] - steps[:, :-1]), 0))
        is_fast[is_fast] = moved_deg[is_fast] >= _NOISE_FACTOR * bends[:, NOISE_SAMPLES // 4]
        return ~is_fast

    def _start(self, rows: Rows) -> Rows:
        return self._starts[self._starts.searchsorted(rows, "right") - 1]


class Totals(NamedTuple):
    """Sums over the scored replies of a live session, from which it calibrates itself."""

    replies: int
    seconds: float
    errors_deg: list[float]
    """What each of `GAINS` would have had."""
    hold_last_deg: float
    garbage: float
    moved: float
    """Replies after which the gaze moved. A hung tracker says nothing of the radius."""
    missed: float
    visible_moved: float
    visible_missed: float


def score_sessions(
    records: Sequence[tuple[Floats, Floats]],
) -> Iterator[tuple[Scores, Totals] | None]:
    """Scores many sessions along one path, since NumPy's cost is in its calls and not its rows.

    A record has (n, 3) samples of ms, θ and φ, and (m, 6) replies of their sample's ms, the
    horizon, θ, φ, the radius and the gain. One with no reply that can be scored gives None.
    """
    paths, dues = zip(*records, strict=True)
    samples, replies = np.concatenate(paths), np.concatenate(dues)
    # Each session's times move to a second after those of the one before.
    ends_ms = np.cumsum([path[-1, 0] - path[0, 0] + 1e3 for path in paths])
    shifts_ms = ends_ms - [path[-1, 0] for path in paths]
    sizes, counts = [*map(len, paths)], [*map(len, dues)]
    t = (samples[:, 0] + shifts_ms.repeat(sizes)) / 1e3
    rows = t.searchsorted((replies[:, 0] + shifts_ms.repeat(counts)) / 1e3)
    path = GazePath(t, samples[:, 1:], [0, *accumulate(sizes)])
    is_known, scores, truth = path.score(rows, replies[:, 1], replies[:, 2:4], replies[:, 4])
    known, held = np.flatnonzero(is_known), path.gaze[rows]
    steps, true_steps = ((replies[:, 2:4] - held) / replies[:, 5:])[known], (truth - held)[known]
    errors_deg = abs((np.multiply.outer(GAINS, steps) - true_steps).view(complex)[..., 0])
    error, hold_last, radius, is_visible, _ = scores
    moved = hold_last > SAME_DEG
    missed = moved & (error > radius)
    visible = moved & is_visible, missed & is_visible
    terms = np.vstack([errors_deg, hold_last, hold_last > _GARBAGE_DEG, moved, missed, *visible])
    bounds = pairwise(known.searchsorted([0, *accumulate(counts)]).tolist())
    for due, (first, end) in zip(dues, bounds, strict=True):
        if end == first:
            yield None
            continue
        sums, seconds = terms[:, first:end].sum(axis=1).tolist(), (due[-1, 0] - due[0, 0]) / 1e3
        totals = Totals(end - first, float(seconds), sums[: len(GAINS)], *sums[len(GAINS) :])
        yield Scores._make([column[first:end] for column in scores]), totals


class Rivals:
    """Sizes two simpler regions around hold-last with hindsight, from counts of bounded size.

    One is a fixed circle. The other has a radius of a + b × the eye's speed.
    """

    # Each bin is 3% wider than the last for the error, and 25% for the speed.
    _ERRORS_DEG = np.append(0, np.geomspace(0.02, 180, 300))
    _SPEEDS = np.append(0, np.geomspace(1, 2000, 35))
    _SLOPES_S = np.append(0, np.geomspace(0.001, 0.2, 40))

    def __init__(self) -> None:
        self.counts: Any = np.zeros((len(self._SPEEDS), 1 + len(self._ERRORS_DEG)))
        """By speed and error, for the visible frames. The first column counts all frames."""

    def add(self, scores: Scores) -> None:
        speeds = self._SPEEDS.searchsorted(scores.speed_deg_per_s, "right") - 1
        errors = self._ERRORS_DEG.searchsorted(scores.hold_last_deg, "right")
        firsts = speeds * self.counts.shape[1]
        cells = np.append(firsts, (firsts + errors)[scores.is_visible])
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)

    def areas_deg2(self, visible_coverage: float, fovea_deg: float) -> tuple[float, float]:
        """The mean area of the circle, and of the best rule, at this coverage."""
        frames, visible = self.counts[:, 0], self.counts[:, 1:]
        speeds, errors = np.nonzero(visible)
        weights = visible[speeds, errors]
        if not len(weights):
            return np.nan, np.nan
        mid_speeds, mid_errors_deg = self._SPEEDS * 1.12, self._ERRORS_DEG * 1.015
        areas = []
        for slope_s in self._SLOPES_S:
            needed_deg = mid_errors_deg[errors] - slope_s * mid_speeds[speeds]
            base_deg = np.quantile(
                needed_deg, visible_coverage, weights=weights, method="inverted_cdf"
            )
            radii_deg = np.maximum(base_deg + slope_s * mid_speeds, 0) + fovea_deg
            areas.append(np.pi * float(np.average(radii_deg**2, weights=frames)))
        return areas[0], min(areas)
