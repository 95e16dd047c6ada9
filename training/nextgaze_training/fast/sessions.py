"""The sessions that `fast` learns from: real ones, real ones made harder, and synthetic ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from nextgaze.core.geometry import SAME_DEG
from nextgaze.recordings.people import Person
from nextgaze.recordings.recording import Floats, Recording
from nextgaze.simulation.activities import Activity, Motion, perform
from nextgaze.simulation.camera import Camera
from nextgaze.simulation.headset import true_motion
from nextgaze.simulation.tracker import Tracker, garble, hang, interpolate, put_down, snap_turn
from nextgaze_training.sessions import cut

_SYNTHETIC_S, _REAL_S = 10.0, 30.0
_MAX_SYNTHETIC_SAMPLES = 2500
_MAX_REPEATS = 6  # a short set goes through this many trackers
_MOVING: tuple[Activity, ...] = ("following",) * 3 + ("locked", "mixed") * 2 + ("riding",)
_LOOKING: tuple[Activity, ...] = ("looking",) * 4 + ("walking",)


@dataclass(frozen=True)
class Example:
    """One session of training data."""

    kind: str
    """`recorded`, or what was done to a recording, or the kind of simulation."""
    group: str
    """The data set. Synthetic sessions have none."""
    motion: Motion
    camera: Camera | None = None
    """If set, frames are rendered with it."""
    has_pose: bool = True
    """False keeps the poses from the model, though they still aim the camera."""


def real_sessions(people: Iterable[Person], seconds: float, rng: Generator) -> list[Example]:
    """People's recordings as short sessions, drawn at random up to `seconds` of each set."""
    sets: dict[str, list[Recording]] = {}
    for person in people:
        for recording in person.recordings():
            sets.setdefault(person.group, []).extend(cut(recording, _REAL_S))
    return [
        Example("recorded", name, Motion(recording))
        for name, recordings in sets.items()
        for recording in _draw(recordings, seconds, rng)
    ]


def varied_sessions(real: Sequence[Example], seconds: float, rng: Generator) -> Iterator[Example]:
    """Real eyes in other circumstances: one or two times `seconds` of each set for each kind."""
    for name in dict.fromkeys(example.group for example in real):
        recordings = [
            replace(example.motion.recording, frames=None, frame_t=None)
            for example in real
            if example.group == name and np.ptp(example.motion.recording.t) > 2
        ]
        for recording in _draw(recordings * _MAX_REPEATS, seconds, rng):
            yield Example("altered", name, Motion(_alter(recording, rng)))
        posed = [each for each in recordings if _has_poses(each)]
        turning = [each for each in posed if np.ptp(each.head, axis=0).any()]  # type: ignore[arg-type]
        for recording in _draw(turning, seconds, rng):
            yield Example("no pose", name, Motion(recording), has_pose=False)
        for recording in _draw(turning, 2 * seconds, rng):
            yield Example("filmed", name, Motion(recording), Camera.random(rng), rng.random() < 0.7)
        for recording in _draw(posed, 2 * seconds, rng):
            motion = perform(_MOVING[rng.integers(len(_MOVING))], recording, rng)
            motion = replace(motion, recording=_lead_pose(motion.recording, rng))
            camera = Camera.random(rng) if rng.random() < 0.35 else None
            yield Example("moving", name, motion, camera, rng.random() < 0.9)


def synthetic_sessions(seconds: float, rng: Generator) -> Iterator[Example]:
    for _ in range(int(np.ceil(seconds / _SYNTHETIC_S))):
        kind, activities = ("pursuit", _MOVING) if rng.random() < 0.5 else ("saccades", _LOOKING)
        tracker = Tracker.random(rng)
        length_s = min(_SYNTHETIC_S, _MAX_SYNTHETIC_SAMPLES / tracker.rate_hz)
        truth = true_motion(rng, length_s, activities[rng.integers(len(activities))])
        is_filmed = rng.random() < (0.45 if kind == "pursuit" else 0.12)
        if not is_filmed and rng.random() < 0.22:
            truth = Motion(_calm(truth.recording, rng))
        motion = truth.observe(tracker, rng)
        if is_filmed:
            yield Example(f"filmed {kind}", "", motion, Camera.random(rng), rng.random() < 0.75)
        else:
            disturbed = Motion(_disturb(motion.recording, tracker, rng))
            yield Example(kind, "", disturbed, has_pose=rng.random() < 0.78)


