"""Serves bundles of formats 1 and 2, whose graphs have no state and read hand-made features.

Only such bundles load this module. Its arithmetic is frozen, and a stored row of numbers pins it.
Steps in θ and φ are complex numbers, in degrees.
"""

from collections.abc import Sequence
from math import dist, log
from struct import Struct, pack
from typing import Any

from nextgaze.core.frames import Picture
from nextgaze.core.geometry import SAME_DEG, Angles, Quaternion
from nextgaze.core.history import MAX_FRAME_AGE_MS, SAME_TIME_MS, FrameRun, History
from nextgaze.core.manifest import WINDOW, Manifest
from nextgaze.inference.bundle import check_columns
from nextgaze.inference.model import Model

COLUMNS = {
    "gaze": [
        "gap_ms", "stepped", "theta", "phi", "theta_step", "phi_step", "theta_slip", "phi_slip",
        "step_deg", "slip_deg",
    ],
    "head": ["gap_ms", "trust", "theta_drift", "phi_drift"],
    "query": [
        "horizon_ms", "log_odds", "from_frames", "motion_age_ms", "unchanged_ms",
        # Statistics of the tracker, over the last five seconds.
        "settled", "pace_ms", "repeats", "noise_deg", "smoothness", "carry", "follows", "trails",
        "busy",
        # Features of the gaze: the saccade's displacement, the drift, and the gaze less its means.
        "fixation_ms", "saccade_ms", "seen_ms", "theta_leap", "phi_leap", "theta_glide",
        "phi_glide", "theta_quick", "phi_quick", "theta_slow", "phi_slow", "theta_far", "phi_far",
    ],
}  # fmt: skip

_GAZE, _HEAD = (Struct(f"{len(COLUMNS[ring])}f") for ring in ("gaze", "head"))
_STATISTICS_MS, _FEATURES_MS = 5000.0, 2000.0
_MAX_LOG_ODDS = log(99)
_VISIBLE_LOG_ODDS = log(5)  # about a fifth of these models' misses are outside saccades


