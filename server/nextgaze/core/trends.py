"""What ten samples can't tell the model: running figures of this eye, after those of its tracker.

Each is a few scalar operations a sample, and depends on nothing but the samples. Steps are complex
numbers, θ + iφ, in degrees.
"""

from struct import Struct

from nextgaze.core.habits import HABIT_COLUMNS, Habits

_EYE_COLUMNS = [
    "fixation_ms",
    "saccade_ms",
    "seen_ms",  # since the last blink
    "theta_leap", "phi_leap",  # the saccade under way, or else the last
    "theta_glide", "phi_glide",  # the slip outside saccades, in degrees a millisecond
    "theta_quick", "phi_quick",  # the gaze less its running mean, over 12 ms,
    "theta_slow", "phi_slow",  # over 60 ms
    "theta_far", "phi_far",  # and over 2 s
]  # fmt: skip
TREND_COLUMNS = [*HABIT_COLUMNS, *_EYE_COLUMNS]

_ROW = Struct(f"{4 * len(HABIT_COLUMNS)}s{len(_EYE_COLUMNS)}f")
_SACCADE_DEG_PER_MS = 0.04
_LONGEST_MS = 2000.0


class Trends:
    """`row` holds the columns. Its habits leave out the newest step, so no reply waits for them."""

    __slots__ = (
        "_far", "_fixation_ms", "_glide", "_habits", "_leap", "_moving", "_quick", "_saccade_ms",
        "_seen_ms", "_slow", "_unlearnt", "row",
    )  # fmt: skip

    def __init__(self) -> None:
        self._habits = Habits()
        self._unlearnt: tuple[complex, complex, float, float, float] | None = None
        self._far = 0j
        self.resume()

    def resume(self) -> None:
        """Forgets what the eye was doing, after a blink, and keeps what the tracker is like."""
        self.learn()
        self._habits.resume()
        self._moving = self._fixation_ms = self._saccade_ms = self._seen_ms = 0.0
        self._leap = self._glide = self._quick = self._slow = 0j
        self.row = _ROW.pack(
            self._habits.row, *[0.0] * (len(_EYE_COLUMNS) - 2), self._far.real, self._far.imag
        )

    def add(self, step: complex, drift: complex, span_ms: float, gap_ms: float) -> None:
        """Enters a change of gaze, `span_ms` after the last change and `gap_ms` after a sample."""
        if self._unlearnt:
            self.learn()
        habits, turned = self._habits, drift * span_ms
        slip = step - turned
        # A soft threshold, so that rounding in a client's encoding can't flip it.
        threshold_deg = 2.0 * habits.noise_deg + _SACCADE_DEG_PER_MS * span_ms + 0.4 * abs(turned)
        excess = abs(slip) / (threshold_deg + 1e-9)
        excess *= excess
        calm = 1.0 / (1.0 + excess * excess)
        moving = 1.0 - calm
        fade = _LONGEST_MS / (_LONGEST_MS + span_ms)  # keeps every sum bounded
        self._fixation_ms = fixation_ms = (self._fixation_ms + span_ms) * (calm * fade)
        self._saccade_ms = saccade_ms = (self._saccade_ms + span_ms) * (moving * fade)
        self._seen_ms += span_ms
        kept = fade * (calm + moving * self._moving)
        self._leap = leap = self._leap * kept + slip * (moving * moving)
        glide = self._glide
        self._glide = glide = glide + (slip - glide * span_ms) * (calm * calm / (span_ms + 120.0))
        self._quick = quick = (self._quick + step) * (12.0 / (12.0 + span_ms))
        self._slow = slow = (self._slow + step) * (60.0 / (60.0 + span_ms))
        self._far = far = (self._far + step) * fade
        self._moving, self._unlearnt = moving, (step, drift, span_ms, gap_ms, moving)
        self.row = _ROW.pack(
            habits.row, fixation_ms, saccade_ms,
            self._seen_ms if self._seen_ms < _LONGEST_MS else _LONGEST_MS,
            leap.real, leap.imag, glide.real, glide.imag, quick.real, quick.imag,
            slow.real, slow.imag, far.real, far.imag,
        )  # fmt: skip

    def learn(self) -> None:
        """Does now what the next `add` would have to do first. No result depends on it."""
        if self._unlearnt:
            self._habits.add(*self._unlearnt)
            self._unlearnt = None