def _draw(recordings: Sequence[Recording], seconds: float, rng: Generator) -> Iterator[Recording]:
    for index in rng.permutation(len(recordings)):
        if seconds > 0:
            yield recordings[index]
            seconds -= np.ptp(recordings[index].t)


def _has_poses(recording: Recording) -> bool:
    return recording.head is not None and bool(np.isfinite(recording.head).all())


def _calm(truth: Recording, rng: Generator) -> Recording:
    """The same movements at a smaller size, down to a stare with the head at rest."""
    assert truth.head is not None
    size = 0.005 * 140 ** rng.random() ** 0.3
    gaze = truth.gaze[0] + size * (truth.gaze - truth.gaze[0])
    head = truth.head[0] + size * (truth.head - truth.head[0])
    return replace(truth, gaze=gaze, head=head)


def _lead_pose(recording: Recording, rng: Generator) -> Recording:
    """Half the time, the pose runs up to 80 ms ahead, as when an engine predicts it."""
    if recording.head is None or rng.random() < 0.5:
        return recording
    t = recording.t
    return replace(recording, head=interpolate(t + rng.uniform(0, 0.08), t, _even(recording)))


def _even(recording: Recording) -> Floats:
    """The poses with continuous signs, which interpolation needs."""
    assert recording.head is not None
    flips = np.sum(recording.head[1:] * recording.head[:-1], axis=1) < 0
    return np.asarray(recording.head * np.cumprod([1, *np.where(flips, -1, 1)])[:, None])


def _alter(recording: Recording, rng: Generator) -> Recording:
    """Real eyes, a little faster or slower, with the pose ahead of them or through a tracker."""
    t = recording.t * rng.uniform(0.7, 1.15)
    head = _even(recording) if _has_poses(recording) else None
    tracker = Tracker.random(rng)
    # Repeats are the old tracker's, and a new one can't see more often than the old one did.
    is_new = np.append(True, ~(np.hypot(*np.diff(recording.gaze, axis=0).T) < SAME_DEG))
    rate_hz = is_new.sum() / np.ptp(t)
    if rate_hz < 20 or (head is not None and rng.random() < 0.5):
        led = _lead_pose(Recording(recording.name, t, recording.gaze, head), rng)
        return _disturb(led, tracker, rng)
    tracker = replace(tracker, rate_hz=min(tracker.rate_hz, rate_hz), blinks_hz=0, burst=1)
    gaze = interpolate(t, t[is_new], recording.gaze[is_new])
    return tracker.observe(Recording(recording.name, t, gaze, head), rng)


def _disturb(recording: Recording, tracker: Tracker, rng: Generator) -> Recording:
    """Now and then, adds what engines and trackers do besides."""
    t = recording.t
    if rng.random() < 0.06:
        recording = hang(recording, rng.uniform(t[0], t[-1]), rng.uniform(0.05, 1))
    for mishap in (garble, put_down):
        if rng.random() < 0.03:
            recording = mishap(recording, rng.uniform(t[0], t[-1]), rng.uniform(0.3, 4), rng)
    if recording.head is None:
        return recording
    if rng.random() < 0.1:
        for at_s in rng.uniform(t[0], t[-1], 8):
            recording = snap_turn(recording, at_s, rng.normal() * rng.choice([3, 30]))
    if rng.random() < 0.15:  # an engine that says how far ahead its poses are
        recording = replace(recording, head_t=t + tracker.lag_ms / 1e3 * rng.uniform(0.3, 1))
    assert recording.head is not None
    if rng.random() < 0.04:  # a pose that has nothing to do with the eyes
        return replace(recording, head=recording.head[::-1])
    if rng.random() < 0.04:  # a pose that comes and goes
        is_lost = t % rng.uniform(0.5, 3) < rng.uniform(0.1, 0.5)
        return replace(recording, head=np.where(is_lost[:, None], np.nan, recording.head))
    return recording
