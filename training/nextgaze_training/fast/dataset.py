"""Training sessions as arrays in memory, and batches that play through them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from scipy.special import logit

from nextgaze.core.errors import NextgazeError
from nextgaze.core.geometry import drift
from nextgaze.core.history import MIN_GAP_MS
from nextgaze.core.manifest import WINDOW
from nextgaze.core.scoring import GazePath, error_deg
from nextgaze.evaluation.truth import Track
from nextgaze.recordings.recording import Floats
from nextgaze.simulation.camera import USELESS, view_poses
from nextgaze.simulation.scene import Image
from nextgaze_training.fast.features import Features, extract
from nextgaze_training.fast.images import PATCH_SHAPE, RESULTS, VIEW_SHAPE, ImageModule
from nextgaze_training.fast.network import MANIFEST, SAMPLE
from nextgaze_training.fast.sessions import Example

STEPS = 32
"""Samples of each lane in a batch. The gradient reaches back no further, but the state does."""

Batch = dict[str, Any]

_GAP, _HAS_GAZE, _HAS_STEP, _THETA = map(SAMPLE.index, ("gap_ms", "has_gaze", "has_step", "theta"))
_SPEEDS = [index for index, name in enumerate(SAMPLE) if name.startswith("theta_")]
_MAX_RUN_S = 14.0
_KEEPS_STATE = 0.25  # share of runs that start from the last run's state, as in a long session
_TWIST = 0.1  # the spread of a run's random change in scale, and of its random turn in radians


class Dataset:
    """All sessions end to end, on one clock, too far apart to be interpolated between."""

    def __init__(
        self,
        examples: Iterable[Example],
        panoramas: Sequence[Image],
        ism: ImageModule,
        rng: Generator,
    ) -> None:
        signature = [tf.TensorSpec((None, *shape), tf.uint8) for shape in (VIEW_SHAPE, PATCH_SHAPE)]
        flow = tf.function(ism.flow, signature, autograph=False)
        self.sources: list[tuple[str, str]] = []
        """Each kind of session and data set that occurs."""
        parts: list[dict[str, Any]] = []
        rows, end_s = 0, 0.0
        for example in examples:
            recording = example.motion.recording
            if len(recording) <= STEPS or np.isfinite(recording.gaze[:, 0]).sum() < WINDOW:
                continue
            if (source := (example.kind, example.group)) not in self.sources:
                self.sources.append(source)
            features = _features(example, panoramas, rng)
            track = Track(recording.t, recording.gaze)
            part = {
                "samples": features.samples,
                "t": track.t - track.t[0] + end_s + 1,
                "gaze": track.gaze,
                "sessions": [[rows, rows + len(recording), self.sources.index(source)]],
                "statistics": [_statistics(track, features)],
            }
            if len(features.frame_rows):
                part["frame_rows"] = rows + features.frame_rows
                part["flows"] = np.asarray(flow(features.pixels, features.patches))
                part["cameras"] = features.cameras
                part["motions"] = _true_motions(example, features.frame_rows)
            parts.append(part)
            rows, end_s = rows + len(recording), part["t"][-1]
        if not parts:
            raise NextgazeError(
                "too little gaze to train on: expected ten seconds or more, with times in seconds"
            )

        def join(name: str) -> Any:
            return np.concatenate([part.pop(name) for part in parts if name in part] or [[]])

        self.samples = join("samples")
        self.flows, self.cameras, self.motions = join("flows"), join("cameras"), join("motions")
        self._frame_rows, self._statistics = join("frame_rows"), join("statistics")
        self._starts, self._ends, self._source = join("sessions").T
        self._track = GazePath(join("t"), join("gaze"))
        self.seconds = np.bincount(
            self._source, self._track.t[self._ends - 1] - self._track.t[self._starts]
        )
        """Of each source."""

    def read_frames(self, ism: ImageModule) -> None:
        """Puts the image module's results in the samples that have a frame."""
        for at in range(0, len(self._frame_rows), 2**16):
            part = slice(at, at + 2**16)
            results = ism.weigh(self.flows[part], self.cameras[part])
            self.samples[self._frame_rows[part], -len(RESULTS) :] = results

    def batches(self, shares: Floats, lanes: int, rng: Generator) -> Iterator[Batch]:
        """Each lane plays runs of samples from the sessions of one source, a batch at a time."""
        members = [np.flatnonzero(self._source == source) for source in range(len(self.sources))]
        ends = [np.cumsum((self._ends - self._starts)[sessions]) for sessions in members]
        session, row, stop, age = np.zeros((4, lanes), np.intp)
        twist, shift = np.ones(lanes, complex), np.zeros(lanes, complex)
        mirrored, source = np.zeros(lanes, bool), np.zeros(lanes, np.intp)
        # A source with long runs would otherwise get more than its share of the batches.
        due = np.zeros(len(shares))
        while True:
            is_new = row + STEPS > stop
            due += lanes * shares / shares.sum() - np.bincount(source[~is_new], minlength=len(due))
            for lane in np.flatnonzero(is_new):
                source[lane] = chosen = np.argmax(due)
                due[chosen] -= 1
                at = np.searchsorted(ends[chosen], rng.integers(ends[chosen][-1]), "right")
                session[lane] = members[chosen][at]
                row[lane], stop[lane] = self._run(session[lane], rng)
            count = is_new.sum()
            twist[is_new] = np.exp(rng.normal(0, _TWIST, (count, 2)) @ [1, 1j])
            shift[is_new] = rng.normal(0, 2, (count, 2)) @ [1, 1j]
            mirrored[is_new] = rng.random(count) < 0.5
            is_reset = is_new & (rng.random(lanes) > _KEEPS_STATE)
            age[is_reset] = 0
            batch = self._batch(row + np.arange(STEPS)[:, None], session, rng)
            _restart(batch["samples"][0], is_new)
            _augment(batch, twist, shift, mirrored)
            batch["is_warm"] = age + np.arange(STEPS)[:, None] >= WINDOW - 1
            batch["keeps_state"] = ~is_reset
            yield {name: np.asarray(array, np.float32) for name, array in batch.items()}
            row += STEPS
            age += STEPS

    def _run(self, session: int, rng: Generator) -> tuple[int, int]:
        start, end = self._starts[session], self._ends[session]
        rate_hz = (end - start) / (self._track.t[end - 1] - self._track.t[start])
        length = min(int(STEPS + rng.uniform(0, _MAX_RUN_S) * min(rate_hz, 200)), end - start)
        first = rng.integers(start, end - length + 1)
        return first, first + length

    def _batch(self, rows: NDArray[np.intp], session: NDArray[np.intp], rng: Generator) -> Batch:
        """The samples at (steps, lanes) rows, a random query for each lane, and what came true."""
        track, lanes = self._track, len(session)
        # Most horizons are of the 10 to 60 ms that displays need.
        is_usual = rng.random(lanes) < 0.75
        horizon_ms = rng.uniform(
            *np.where(is_usual, [[10], [60]], [[1.0], [MANIFEST.max_horizon_ms]])
        )
        is_visible = rng.random(lanes) < 0.5
        low, usual, high = logit(
            np.where(is_visible, [[0.9], [0.99], [0.999]], [[0.5], [0.95], [0.99]])
        )
        log_odds = np.where(rng.random(lanes) < 0.6, usual, rng.uniform(low, high))
        # Looked up lane by lane, in order of time, which is several times faster.
        due = (track.t[rows] + horizon_ms / 1e3).T
        step = track.at(due.ravel()).reshape(lanes, STEPS, 2).swapaxes(0, 1) - track.gaze[rows]
        is_known = np.isfinite(step[..., 0])
        is_seen = np.ones((lanes, STEPS), bool)
        is_seen[is_visible] = track.is_visible(due[is_visible].ravel()).reshape(-1, STEPS)
        return {
            "samples": self.samples[rows],
            "query": np.column_stack([horizon_ms, log_odds, is_visible]),
            "step": np.nan_to_num(step),
            "is_known": is_known,
            "counts": is_known & is_seen.T,
            "source": self._source[session],
            "statistics": self._statistics[session],
        }


