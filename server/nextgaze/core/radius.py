"""Turns the model's own estimate of its error into a radius with the coverage asked for."""

from math import expm1

from nextgaze.core.history import HUNG_MS, History

WHOLE_VIEW_DEG = 70.0

_LEAST_DEG = 0.05
# At 33 ms, about the 95th percentile of hold-last's error on the validation people.
_WARMING_DEG, _WARMING_DEG_PER_MS = 3.0, 0.11
_LOST_DEG_PER_MS = 0.05
_HUNG_DEG_PER_MS, _MOST_HUNG_DEG = 0.03, 9.0
_NO_ERROR_DEG = 1e-9
# Longer steps would find a person's scale sooner, but misses come in runs, and chasing those costs
# area. Chosen on validation people and simulated trackers.
_STEP = 0.012
_FIRST_LOG_SCALE = 0.1  # a model is a little too sure of people that it wasn't trained on
_LEAST_LOG_SCALE, _MOST_LOG_SCALE = -2.0, 3.0
# A wider spread is a saccade under way, where more radius costs much area and wins few hits, so
# only this much of it is scaled up. Chosen on validation people and simulated trackers.
_MOST_WIDENED_DEG = 5.0


class Radius:
    """Adaptive conformal prediction: each miss widens the radius, and each hit narrows it."""

    def __init__(self, coverage: float) -> None:
        self._coverage = coverage
        self._log_scale = _FIRST_LOG_SCALE
        self._growth = expm1(_FIRST_LOG_SCALE)

    def around_prediction(self, spread_deg: float, least_deg: float) -> float:
        growth = self._growth
        is_wide = growth > 0.0 and spread_deg > _MOST_WIDENED_DEG
        radius_deg = spread_deg + growth * (_MOST_WIDENED_DEG if is_wide else spread_deg)
        if radius_deg < least_deg:
            return least_deg
        return radius_deg if radius_deg < WHOLE_VIEW_DEG else WHOLE_VIEW_DEG

    def least(self, history: History) -> float:
        """A tracker that has hung looks like a still eye, while the real one goes where it will."""
        if history.unchanged_ms < HUNG_MS:
            return _LEAST_DEG
        return self._coverage * min(_HUNG_DEG_PER_MS * history.unchanged_ms, _MOST_HUNG_DEG)

    def around_last_gaze(self, history: History, horizon_ms: float) -> float:
        """For replies that the model has no part in: while warming up, and without gaze."""
        if history.last_good is None:
            return WHOLE_VIEW_DEG
        usual_deg = _WARMING_DEG + _WARMING_DEG_PER_MS * horizon_ms
        return min(usual_deg + _LOST_DEG_PER_MS * history.lost_ms, WHOLE_VIEW_DEG)

    def learn(self, error_deg: float, radius_deg: float) -> None:
        if error_deg < _NO_ERROR_DEG:  # only a hung tracker is predicted exactly
            return
        log_scale = self._log_scale + _STEP * (self._coverage - (error_deg <= radius_deg))
        if _LEAST_LOG_SCALE < log_scale < _MOST_LOG_SCALE:
            self._log_scale, self._growth = log_scale, expm1(log_scale)
