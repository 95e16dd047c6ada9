"""What a session has seen, as the model reads it: a few numbers for each sample, and a state.

Rows are bytes of float32, so that a batch is one `join`. Training reads the same rows.
"""

from collections import deque
from math import dist, hypot, inf, tan
from struct import Struct

from nextgaze.core.frames import Picture, cut_patches
from nextgaze.core.geometry import RADIANS, Angles, Quaternion, Vector, drift, turn_deg
from nextgaze.core.manifest import COLUMNS, WINDOW, Manifest

# No limit in ms is a multiple of a tracker's period, where rounding in `t` would decide.
HUNG_MS = 121.7
"""A live tracker's noise changes its value sooner than this, even at 30 Hz with a sample lost."""
SAME_DEG = 2e-4
"""Above the rounding of a vector in float32, and below any tracker's resolution."""
MIN_POSE_GAP_MS = 6.55  # over less, jitter in the times swamps the head's speed
MAX_POSE_AGE_MS = 121.7
MAX_FRAME_AGE_MS = 247.3
SAME_TIME_MS = 1e-3
MIN_GAP_MS = 1.0
"""A shorter gap counts as this long, since it is more likely a burst than a faster tracker."""

STILL_MS, STILL_DEG = 137.3, 1.1
"""The promise of steadiness is for 150 ms within 1°. These leave it a margin."""

_TRAIL_GAP_MS = 3.7  # closer samples would only lengthen the search
_MIN_FRAME_GAP_MS = 5.0  # no display is faster, so a smaller gap is an error in the times
# A neck speeds up by under 4,000°/s², and 100°/s leaves room for jitter in the times.
_JITTER_DEG_PER_MS, _NECK_DEG_PER_MS2 = 0.1, 0.004
_MAX_TURN_DEG_PER_MS = 0.9

_pack_camera, _pack_query = (Struct(f"{len(COLUMNS[n])}f").pack for n in ("camera", "query"))

FrameRun = tuple[int, bytes, bytes, bytes]
"""The index of a sample in `rows`, and the pixels, patches and camera row of its new frame."""


class _Trail:
    """The gaze points of the last moments, which tell whether the eye is still."""

    def __init__(self) -> None:
        self._points: deque[complex] = deque()  # θ + φi
        self._times_ms: deque[float] = deque()
        self._unseen_ms = inf  # the time of the first sample, or of the newest without gaze

    def clear(self, ms: float) -> None:
        self._points.clear()
        self._times_ms.clear()
        self._unseen_ms = ms

    def add(self, gaze: Angles, step_deg: float, ms: float) -> bool:
        """Returns whether the gaze has stayed close to this point."""
        points, times_ms, since_ms = self._points, self._times_ms, ms - STILL_MS
        theta, phi = gaze
        here = theta + phi * 1j
        if not points or ms - times_ms[-1] > _TRAIL_GAP_MS:
            points.append(here)
            times_ms.append(ms)
        while times_ms[0] <= since_ms:
            points.popleft()
            times_ms.popleft()
        if self._unseen_ms > since_ms:
            self._unseen_ms = min(self._unseen_ms, ms)
            return False
        # Away from the centre, a degree of θ or φ is less than a degree of arc.
        limit_deg = STILL_DEG * (1.0 + (theta * theta + phi * phi) / 5000.0)
        for point in points:
            if abs(point - here) > limit_deg:
                return False
        return step_deg <= limit_deg