def _features(example: Example, panoramas: Sequence[Image], rng: Generator) -> Features:
    recording, config = example.motion.recording, example.motion.recording.config
    if camera := example.camera:
        panorama = panoramas[int(rng.integers(len(panoramas)))]
        recording, config = (
            camera.film(example.motion, panorama, int(rng.integers(2**31))),
            camera.config,
        )
    return extract(
        recording if example.has_pose else replace(recording, head=None, head_t=None), config
    )


def _statistics(track: Track, features: Features) -> list[float]:
    """What sets a session apart, for the loss.

    These are hold-last's mean, median and 95th percentile error at 33 ms, and the still eye's RMS
    step and change of step, all in degrees; and the mean gap in units of 100 ms.
    """
    errors = np.append(np.hypot(*(track.at(track.t + 0.033) - track.gaze).T), 0.1)
    is_still = features.samples[:, SAMPLE.index("is_still")] > 0
    moves = (np.hypot(*np.diff(track.gaze, n, axis=0).T)[is_still[n:]] for n in (1, 2))
    return [
        float(np.nanmean(errors)),
        *np.nanpercentile(errors, [50, 95]),
        *(np.sqrt(np.nanmean(np.append(each, 0.1) ** 2)) for each in moves),
        10 * np.diff(track.t).mean(),
    ]


