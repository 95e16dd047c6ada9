"""Corrects a model by the session's own record, to a steady radius with the coverage asked for."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from math import copysign, exp, expm1, inf, nan
from struct import Struct

import numpy as np

from nextgaze.core.geometry import Angles
from nextgaze.core.history import HUNG_MS, STILL_MS, History
from nextgaze.core.protocol import Config
from nextgaze.core.scoring import (
    GAINS,
    NOISE_SAMPLES,
    SPAN_S,
    Floats,
    Scores,
    Totals,
    score_sessions,
)

WHOLE_VIEW_DEG = 70.0
MAX_STILL_STEP_DEG = 0.18
"""How far the radius may move from one reply to the next while the eye is still."""

_MIN_DEG = 0.05
# At 33 ms, about the 95th percentile of hold-last's error on the validation people.
_UNSURE_DEG, _UNSURE_DEG_PER_MS = 3.0, 0.11
# A closing lid drags the last gaze far off, and eyes jump during blinks. This radius, which grows
# towards the whole view, holds over nine in ten of the validation people's returns.
_LOST_DEG, _LOST_MS = 26.0, 300.0
# An eye outside a saccade can still move 1.4° without warning. A radius under that saves little
# beside the fovea, and calm wearers' misses then pass the one or two in 100 that these allow.
_FLOOR_DEG, _FLOOR_DEG_PER_MS, _FLOOR_COVERAGE = 1.5, 0.06, 0.98
_HUNG_DEG_PER_MS, _MAX_HUNG_DEG = 0.055, 9.5

# These were chosen on validation people and on trackers that weren't trained on.
_PRIOR_MISSES, _MAX_MISSES = 8.0, 50.0
_MIN_LOG_SCALE, _MAX_LOG_SCALE = -1.0, 0.6
_INDEPENDENT_HZ = 90  # predictions that come faster than this share their misses
_MAX_WIDENED_DEG = 4.0
_AWAKENING = 8.0

# These were chosen on trackers that weren't trained on.
_MAX_RATIO = 0.95  # to hold-last's error; while the whole steps do better, they are left alone
_MEMORY_S, _MIN_RECORD_S = 20.0, 3.0

# So many sessions' batches take four times as long as one, and still delay no reply much.
_SCORED_TOGETHER = 16

# A batch's cost hardly depends on its size. A new session has the most to learn, so its batches
# start shorter.
_FIRST_BATCH_MS, _BATCH_GROWTH, _MAX_BATCH_MS, _MAX_BATCH_SAMPLES = 603.7, 0.08, 1507.3, 2048
# A batch counts from this long after it ends. Until then a server may score it when it has time, so
# that sessions that began together don't stall it together, and the replies are the same.
_GRACE_MS = 397.3
_NO_GAZE = nan, nan
_pack_sample = Struct("3d").pack  # ms, θ and φ
_pack_reply = Struct("6d").pack  # its sample's ms, the horizon, θ, φ, the radius and the gain
_MAX_SAMPLE_BYTES = 3 * 8 * _MAX_BATCH_SAMPLES


def unsure_radius_deg(horizon_ms: float) -> float:
    """A radius around the last gaze, for when the model has nothing to go on."""
    return _UNSURE_DEG + _UNSURE_DEG_PER_MS * horizon_ms


class Fallback:
    """Shortens a model's steps towards hold-last in a session where they don't pay."""

    def __init__(self) -> None:
        self.gain = 1.0
        """The share of the model's step to take."""
        self._errors_deg = [0.0] * len(GAINS)  # what each gain would have had of late
        self._record_s = 0.0

    def learn(self, errors_deg: Sequence[float], seconds: float) -> None:
        """Takes the summed error that each of `GAINS` would have had over so many seconds."""
        kept, pairs = exp(-seconds / _MEMORY_S), zip(self._errors_deg, errors_deg, strict=True)
        errors_deg = self._errors_deg = [kept * old + new for old, new in pairs]
        self._record_s += seconds
        is_losing = errors_deg[0] > _MAX_RATIO * errors_deg[-1] and self._record_s > _MIN_RECORD_S
        self.gain = GAINS[errors_deg.index(min(errors_deg))] if is_losing else 1.0


