"""The card's tables that rest on synthetic eyes and trackers. The tests hold the same figures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nextgaze.core.protocol import Config
from nextgaze.core.scoring import error_deg
from nextgaze.evaluation.offline import predict
from nextgaze.evaluation.tables import Table, figure
from nextgaze.evaluation.truth import Track, errors_deg
from nextgaze.inference.model import Model
from nextgaze.recordings.people import Person
from nextgaze.recordings.recording import Floats, Recording, last_true_rows
from nextgaze.simulation.activities import ACTIVITIES, Activity
from nextgaze.simulation.camera import Camera
from nextgaze.simulation.faults import FAULTS, Fault
from nextgaze.simulation.headset import simulate, simulate_motion, true_motion
from nextgaze.simulation.scene import Image
from nextgaze.simulation.tracker import Tracker, garble, put_down
from nextgaze_training.card.real import HORIZONS_MS, OBJECTS, REGION_HORIZON_MS, ratios

STANDALONE = Tracker(rate_hz=72, noise_deg=0.15, lag_ms=58)
"""Like a standalone headset, whose engine gives a pose that is well ahead of the gaze."""
TRACKERS = {"plain": Tracker(), "standalone": STANDALONE}
MISHAPS = {"90 s on a desk": (put_down, 90), "20 s of garbage": (garble, 20)}

_PEOPLE, _SECONDS = 24, 10


@dataclass(frozen=True)
class Follower(Person):
    """A synthetic person who follows a target. The name is the seed."""

    def recordings(self, *, late: bool = False) -> Iterator[Recording]:
        yield simulate(30, int(self.name), activity="following")


FOLLOWERS = [Follower("synthetic following", str(seed), ()) for seed in range(_PEOPLE)]


def activity_ratios(
    model: Model,
    activity: Activity,
    tracker: Tracker,
    camera: Camera | None = None,
    panoramas: Sequence[Image] = (),
    people: int = _PEOPLE,
) -> Floats:
    """With the head's pose, and with frames too if there is a camera."""
    motions = [simulate_motion(_SECONDS, seed, tracker, activity) for seed in range(people)]
    if not camera:
        return ratios(model, [motion.recording for motion in motions])
    filmed = (camera.film(m, panoramas[n % len(panoramas)], n) for n, m in enumerate(motions))
    return ratios(model, filmed, camera.config)


def recovery(
    model: Model, mishap: Callable[..., Recording], seconds: float, config: Config, people: int
) -> Floats:
    """(2, 2): the coverage and the mean radius from 2 to 10 s after it, and in a fresh session."""
    found: list[list[Floats]] = [[], []]
    for seed in range(people):
        whole, end_s = simulate(seconds + 15, seed), seconds + 5
        whole = mishap(whole, 5, seconds, np.random.default_rng(seed))
        for rows, recording in zip(found, (whole, whole.select(whole.t > end_s)), strict=True):
            replies = predict(model, recording, REGION_HORIZON_MS, config=config)
            errors = errors_deg(recording, replies)[0]
            counts = (recording.t > end_s + 2) & np.isfinite(errors)
            if config.visible_coverage:
                due = recording.t + REGION_HORIZON_MS / 1e3
                counts &= Track(recording.t, recording.gaze).is_visible(due)
            rows.append(np.array([errors <= replies.radius_deg, replies.radius_deg])[:, counts])
    return np.array([np.hstack(rows).mean(axis=1) for rows in found])


def fault_ratios(
    model: Model, fault: Fault, horizon_ms: float, people: int, seconds: float
) -> Floats:
    """The mean error over the last good gaze's: from what is reported, and from the true eye."""
    sums = np.zeros((2, 2))
    for seed in range(people):
        rng = np.random.default_rng(seed)
        truth = true_motion(rng, seconds).recording
        seen = fault(truth, rng)
        replies, track = predict(model, seen, horizon_ms), Track(seen.t, seen.gaze)
        last_good = last_true_rows(np.isfinite(track.gaze[:, 0]))
        guesses = np.stack([replies.gaze, track.gaze[last_good[track.newest]]])
        due = track.t[track.newest] + horizon_ms / 1e3
        for total, target in zip(sums, [track, Track(truth.t, truth.gaze)], strict=True):
            errors = error_deg(guesses, target.at(due))
            total += errors[:, np.isfinite(errors[1])].sum(axis=1)
    return sums[:, 0] / sums[:, 1]


def shimmer_ratio(model: Model, tracker: Tracker, horizon_ms: float, seconds: float) -> float:
    """The RMS step of the prediction over the input's, for an eye and a head at rest."""
    poses = np.array([[0.0, 0, 0, 1]] * 2)
    stare = Recording("stare", np.array([0, seconds]), np.array([[4.0, -7]] * 2), poses)
    seen = tracker.observe(stare, np.random.default_rng(0))
    steps = np.diff([predict(model, seen, horizon_ms).gaze, seen.gaze], axis=1)
    predicted, sent = np.square(steps).sum(axis=(1, 2))
    return float(np.sqrt(predicted / sent))


def activities(model: Model, panoramas: Sequence[Image]) -> Table:
    cameras = {
        "and frames": Camera(objects=OBJECTS),
        "and frames, three late": Camera(objects=OBJECTS, late=3),
    }
    cases: dict[str, tuple[Activity, Camera | None]] = {name: (name, None) for name in ACTIVITIES}
    cases |= {f"following {name}": ("following", camera) for name, camera in cameras.items()}
    rows = [
        [
            name,
            *(
                figure(ratio)
                for tracker in TRACKERS.values()
                for ratio in activity_ratios(model, activity, tracker, camera, panoramas)
            ),
        ]
        for name, (activity, camera) in cases.items()
    ]
    header = ["", *(f"{name}, {ms:g} ms" for name in TRACKERS for ms in HORIZONS_MS)]
    return Table("Synthetic activities: mean error over hold-last's", header, rows)


def faults(model: Model) -> Table:
    rows = []
    for name, fault in FAULTS.items():
        worst = np.max([fault_ratios(model, fault, ms, 6, _SECONDS) for ms in HORIZONS_MS], axis=0)
        rows.append([name, *(figure(ratio, ".2f") for ratio in worst)])
    title = "Synthetic faults: mean error over the last good gaze's, at the worse horizon"
    return Table(title, ["", "from what is reported", "from the true eye"], rows)


def recoveries(model: Model) -> Table:
    configs = {"coverage 0.95": Config(), "visible coverage 0.99": Config(visible_coverage=0.99)}
    rows = []
    for name, (mishap, seconds) in MISHAPS.items():
        for asked, config in configs.items():
            (covered, radius_deg), (fresh, fresh_deg) = recovery(model, mishap, seconds, config, 12)
            rows.append(
                [f"{name}, {asked}", *map(figure, [covered, fresh, radius_deg / fresh_deg])]
            )
    header = ["", "covered", "in a fresh session", "radius over that session's"]
    return Table("From 2 to 10 s after a synthetic mishap", header, rows)
