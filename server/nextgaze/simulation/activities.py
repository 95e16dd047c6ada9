"""What wearers do besides looking at a still scene: follow things, walk and ride.

Each activity is laid over a recording of someone looking around, which may be synthetic or real.
Positions in the view are complex numbers, θ + iφ, in degrees.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from nextgaze.recordings.recording import Floats, Recording, last_true_rows
from nextgaze.simulation.eye import RATE_HZ, Path, catch_up, low_pass, wander
from nextgaze.simulation.head import rotations, stride
from nextgaze.simulation.tracker import Tracker, interpolate

Activity = Literal["looking", "following", "locked", "walking", "riding", "mixed"]
"""A `locked` target is fixed to the view, and `mixed` changes between following and looking around.

`walking` is looking around on foot. The others but `looking` are on foot a third of the time.
"""
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)

_MAX_TARGET_DEG = 35.0  # from the middle of the view


@dataclass(frozen=True)
class Motion:
    """A recording, and what a camera needs to know to draw the wearer's view."""

    recording: Recording
    target: Floats | None = None
    """(n, 2): θ and φ of the thing that is followed."""
    scenery_deg: Floats | None = None
    """(n,): how far a vehicle has turned, which the head's pose leaves out."""

    def observe(self, tracker: Tracker, rng: Generator) -> "Motion":
        """As a tracker reports it. What is drawn keeps in step with the pose, not the gaze."""
        seen = tracker.observe(self.recording, rng)
        at, t = seen.t + tracker.lag_ms / 1e3, self.recording.t
        return Motion(
            seen,
            None if self.target is None else interpolate(at, t, self.target),
            None if self.scenery_deg is None else np.interp(at, t, self.scenery_deg),
        )


def perform(activity: Activity, looking: Recording, rng: Generator) -> Motion:
    """The same wearer and tracker at an activity. `looking` needs a pose in every row."""
    if activity == "walking" or (activity != "looking" and rng.random() < 0.35):
        looking = _walk(looking, rng)
    if activity == "riding":
        return _ride(looking, rng)
    if activity in ("looking", "walking"):
        return Motion(looking)
    is_locked = activity == "locked" or (activity == "mixed" and rng.random() < 0.4)
    return _follow(looking, rng, is_locked, is_mixed=activity == "mixed")


def _follow(looking: Recording, rng: Generator, is_locked: bool, is_mixed: bool) -> Motion:
    grid = _grid(looking)
    slide = _slide(looking, grid)
    # The head follows a target by heading for it, so the target is where the head will be, without
    # the head's own wobble. The more that path is smoothed, the more is left for the eye to do.
    smoothing_s = 0.0 if is_locked else 0.05 * 12 ** rng.random()
    lead = int(smoothing_s * rng.uniform(3, 4) * RATE_HZ)
    heading = low_pass(np.append(slide, np.full(lead, slide[-1])), smoothing_s * RATE_HZ, 3)[lead:]
    target = slide - heading + _flight(rng, len(grid)) + complex(*rng.normal([0, -4], [4, 5]))
    target *= np.tanh(abs(target) / _MAX_TARGET_DEG) / (abs(target) / _MAX_TARGET_DEG)

    # Reflexes cancel the head's turn at once. Pursuit of what is left comes late and falls short.
    in_world = target - slide
    gain, latency_s = 1 - 0.6 * rng.random() ** 3, 0.12 * rng.random() ** 3
    pursuit = gain * low_pass(in_world - in_world[0], latency_s / 2 * RATE_HZ, 2) + in_world[0]
    tremor = wander(rng, (len(grid), 2), rng.uniform(0.02, 0.15)) @ [1, 1j]
    eye = slide + pursuit + rng.uniform(0.02, 0.3) * tremor
    eye += catch_up(rng, eye - target, tolerance_deg=0.6 * 7 ** rng.random())

    t, gaze = looking.t, looking.gaze @ [1, 1j]
    # True motion is on the grid, and gets its lag and noise from a simulated tracker later.
    is_tracked = len(t) != len(grid)
    eye = np.interp(t - is_tracked * rng.uniform(0, 0.06), grid, eye)
    eye += is_tracked * _noise(looking, grid, slide)
    eye += complex(*rng.normal(0, 0.6, 2))  # calibration error
    share = np.interp(t, grid, _bouts(rng, len(grid))) if is_mixed else 1.0
    return Motion(
        _with_gaze(looking, gaze + share * (eye - gaze)), _columns(np.interp(t, grid, target))
    )


def _walk(looking: Recording, rng: Generator) -> Recording:
    """The head bobs with each step. The eye turns against it, by more for what is near."""
    assert looking.head is not None
    grid = _grid(looking)
    bob = interpolate(looking.t, grid, stride(rng, len(grid)))
    head = (Rotation.from_quat(looking.head) * rotations(bob)).as_quat()
    gaze: Any = (looking.gaze - rng.uniform(0.6, 1.2, 2) * bob[:, :2]) @ [1, 1j]
    return _with_gaze(replace(looking, head=head), gaze)