class Calibration:
    """Adaptive conformal prediction: each miss widens the radius, and each hit narrows it."""

    __slots__ = (
        "_counts_all", "_coverage", "_evidence", "_fallback", "_growth", "_has_floor", "_log_scale",
        "_replied_ms", "_usual_deg", "_was_lost", "gain", "horizon_ms", "max_deg", "uncapped_deg",
    )  # fmt: skip

    def __init__(self, config: Config, falls_back: bool = False) -> None:
        self.gain = 1.0
        """The share of the model's step to take. It stays 1 unless `falls_back`."""
        self.uncapped_deg = self.horizon_ms = 0.0
        """The last reply's radius, before `max_deg` was applied, and its horizon."""
        self.max_deg = config.max_radius_deg or inf
        self._fallback = Fallback() if falls_back else None
        self._coverage = config.target_coverage
        self._counts_all = config.visible_coverage is None
        self._has_floor = (config.visible_coverage or 0.0) >= _FLOOR_COVERAGE
        self._was_lost = False
        self._log_scale = self._growth = self._evidence = self._usual_deg = 0.0
        self._replied_ms = -inf

    def radius_deg(self, history: History, model_deg: float, horizon_ms: float, ms: float) -> float:
        """The radius for a reply at `ms`, given the model's own."""
        if not history.has_gaze:
            kept = exp(-history.lost_ms / _LOST_MS) if history.last_good else 0.0
            radius_deg = WHOLE_VIEW_DEG - kept * (WHOLE_VIEW_DEG - _LOST_DEG)
        else:
            is_wide = self._growth > 0.0 and model_deg > _MAX_WIDENED_DEG
            radius_deg = model_deg + self._growth * (_MAX_WIDENED_DEG if is_wide else model_deg)
            if self._was_lost:  # gaze that has just returned says more than none
                radius_deg = min(radius_deg, _LOST_DEG)
            if radius_deg < _FLOOR_DEG and self._has_floor:
                radius_deg = max(radius_deg, min(_FLOOR_DEG_PER_MS * horizon_ms, _FLOOR_DEG))
            if history.is_still and ms - self._replied_ms < STILL_MS:
                radius_deg = self._steadied(radius_deg, horizon_ms)
            # A tracker that has hung looks like a still eye, while the real one goes where it will.
            if history.unchanged_ms > HUNG_MS:
                hung_deg = min(_HUNG_DEG_PER_MS * (history.unchanged_ms - HUNG_MS), _MAX_HUNG_DEG)
                radius_deg = max(radius_deg, self._coverage * hung_deg)
        if not _MIN_DEG < radius_deg < WHOLE_VIEW_DEG:
            radius_deg = min(max(radius_deg, _MIN_DEG), WHOLE_VIEW_DEG)
        self.uncapped_deg, self.horizon_ms, self._replied_ms = radius_deg, horizon_ms, ms
        self._was_lost = not history.has_gaze
        return radius_deg if radius_deg < self.max_deg else self.max_deg

    def learn(self, totals: Totals) -> None:
        if 2 * totals.garbage <= totals.replies:
            self._learn_scale(totals)
            if self._fallback:
                self._fallback.learn(totals.errors_deg, totals.seconds)

    def apply(self) -> None:
        """Makes what has been learnt count, from the next reply on."""
        self._growth = expm1(self._log_scale)
        self.gain = self._fallback.gain if self._fallback else 1.0

    def _steadied(self, radius_deg: float, horizon_ms: float) -> float:
        limit = MAX_STILL_STEP_DEG + _UNSURE_DEG_PER_MS * abs(horizon_ms - self.horizon_ms)
        step = radius_deg - self.uncapped_deg
        return radius_deg if abs(step) < limit else self.uncapped_deg + copysign(limit, step)

    def _learn_scale(self, totals: Totals) -> None:
        """Moves the scale by the misses beyond those allowed, by less as evidence builds up."""
        mean_deg = totals.hold_last_deg / totals.replies
        if mean_deg > _AWAKENING * self._usual_deg and self._log_scale < 0.0:
            # What was learnt from a headset on a desk doesn't hold for its wearer.
            self._log_scale = self._evidence = 0.0
        self._usual_deg += (0.1 if self._evidence else 1.0) * (mean_deg - self._usual_deg)
        weight = min(1.0, (1.0 + totals.seconds * _INDEPENDENT_HZ) / totals.replies)
        counted = totals.moved if self._counts_all else totals.visible_moved
        allowed = weight * (1.0 - self._coverage) * counted
        misses = weight * (totals.missed if self._counts_all else totals.visible_missed)
        self._evidence = min(self._evidence + allowed, _MAX_MISSES)
        log_scale = self._log_scale + (misses - allowed) / (_PRIOR_MISSES + self._evidence)
        self._log_scale = min(max(log_scale, _MIN_LOG_SCALE), _MAX_LOG_SCALE)