class History:
    """The session adds a sample's pose, frame and gaze, in that order. The model does the rest.

    `rows` are the samples that come after `state`. Running the model leaves only the newest there,
    so that it can be asked about again, and puts the state that follows it in `next_state`.
    """

    def __init__(self, manifest: Manifest, last_good: Angles | None = None) -> None:
        self.gazes: deque[tuple[float, Angles]] = deque(maxlen=WINDOW)
        """The last ten gaze points, each after its time in ms."""
        self.frames: deque[Picture] = deque(maxlen=WINDOW)
        self.count = 0
        self.last_good = last_good
        self.has_gaze = False
        self.lost_ms = 0.0
        self.unchanged_ms = 0.0
        self.is_still = False
        """Whether the gaze has stayed close to where it is now. The region is then kept steady."""
        self._trail = _Trail()

        self.state = bytes(4 * manifest.state_size)
        self.next_state: bytes | None = None
        self.rows: list[bytes] = []
        self.frame_runs: list[FrameRun] = []
        self.query = _pack_query(0, 0, 0)
        self.output: tuple[float, ...] = ()
        """The steps in θ and φ and the radius, or nothing if the model failed."""
        self.prepared: tuple[bytes, bytes] | None = None
        """See `Model.look_ahead`."""

        self._window = range(-manifest.frame.window if manifest.frame else 0, 0)
        self._patch = manifest.frame.patch if manifest.frame else None
        # Each row ends with room for what `frame.onnx` makes of the sample's frame.
        room = 4 * manifest.frame.features if manifest.frame else 0
        self._pack_sample = Struct(f"{len(COLUMNS['sample'])}f{room}x").pack
        self._needs_frames = manifest.needs_frames
        self._pose: Quaternion | None = None
        self._pose_ms = self._frame_ms = self._frame_gap_ms = 0.0
        self._turn_rate: Vector = (0.0, 0.0, 0.0)
        self._drift = 0.0, 0.0
        self._has_turn = self._has_new_frame = self._owes_window = False

    def add_pose(self, pose: Quaternion | None, ms: float) -> None:
        """Poses may have a rate of their own, so None only means that there is no new one."""
        gap_ms = ms - self._pose_ms
        if not self._pose or abs(gap_ms) > MAX_POSE_AGE_MS:
            self._pose, self._pose_ms = pose, ms
            self._has_turn, self._drift = False, (0.0, 0.0)
        elif pose and gap_ms >= MIN_POSE_GAP_MS:
            x, y, z = turn_deg(self._pose, pose)
            if hypot(x, y, z) >= SAME_DEG:
                rate = x / gap_ms, y / gap_ms, z / gap_ms
                # A snap turn or a recentring moves the pose and not the head, whose turn goes on.
                if self._is_head_turn(rate, gap_ms):
                    self._drift = drift(rate, self.last_good or (0.0, 0.0))
                self._pose, self._pose_ms, self._turn_rate, self._has_turn = pose, ms, rate, True

    def add_frame(self, picture: Picture, ms: float) -> None:
        """A frame that is no newer than the last is ignored."""
        gap_ms = ms - self._frame_ms
        if self._window and (gap_ms >= SAME_TIME_MS or not self.frames):
            self.frames.append(picture)
            self._frame_ms, self._frame_gap_ms, self._has_new_frame = ms, gap_ms, True

    def add_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> None:
        """Completes a sample. Without gaze, and across a blink or a hang, it has no step."""
        if self.next_state is not None:
            self.state, self.next_state, self.rows = self.next_state, None, []
        before_theta, before_phi = self.last_good or (0.0, 0.0)
        has_step = self._note_gaze(gaze, gap_ms, ms)
        theta, phi = gaze = gaze or (before_theta, before_phi)
        self.gazes.append((ms, gaze))
        has_frame = (self._has_new_frame or self._needs_frames) and self._note_frame(ms)
        if gap_ms < MIN_GAP_MS:
            gap_ms = MIN_GAP_MS
        per_ms = 1.0 / gap_ms if has_step else 0.0
        theta_drift, phi_drift = self._drift
        self.rows.append(
            self._pack_sample(
                gap_ms, self.has_gaze, has_step, self.is_still, theta, phi,
                (theta - before_theta) * per_ms, (phi - before_phi) * per_ms,
                self._has_turn, ms - self._pose_ms if self._has_turn else 0.0,
                theta_drift, phi_drift,
                has_frame, ms - self._frame_ms if has_frame else 0.0,
            )
        )  # fmt: skip

    def ask(self, horizon_ms: float, log_odds: float, is_visible: bool) -> None:
        """Sets what the model is to predict from the newest sample."""
        self.query = _pack_query(horizon_ms, log_odds, is_visible)
        if self._owes_window and len(self.frames) == WINDOW:
            self._owes_window = False
            self._queue_frame(len(self.rows) - 1)

    def reset_state(self) -> None:
        """Forgets what the model knew, after it has failed."""
        self.state, self.next_state = bytes(len(self.state)), None
        self.rows, self.frame_runs, self.output = self.rows[-1:], [], ()
        self._owes_window = self._needs_frames

    def _note_frame(self, ms: float) -> bool:
        """Returns whether the model will read a frame with this sample."""
        is_new, self._has_new_frame = self._has_new_frame, False
        if self._needs_frames:  # such a model reads whole windows, and only when it is asked
            self._owes_window = True
            if self.frames and not is_new:
                self.frames.append(self.frames[-1])
            return False
        if self._frame_gap_ms > MAX_FRAME_AGE_MS or ms - self._frame_ms > MAX_FRAME_AGE_MS:
            return False
        if len(self.frames) == 1 or len(self.frames) < len(self._window):
            return False
        self._queue_frame(len(self.rows))
        return True

    def _queue_frame(self, index: int) -> None:
        # A late frame is matched with where the eye was when it was drawn.
        for gaze_ms, (theta, phi) in reversed(self.gazes):  # noqa: B007
            if gaze_ms < self._frame_ms + SAME_TIME_MS:
                break
        window = [self.frames[at] for at in self._window]
        _, _, tan_x, tan_y = window[-1]
        x, y = tan(theta * RADIANS) / tan_x, tan(phi * RADIANS) / tan_y
        gap_ms = max(self._frame_gap_ms, _MIN_FRAME_GAP_MS)
        self.frame_runs.append((
            index,
            b"".join([picture[0] for picture in window]),
            cut_patches(window, x, y, self._patch) if self._patch else b"",
            _pack_camera(gap_ms, tan_x, tan_x / gap_ms, tan_y / gap_ms, x, y),
        ))  # fmt: skip

    def _note_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> bool:
        """Follows losses, hangs and stillness. Returns whether the eye stepped here."""
        before, had_gaze, unchanged_ms = self.last_good, self.has_gaze, self.unchanged_ms
        self.count += 1
        self.has_gaze, self.unchanged_ms = gaze is not None, 0.0
        if not gaze:
            self.lost_ms += gap_ms
            self.is_still = False
            self._trail.clear(ms)
            return False
        self.last_good, self.lost_ms = gaze, 0.0
        step_deg = dist(gaze, before) if before and had_gaze else inf
        self.is_still = self._trail.add(gaze, step_deg, ms)
        if step_deg < SAME_DEG:
            self.unchanged_ms = unchanged_ms + gap_ms
            return True
        return had_gaze and unchanged_ms < HUNG_MS

    def _is_head_turn(self, rate: Vector, gap_ms: float) -> bool:
        max_change = _JITTER_DEG_PER_MS + _NECK_DEG_PER_MS2 * gap_ms + 0.5 * hypot(*self._drift)
        return hypot(*rate) < _MAX_TURN_DEG_PER_MS and dist(rate, self._turn_rate) < max_change