def _ride(looking: Recording, rng: Generator) -> Motion:
    """A vehicle turns, and the wearer either watches the scenery go by or looks about inside."""
    assert looking.head is not None
    t, grid = looking.t, _grid(looking)
    speed = 3 * 15 ** rng.random() * wander(rng, (len(grid), 1), rng.uniform(0.2, 1.5))[:, 0]
    turned = np.cumsum(speed) / RATE_HZ
    turned_deg = np.interp(t, grid, turned)
    if rng.random() < 0.5:  # the eye follows the scenery, and jumps back: optokinetic nystagmus
        dragged = -rng.uniform(0.6, 1) * turned.astype(complex)
        dragged += catch_up(rng, dragged, tolerance_deg=rng.uniform(3, 12))
        looking = _with_gaze(looking, looking.gaze @ [1, 1j] + np.interp(t, grid, dragged))
        if rng.random() < 0.7:
            return Motion(looking, scenery_deg=turned_deg)
    vehicle = Rotation.from_euler("y", turned_deg[:, None], degrees=True)
    return Motion(replace(looking, head=(vehicle * Rotation.from_quat(looking.head)).as_quat()))


def _flight(rng: Generator, count: int) -> Path:
    """A target's own motion, of up to about 30°/s: wandering, swinging, or in straight legs."""
    speed = 1.5 * 16 ** rng.random() * (rng.random() > 0.1)
    seconds = np.arange(count) / RATE_HZ
    match rng.integers(3):
        case 0:
            time_s = min(rng.uniform(0.2, 1.5), 12 / max(speed, 1))
            noise = wander(rng, (count, 2), time_s) @ [1, 0.6j]
            return np.asarray(speed * time_s * low_pass(noise, 0.1 * RATE_HZ))
        case 1:
            radians_per_s = np.maximum(rng.uniform(0.6, 5, 2), speed / 14)
            phases = np.outer(seconds, radians_per_s) + rng.uniform(0, 2 * np.pi, 2)
            return np.asarray(np.sin(phases) * speed / radians_per_s @ [1.4, rng.random() * 1j])
    corners = rng.normal(0, min(speed, 10), (count // 50 + 2, 2)) @ [1, 0.6j]
    pauses = np.flatnonzero(rng.random(len(corners) - 1) < 0.25)
    corners[pauses + 1] = corners[pauses]
    legs_s = np.maximum(abs(np.diff(corners)) / max(speed, 1), rng.uniform(0.3, 1.2))
    return np.asarray(np.interp(seconds, np.append(0, np.cumsum(legs_s)), corners))


def _bouts(rng: Generator, count: int) -> Floats:
    """1 while the target is followed and 0 between, with changes as quick as a saccade."""
    ends = np.cumsum(rng.uniform(0.4, 3) * rng.lognormal(0, 0.6, count // 50 + 2)) * RATE_HZ
    is_following = (np.searchsorted(ends, np.arange(count)) + rng.integers(2)) % 2
    return low_pass(is_following.astype(float), 0.006 * RATE_HZ, 6)


def _slide(looking: Recording, grid: Floats) -> Path:
    """How far the head's turns have moved the scenery across the view."""
    poses = Rotation.from_quat(looking.head)
    turns = (poses[:-1].inv() * poses[1:]).as_rotvec(degrees=True)
    return np.asarray(np.interp(grid, looking.t, np.append(0, np.cumsum(turns @ [1j, -1, 0]))))


def _noise(looking: Recording, grid: Floats, slide: Path) -> Path:
    """The tracker's own noise: the quick part of the steps that aren't saccades or head turns."""
    t = looking.t
    steps = np.nan_to_num(np.diff(looking.gaze @ [1, 1j] - np.interp(t, grid, slide)))
    steps[abs(steps) > 3 * np.median(abs(steps))] = 0
    path = np.append(0, np.cumsum(steps))
    rate_hz = len(t) / np.ptp(t)
    return np.asarray(path - low_pass(path, 0.02 * rate_hz))


def _with_gaze(looking: Recording, gaze: Path) -> Recording:
    """The recording with another gaze, which is lost and repeats wherever the tracker's did."""
    is_new = np.append(True, (np.diff(looking.gaze, axis=0) != 0).any(axis=1))
    newest = last_true_rows(is_new)
    return replace(looking, gaze=_columns(gaze[newest]).clip(-55, 55) + 0 * looking.gaze)


def _grid(looking: Recording) -> Floats:
    return np.asarray(looking.t[0] + np.arange(round(np.ptp(looking.t) * RATE_HZ) + 1) / RATE_HZ)


def _columns(path: Path) -> Floats:
    return np.column_stack([path.real, path.imag])