class Scorer:
    """Keeps one session's samples and replies until the replies can be scored."""

    __slots__ = (
        "_counts_from_ms", "_replied_ms", "_replies", "_samples", "batch_end_ms", "calibration",
        "on_scores", "queue",
    )  # fmt: skip

    def __init__(self, calibration: Calibration) -> None:
        self.on_scores: list[Callable[[Scores], object]] = []
        self.queue: ScoreQueue | None = None
        """Where a batch waits for others. Without one, `add_reply` scores it alone."""
        self._replied_ms = -inf
        self.batch_end_ms = _FIRST_BATCH_MS - _GRACE_MS
        """It is infinite once the batch has been scored."""
        self._counts_from_ms = _FIRST_BATCH_MS
        self.calibration = calibration
        self._samples, self._replies = bytearray(), bytearray()

    def add_sample(self, gaze: Angles | None, ms: float) -> None:
        if len(self._samples) > _MAX_SAMPLE_BYTES:
            self.score()
        theta, phi = gaze or _NO_GAZE
        self._samples += _pack_sample(ms, theta, phi)

    def add_reply(self, theta: float, phi: float, ms: float) -> None:
        """Notes the prediction that went with the last radius."""
        calibration = self.calibration
        if ms != self._replied_ms:  # a repeated sample counts once
            self._replied_ms = ms
            self._replies += _pack_reply(
                ms, calibration.horizon_ms, theta, phi, calibration.uncapped_deg, calibration.gain
            )
        if ms > self._counts_from_ms:
            if self.queue:
                self.queue.pop(self, None)
            if self.batch_end_ms < inf:
                _score({self: self.batch_end_ms})
            calibration.apply()
            self._counts_from_ms = ms + min(_FIRST_BATCH_MS + _BATCH_GROWTH * ms, _MAX_BATCH_MS)
            self.batch_end_ms = self._counts_from_ms - _GRACE_MS
        elif ms > self.batch_end_ms and self.queue is not None:
            self.queue[self] = self.batch_end_ms

    def score(self) -> None:
        """Scores all the replies whose time has come."""
        if self._samples:
            _score({self: inf})

    def take_due(self, until_ms: float) -> tuple[Floats, Floats]:
        """Returns the samples, and the replies that can be scored. It keeps what the rest need."""
        samples = np.frombuffer(self._samples).reshape(-1, 3)
        replies = np.frombuffer(self._replies).reshape(-1, 6)
        ms = samples[:, 0]
        is_due = replies[:, 0] + replies[:, 1] < min(ms[-1], until_ms) - 500 * SPAN_S
        # Those that have waited for half the most samples are given up, to bound the memory.
        waiting = replies[~is_due & (replies[:, 0] >= ms[1 - _MAX_BATCH_SAMPLES // 2 :][0])]
        first = ms.searchsorted(waiting[0, 0] if len(waiting) else inf) - NOISE_SAMPLES
        self._samples, self._replies = bytearray(samples[max(first, 0) :]), bytearray(waiting)
        return samples, replies[is_due]


class ScoreQueue(dict[Scorer, float]):
    """Batches that wait to be scored, oldest first, each with its end."""

    def score_some(self, at_least: int = _SCORED_TOGETHER) -> None:
        if len(self) >= at_least:
            oldest = dict(islice(self.items(), _SCORED_TOGETHER))
            for scorer in oldest:
                del self[scorer]
                scorer.batch_end_ms = inf
            _score(oldest)


def _score(until_ms: Mapping[Scorer, float]) -> None:
    results = score_sessions([scorer.take_due(ms) for scorer, ms in until_ms.items()])
    for scorer, result in zip(until_ms, results, strict=True):
        if result:
            scores, totals = result
            scorer.calibration.learn(totals)
            sent_deg = np.minimum(scores.radius_deg, scorer.calibration.max_deg)
            sent = scores._replace(radius_deg=sent_deg)
            for notify in scorer.on_scores:
                notify(sent)
