"""Keeps running totals of errors, in the same memory however many samples there are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nextgaze.core.scoring import Rivals, Scores, error_deg
from nextgaze.evaluation.predictions import Predictions, Rows
from nextgaze.evaluation.truth import MOVEMENTS, Track
from nextgaze.recordings.recording import Floats

MODEL, HOLD_LAST = "model", "hold_last"
RECALL_DEG = 15.0
"""The thesis counts a prediction within this of the true gaze as recalled."""
MOVED_DEG = 3.0

Progress = Callable[[int, int], object]
"""A callback that gets the number of samples done and their total."""

# Each bin is about 1% wider than the one before, which bounds the error of a quantile.
_EDGES_DEG = np.concatenate([[0], np.geomspace(1e-3, 181, 1200)])


@dataclass(frozen=True)
class Scored:
    """The m predictions, of some part of a recording, whose present and future gaze are known."""

    rows: Rows
    guesses: dict[str, Floats]
    """(m, 2): each method's predicted θ and φ."""
    future: Floats
    movement: Rows
    horizon_ms: Floats
    scores: Scores
    """The model's scores."""
    totals: dict[str, Floats]
    """Totals for steadiness and blinks, which also count the replies that have no score."""

    @classmethod
    def of(
        cls, track: Track, predictions: Predictions, others: Mapping[str, Floats] = {}
    ) -> "Scored":
        """`others` are further methods' guesses for the same rows."""
        rows, horizon_ms = track.newest[predictions.rows], predictions.horizon_ms
        known, scores, future = track.score(
            rows, horizon_ms, predictions.gaze, predictions.radius_deg
        )
        guesses = {MODEL: predictions.gaze, HOLD_LAST: track.gaze[rows], **others}
        return cls(
            predictions.rows[known],
            {method: gaze[known] for method, gaze in guesses.items()},
            future[known],
            track.movement(rows[known], horizon_ms[known]),
            horizon_ms[known],
            scores,
            _steadiness(track, rows, predictions) | _blinks(track, rows, predictions, future),
        )


def _steadiness(track: Track, rows: Rows, predictions: Predictions) -> dict[str, Floats]:
    """Counts replies to a still eye, and sums the squared steps of the radius, centre and gaze."""
    after = 1 + np.flatnonzero(track.is_still[rows[1:]] & (np.diff(rows) == 1))
    steps = [
        np.ones(len(after)),
        predictions.radius_deg[after] - predictions.radius_deg[after - 1],
        *(error_deg(gaze[after], gaze[after - 1]) for gaze in (predictions.gaze, track.gaze[rows])),
    ]
    return {"still": np.square(steps).sum(axis=1)}


def _blinks(
    track: Track, rows: Rows, predictions: Predictions, future: Floats
) -> dict[str, Floats]:
    """Counts two kinds of reply whose target has gaze, and how many of each were covered.

    One kind was made during a blink, and the other from the first sample after one.
    """
    errors = error_deg(predictions.gaze, future)
    is_lost, was_lost = np.isnan(track.gaze[[rows, np.maximum(rows - 1, 0)], 0])
    return {
        name: np.array(
            [(kind & (errors >= 0)).sum(), (kind & (errors <= predictions.radius_deg)).sum()]
        )
        for name, kind in (("in_blink", is_lost), ("after_blink", was_lost & ~is_lost))
    }


class Tally:
    """Totals by name. Those that are kept for each method are named (method, total)."""

    def __init__(self) -> None:
        self.methods: list[str] = []
        self._totals: dict[str | tuple[str, str], Floats] = {}

    def __getitem__(self, name: str | tuple[str, str]) -> Floats:
        return self._totals[name]

    @property
    def samples(self) -> int:
        return int(self["by_movement"].sum()) if self._totals else 0

    def add(self, scored: Scored) -> None:
        self.methods = list(scored.guesses)
        errors = error_deg(np.stack(list(scored.guesses.values())), scored.future)
        for method, error in zip(self.methods, errors, strict=True):
            bins = np.searchsorted(_EDGES_DEG, error, "right") - 1
            self._add((method, "histogram"), np.bincount(bins, minlength=len(_EDGES_DEG) - 1))
            self._add((method, "by_movement"), np.bincount(scored.movement, error, len(MOVEMENTS)))
            self._add((method, "squares"), np.square(error).sum())
            self._add((method, "recalled"), (error <= RECALL_DEG).sum())
        radius_deg, is_visible = scored.scores.radius_deg, scored.scores.is_visible
        covered, moved = errors[0] <= radius_deg, errors[1] > MOVED_DEG
        (rivals := Rivals()).add(scored.scores)
        self._add("rivals", rivals.counts)
        self._add("visible", [is_visible.sum(), (is_visible & covered).sum()])
        for name, total in scored.totals.items():
            self._add(name, total)
        self._add("by_movement", np.bincount(scored.movement, minlength=len(MOVEMENTS)))
        self._add("horizon_ms", scored.horizon_ms.sum())
        self._add("radius_deg", radius_deg.sum())
        self._add("radius_squares", np.square(radius_deg).sum())
        self._add("covered", covered.sum())
        self._add("moved", moved.sum())
        self._add("moved_covered", (moved & covered).sum())

    def merge(self, other: "Tally") -> None:
        self.methods = other.methods
        for name, total in other._totals.items():
            self._add(name, total)

    def sum_deg(self, method: str) -> float:
        return float(self[method, "by_movement"].sum())

    def share_within(self, method: str, limits_deg: ArrayLike) -> Floats:
        """Returns the cumulative distribution of a method's error."""
        return np.asarray(np.interp(np.asarray(limits_deg), _EDGES_DEG, self._cumulative(method)))

    def quantile_deg(self, method: str, share: float) -> float:
        cumulative = self._cumulative(method)
        above = max(int(np.searchsorted(cumulative, share)), 1)
        around = slice(above - 1, above + 1)
        return float(np.interp(share, cumulative[around], _EDGES_DEG[around]))

    def _cumulative(self, method: str) -> Floats:
        return np.concatenate([[0], np.cumsum(self[method, "histogram"]) / self.samples])

    def _add(self, name: str | tuple[str, str], total: ArrayLike) -> None:
        self._totals[name] = np.add(self._totals.get(name, 0.0), total)