def _true_motions(example: Example, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """(k, 5): the speeds that the frames sent at these rows show, and whether they show any.

    They are NaN where that isn't known.
    """
    motions = np.full((len(rows), 5), np.nan, np.float32)
    camera, motion = example.camera, example.motion
    if camera and camera.content in USELESS:
        motions[:] = 0
    elif camera and camera.content != "unrelated":
        rendered, sent = camera.schedule(motion.recording)
        index = np.searchsorted(sent, rows)
        before, after = rendered[index - 1], rendered[index]
        t, poses = motion.recording.t, Rotation.from_quat(view_poses(motion))
        gap_ms = (t[after] - t[before])[:, None] * 1e3
        turns = (poses[before].inv() * poses[after]).as_rotvec(degrees=True) / gap_ms
        gaze = np.nan_to_num(motion.recording.gaze[after])
        view = under = np.array(list(map(drift, turns.tolist(), gaze.tolist())))
        if motion.target is not None:
            is_on = error_deg(gaze, motion.target[after]) < camera.target_deg / 2 + 3
            under = np.where(
                is_on[:, None], (motion.target[after] - motion.target[before]) / gap_ms, view
            )
        motions[:] = np.column_stack([view, under, np.ones(len(rows))])
    return motions


def _restart(samples: NDArray[np.float32], is_new: NDArray[np.bool_]) -> None:
    """Makes these lanes' samples look like the first of a session, which has no step."""
    samples[is_new, _GAP] = MIN_GAP_MS
    samples[is_new, _HAS_STEP:_THETA] = samples[is_new, _THETA + 2 :] = 0


def _augment(batch: Batch, twist: Any, shift: Any, mirrored: Any) -> None:
    """Mirrors, scales, turns and moves each lane's gaze, so that no session is learnt by heart."""
    samples, sign = batch["samples"], np.where(mirrored, -1, 1)

    def change(pairs: Any, offset: Any = 0) -> None:
        points = (sign * pairs[..., 0] + 1j * pairs[..., 1]) * twist + offset
        pairs[..., 0], pairs[..., 1] = points.real, points.imag

    change(batch["step"])
    change(samples[..., _THETA : _THETA + 2], shift)
    for column in _SPEEDS:
        change(samples[..., column : column + 2])
