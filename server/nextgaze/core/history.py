"""What a session has seen, as the model reads it: a few numbers for each sample, and a state.

Rows are bytes of float32, so that a batch is one `join`. Training reads the same rows.
"""

from collections import deque
from itertools import pairwise
from math import dist, hypot, inf, tan
from statistics import median
from struct import Struct

from nextgaze.core.clock import USUAL_GAP_MS
from nextgaze.core.frames import Image, Picture, cut_patches
from nextgaze.core.geometry import RADIANS, SAME_DEG, Angles, Quaternion, Vector, drift, turn_deg
from nextgaze.core.manifest import COLUMNS, WINDOW, Manifest

# No limit in ms is a multiple of a tracker's period, where rounding in `t` would decide.
HUNG_MS = 121.7
"""A live tracker's noise changes its value sooner than this, even at 30 Hz with a sample lost."""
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
_Point = tuple[float, complex]
"""A time in ms, and θ + φi."""


class History:
    """The session adds a sample's pose, frame and gaze, in that order. The model does the rest.

    `rows` are the samples that come after `state`. Running the model leaves only the newest there,
    so that it can be asked about again, and puts the state that follows it in `next_state`.
    """

    __slots__ = (
        "_drift", "_frame_gap_ms", "_frame_ms", "_has_new_frame", "_has_turn", "_images",
        "_needs_frames", "_owes_window", "_pack_sample", "_patch", "_pose", "_pose_ms", "_tangents",
        "_trail", "_turn_rate", "_unseen_ms", "_window", "count", "frame_runs", "frames", "gazes",
        "has_gaze", "is_still", "last_good", "lost_ms", "next_state", "output", "prepared", "query",
        "rows", "state", "unchanged_ms",
    )  # fmt: skip

    def __init__(self, manifest: Manifest, last_good: Angles | None = None) -> None:
        self.gazes: deque[_Point] = deque(maxlen=WINDOW)
        self.frames: deque[bytes] = deque(maxlen=WINDOW)
        """The last ten frames, at the model's size."""
        self.count = 0
        self.last_good = last_good
        self.has_gaze = False
        self.lost_ms = 0.0
        self.unchanged_ms = 0.0
        self.is_still = False
        """Whether the gaze has stayed close to where it is now. The region is then kept steady."""
        self._trail: deque[_Point] = deque()  # the gaze of the last STILL_MS
        self._unseen_ms = inf  # the time of the first sample, or of the newest without gaze

        self.state = bytes(4 * manifest.state_size)
        self.next_state: bytes | None = None
        self.rows: list[bytes] = []
        self.frame_runs: list[FrameRun] = []
        self.query = _pack_query(0, 0, 0)
        self.output: tuple[float, ...] = ()
        """The steps in θ and φ and the radius, or nothing if the model failed."""
        self.prepared: tuple[bytes, bytes] | None = None
        """See `Model.look_ahead`."""

        frame = manifest.frame
        self._window = range(-frame.window if frame else 0, 0)
        self._patch = (frame.patch.width, frame.patch.height) if frame and frame.patch else None
        self._images: deque[Image] = deque(maxlen=len(self._window) if self._patch else 0)
        # Each row ends with room for what `frame.onnx` makes of the sample's frame.
        room = 4 * frame.features if frame else 0
        self._pack_sample = Struct(f"{len(COLUMNS['sample'])}f{room}x").pack
        self._needs_frames = manifest.needs_frames
        self._pose: Quaternion | None = None
        self._pose_ms = self._frame_ms = self._frame_gap_ms = 0.0
        self._turn_rate: Vector = (0.0, 0.0, 0.0)
        self._drift = self._tangents = 0.0, 0.0
        self._has_turn = self._has_new_frame = self._owes_window = False

    def add_pose(self, pose: Quaternion | None, ms: float) -> None:
        """Poses may have a rate of their own, so None only means that there is no new one."""
        gap_ms = ms - self._pose_ms
        if not self._pose or abs(gap_ms) > MAX_POSE_AGE_MS:
            self._pose, self._pose_ms = pose, ms
            self._has_turn, self._drift = False, (0.0, 0.0)
        elif pose and gap_ms >= MIN_POSE_GAP_MS:
            x, y, z = turn_deg(self._pose, pose)
            if (angle_deg := hypot(x, y, z)) >= SAME_DEG:
                rate = x / gap_ms, y / gap_ms, z / gap_ms
                # A snap turn or a recentring moves the pose and not the head, whose turn goes on.
                jolt = dist(rate, self._turn_rate) - _JITTER_DEG_PER_MS - _NECK_DEG_PER_MS2 * gap_ms
                is_smooth = jolt < 0.5 * hypot(*self._drift)
                if is_smooth and angle_deg < _MAX_TURN_DEG_PER_MS * gap_ms:
                    self._drift = drift(rate, self.last_good or (0.0, 0.0))
                self._pose, self._pose_ms, self._turn_rate, self._has_turn = pose, ms, rate, True

    def add_frame(self, picture: Picture, ms: float) -> None:
        """A frame that is no newer than the last is ignored."""
        gap_ms = ms - self._frame_ms
        if self._window and (gap_ms >= SAME_TIME_MS or not self.frames):
            view, image, self._tangents = picture
            self.frames.append(view)
            self._images.append(image)
            self._frame_ms, self._frame_gap_ms, self._has_new_frame = ms, gap_ms, True

    def add_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> None:
        """Completes a sample. Without gaze, and across a blink or a hang, it has no step."""
        if self.next_state is not None:
            self.state, self.next_state, self.rows = self.next_state, None, []
        before_theta, before_phi = self.last_good or (0.0, 0.0)
        has_step = self._note_gaze(gaze, gap_ms, ms)
        theta, phi = gaze or (before_theta, before_phi)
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

    def usual_gap_ms(self) -> float:
        gaps_ms = [later_ms - ms for (ms, _), (later_ms, _) in pairwise(self.gazes)]
        return median(gaps_ms or [USUAL_GAP_MS])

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
                self._images += [*self._images][-1:]
            return False
        if self._frame_gap_ms > MAX_FRAME_AGE_MS or ms - self._frame_ms > MAX_FRAME_AGE_MS:
            return False
        if (count := len(self.frames)) == 1 or count < len(self._window):
            return False
        self._queue_frame(len(self.rows))
        return True

    def _queue_frame(self, index: int) -> None:
        # A late frame is matched with where the eye was when it was drawn.
        for gaze_ms, gaze in reversed(self.gazes):  # noqa: B007
            if gaze_ms < self._frame_ms + SAME_TIME_MS:
                break
        tan_x, tan_y = self._tangents
        x, y = tan(gaze.real * RADIANS) / tan_x, tan(gaze.imag * RADIANS) / tan_y
        gap_ms = max(self._frame_gap_ms, _MIN_FRAME_GAP_MS)
        self.frame_runs.append((
            index,
            b"".join(map(self.frames.__getitem__, self._window)),
            cut_patches(self._images, x, y, self._patch) if self._patch else b"",
            _pack_camera(gap_ms, tan_x, tan_x / gap_ms, tan_y / gap_ms, x, y),
        ))  # fmt: skip

    def _note_gaze(self, gaze: Angles | None, gap_ms: float, ms: float) -> bool:
        """Follows losses, hangs and stillness. Returns whether the eye stepped here."""
        before = self.last_good or (0.0, 0.0)
        theta, phi = gaze or before
        here, trail, since_ms = theta + phi * 1j, self._trail, ms - STILL_MS
        self.gazes.append(point := (ms, here))
        self.count += 1
        if gaze is None:
            self.has_gaze = self.is_still = False
            self.lost_ms += gap_ms
            self.unchanged_ms, self._unseen_ms = 0.0, ms
            return False
        if not self.has_gaze:  # the first gaze, or its return
            self.has_gaze, self.last_good, self.lost_ms = True, gaze, 0.0
            self._trail, self._unseen_ms = deque([point]), min(self._unseen_ms, ms)
            return False
        step_deg, self.last_good = dist(gaze, before), gaze
        if ms - trail[-1][0] > _TRAIL_GAP_MS:
            trail.append(point)
        while trail[0][0] <= since_ms:
            trail.popleft()
        # Away from the centre, a degree of θ or φ is less than a degree of arc.
        limit_deg = STILL_DEG * (1.0 + (theta * theta + phi * phi) / 5000.0)
        for _, earlier in trail:
            if abs(earlier - here) > limit_deg:
                self.is_still = False
                break
        else:
            self.is_still = step_deg <= limit_deg and self._unseen_ms <= since_ms
        was_hung = self.unchanged_ms >= HUNG_MS
        self.unchanged_ms = self.unchanged_ms + gap_ms if step_deg < SAME_DEG else 0.0
        return step_deg < SAME_DEG or not was_hung