class LegacyModel(Model):
    _camera_size = 3

    def _load_prediction(self) -> None:
        self._history_type = LegacyHistory
        check_columns(self.manifest, COLUMNS)
        sizes = {name: len(COLUMNS[name]) * WINDOW for name in ("gaze", "head")}
        sizes |= {"frames": len(LegacyHistory(self.manifest).features) // 4}
        sizes |= {"query": len(COLUMNS["query"])}
        row = sizes["gaze"] + sizes["head"] + sizes["query"]
        self._step = self._load("predict", {**sizes, "row": row}, [3])
        if "row" in self._step.input_sizes and sizes["frames"] not in (0, sizes["head"]):
            raise ValueError("row needs the frames' results to be the size of the head's ring")

    def _predict(self, histories: Sequence[Any]) -> tuple[Sequence[bytes], Sequence[bytes]]:
        if runs := [(history, run) for history in histories for run in history.take_frames()]:
            for (history, _), features in zip(runs, self._read_frames(runs), strict=True):
                history.features = history.features[len(features) :] + features
        (outputs,) = self._step.run(*zip(*[each.inputs() for each in histories], strict=True))
        # These graphs weren't trained for warming up, so the session's own radius stands then.
        return [
            output if each.is_warm() else pack("3f", 0, 0, 0)
            for each, output in zip(histories, outputs, strict=True)
        ], [b""] * len(histories)


class LegacyHistory(History):
    """Rings of the last ten gaze rows, head rows and frame results, oldest first."""

    def __init__(self, manifest: Manifest, last_good: Angles | None = None) -> None:
        super().__init__(manifest, last_good)
        extra = (manifest.frame and manifest.frame.model_extra) or {}
        self._wanted = manifest.frame
        self._kept = int(extra.get("kept", 1))
        self._frames_stand_in = bool(extra.get("stands_in_for_pose")) and not manifest.needs_frames
        self._gaze, self._head = bytes(WINDOW * _GAZE.size), bytes(WINDOW * _HEAD.size)
        self._trends = _GazeFeatures()
        self._drops_frames = self._from_frames = False
        self._ms = 0.0
        self._forget_frames()

    def add_pose(self, pose: Quaternion | None, ms: float) -> None:
        before_ms, before_drift = self._pose_ms, self._drift
        super().add_pose(pose, ms)
        if not self._has_turn:
            self._head = bytes(len(self._head))
        elif self._pose_ms != before_ms:
            is_real = self._drift is not before_drift
            self._head = self._head[_HEAD.size :] + _HEAD.pack(
                ms - before_ms, is_real, *self._drift
            )
        self._drops_frames = bool(pose and self._frames_stand_in and self._has_turn)
        if self._drops_frames and self.frames:
            self._forget_frames()

    def add_frame(self, picture: Picture, ms: float) -> None:
        gap_ms = ms - self._frame_ms if self.frames else 0.0
        if self._wanted and not self._drops_frames and (gap_ms >= SAME_TIME_MS or not self.frames):
            self._frame_ms, self._has_new_frame = ms, True
            self._push_frame(picture[0], pack("3f", min(gap_ms, 1000.0), *picture[2]))

    def add_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> None:
        if self._needs_frames and self.frames and not self._has_new_frame:
            self._push_frame(self.frames[-1], self._camera)
        before, span_ms = self.last_good or (0.0, 0.0), self.unchanged_ms + gap_ms
        step = slip = 0j
        if (has_step := self._note_gaze(gaze, gap_ms, ms)) and gaze:
            step, drift = complex(*gaze) - complex(*before), complex(*self._drift)
            slip = step - drift * gap_ms
            if dist(gaze, before) >= SAME_DEG:
                self._trends.add(step, drift, span_ms, gap_ms)
        else:
            self._trends.resume()
        self._gaze = self._gaze[_GAZE.size :] + _GAZE.pack(
            gap_ms, has_step, *(gaze or before), *_parts(step, slip), abs(step), abs(slip)
        )
        self._ms, self._has_new_frame = ms, False

    def ask(self, horizon_ms: float, log_odds: float, is_visible: bool) -> None:
        age_ms = self._ms - self._frame_ms
        self._from_frames = not self._has_turn and bool(self.frames) and age_ms < MAX_FRAME_AGE_MS
        age_ms = self._ms - self._pose_ms if self._has_turn else age_ms * self._from_frames
        log_odds = min(log_odds - is_visible * _VISIBLE_LOG_ODDS, _MAX_LOG_ODDS)
        numbers = horizon_ms, log_odds, self._from_frames, age_ms, self.unchanged_ms
        self.query = pack("27f", *numbers, *self._trends.row())

    def is_warm(self) -> bool:
        return min(self.count, len(self.frames) if self._needs_frames else WINDOW) >= WINDOW

    def take_frames(self) -> list[FrameRun]:
        """The windows that haven't been read, if they can have an effect now."""
        if not (self.is_warm() and self.has_gaze) or (self._frames_stand_in and self._has_turn):
            return []
        runs, self.frame_runs = self.frame_runs, []
        return runs

    def inputs(self) -> tuple[bytes, ...]:
        """`gaze`, `head`, `frames` and `query` for format 1, and `row` for format 2."""
        query = self.query.ljust(4 * len(COLUMNS["query"]), b"\0")
        row = self._gaze + (self.features if self._from_frames else self._head) + query
        return self._gaze, self._head, self.features, query, row

    def _forget_frames(self) -> None:
        self.frames.clear()
        self.frame_runs = []
        self.features = bytes(4 * self._kept * self._wanted.features if self._wanted else 0)

    def _push_frame(self, view: bytes, camera: bytes) -> None:
        self.frames.append(view)
        self._camera, frames = camera, [self.frames[0]] * WINDOW + [*self.frames]
        self.frame_runs.append((0, b"".join([frames[at] for at in self._window]), b"", camera))
        del self.frame_runs[: -self._kept]


class _GazeFeatures:
    """Running features of the gaze, and statistics of the tracker, which lag by a step."""

    def __init__(self) -> None:
        self._total_ms = self._pace_ms = self._repeats = self._root_noise = self._smoothness = 0.0
        self._carry = self._follows = self._trails = self._busy = 0.0
        self._late_drift = self._far = 0j
        self._last: tuple[complex, complex, float, float, float] | None = None
        self.resume()

    def row(self) -> list[float]:
        return [
            self._total_ms / _STATISTICS_MS, self._pace_ms, self._repeats, self._root_noise**4,
            self._smoothness, self._carry, self._follows, self._trails, self._busy,
            self._fixation_ms, self._saccade_ms, min(self._seen_ms, _FEATURES_MS),
            *_parts(self._leap, self._glide, self._quick, self._slow, self._far),
        ]  # fmt: skip

    def resume(self) -> None:
        """Forgets what the eye was doing, after a blink, and keeps what the tracker is like."""
        self._update_statistics()
        self._moving = self._was_moving = self._fixation_ms = self._saccade_ms = self._seen_ms = 0.0
        self._slip = self._leap = self._glide = self._quick = self._slow = 0j

    def add(self, step: complex, drift: complex, span_ms: float, gap_ms: float) -> None:
        """Takes a change of gaze, `span_ms` after the last change and `gap_ms` after a sample."""
        self._update_statistics()
        slip = step - drift * span_ms
        threshold_deg = 2.0 * self._root_noise**4 + 0.04 * span_ms + 0.4 * abs(drift * span_ms)
        calm = 1.0 / (1.0 + (abs(slip) / (threshold_deg + 1e-9)) ** 4)
        moving, fade = 1.0 - calm, _FEATURES_MS / (_FEATURES_MS + span_ms)
        self._fixation_ms = (self._fixation_ms + span_ms) * calm * fade
        self._saccade_ms = (self._saccade_ms + span_ms) * moving * fade
        self._seen_ms += span_ms
        self._leap = self._leap * fade * (calm + moving * self._moving) + slip * moving**2
        self._glide += (slip - self._glide * span_ms) * calm**2 / (span_ms + 120.0)
        self._quick = (self._quick + step) * 12.0 / (12.0 + span_ms)
        self._slow = (self._slow + step) * 60.0 / (60.0 + span_ms)
        self._far = (self._far + step) * fade
        self._moving, self._last = moving, (step, drift, span_ms, gap_ms, moving)

    def _update_statistics(self) -> None:
        if not self._last:
            return
        (step, drift, span_ms, gap_ms, moving), self._last = self._last, None
        turned = drift * span_ms
        slip, before = step - turned, self._slip
        along = (slip * before.conjugate()).real
        self._total_ms = min(self._total_ms + span_ms, _STATISTICS_MS)
        weight = span_ms / self._total_ms
        self._pace_ms += weight * (span_ms - self._pace_ms)
        self._repeats += weight * (1.0 - gap_ms / span_ms - self._repeats)
        self._root_noise += weight * (abs(slip - before) ** 0.25 - self._root_noise)
        self._smoothness += weight * (along / (abs(slip * before) + 1e-4) - self._smoothness)
        self._follows += weight * ((abs(step) - abs(slip)) / (abs(turned) + 0.05) - self._follows)
        self._late_drift += (drift - self._late_drift) * span_ms / (span_ms + 60.0)
        late = self._late_drift * span_ms
        gain = (abs(slip) - abs(step - late)) / (abs(turned - late) + 0.02)
        self._trails += weight * (gain - self._trails)
        carried = 2.0 * along / (abs(slip) ** 2 + abs(before) ** 2 + 1e-4)
        self._carry += 0.03 * self._was_moving * (carried - self._carry)
        self._busy += weight * (moving - self._busy)
        self._slip, self._was_moving = slip, moving


def _parts(*numbers: complex) -> list[float]:
    return [part for number in numbers for part in (number.real, number.imag)]
