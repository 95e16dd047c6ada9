"""Lessons as arrays in memory, and random batches from them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.special import logit

from nextgaze.core.errors import NextgazeError
from nextgaze.core.geometry import turn_deg
from nextgaze.core.history import COLUMNS, drift
from nextgaze.evaluation.truth import Track
from nextgaze.recordings.recording import Floats, Recording
from nextgaze.simulation.camera import USELESS, Camera
from nextgaze.simulation.scene import Image
from nextgaze_training.fast.images import FRAME, ImageModule
from nextgaze_training.fast.lessons import SYNTHETIC, Lesson
from nextgaze_training.fast.network import HORIZON, LOG_ODDS, MOTION, NAMES
from nextgaze_training.fast.watching import MANIFEST, watch

_USUAL_GAZE = 0.0, -10.0  # frames don't know where the eye is, and people look a little down
_SYNTHETIC_HZ = 60  # of examples; closer ones are too alike to be worth their memory
_LEAST_USUAL_DEG = 0.25
_MIRROR = np.array([name.startswith("theta") << 15 for name in NAMES], np.uint16)  # sign bits


class Examples:
    """`rows` is (n, columns) in half precision, which makes the default set 1.5 GB."""

    def __init__(
        self,
        lessons: Iterable[Lesson],
        panoramas: Sequence[Image],
        ism: ImageModule,
        rng: np.random.Generator,
    ) -> None:
        shape = None, FRAME.window, FRAME.height, FRAME.width, FRAME.channels
        flow = tf.function(ism.flow, [tf.TensorSpec(shape, tf.uint8)], autograph=False)
        self.sources: list[str] = []
        parts: list[dict[str, Any]] = []
        samples = frames = 0
        for lesson in lessons:
            recording, camera = lesson.recording, lesson.camera
            if lesson.source not in self.sources:
                self.sources.append(lesson.source)
            rate_hz = len(recording) / np.ptp(recording.t)
            stride = max(round(rate_hz / _SYNTHETIC_HZ), 1) if lesson.source == SYNTHETIC else 1
            if camera:
                panorama = panoramas[int(rng.integers(len(panoramas)))]
                filmed = camera.film(recording, panorama, int(rng.integers(2**31)))
                seen = watch(filmed, camera.config, stride)
            elif recording.head is None:
                seen = watch(recording, recording.config, stride)
            else:
                seen = watch(replace(recording, frames=None), None, stride)
            count, has_frames = len(seen.rows), seen.rows[:, NAMES.index("from_frames")] > 0
            part = {
                "rows": seen.rows.astype(np.float16),
                "samples": samples + seen.samples,
                "source": np.full(count, self.sources.index(lesson.source)),
                "usual_deg": np.full(count, _usual_error_deg(recording)),
                "rings": np.where(seen.rings < 0, -1, frames + seen.rings)[has_frames],
                "flows": np.asarray(flow(seen.pixels)) if len(seen.pixels) else None,
                "cameras": seen.cameras,
                "views": _views(recording, camera, len(seen.cameras)),
                # End to end on one clock, too far apart to be interpolated between.
                "t": recording.t - recording.t[0] + (parts[-1]["t"][-1] + 1 if parts else 0),
                "gaze": recording.gaze,
            }
            parts.append(part)
            samples, frames = samples + len(recording), frames + len(seen.cameras)

        if not any(len(part["rows"]) for part in parts):
            raise NextgazeError(
                "too little gaze to train on: expected ten seconds or more, with times in seconds"
            )

        def join(name: str) -> Any:
            arrays = [array for part in parts if (array := part.pop(name)) is not None]
            return np.concatenate(arrays) if arrays else np.zeros((0, 0), np.float32)

        self.rows, self.source, self._usual_deg = join("rows"), join("source"), join("usual_deg")
        self.flows, self.cameras, self.views = join("flows"), join("cameras"), join("views")
        self._rings = join("rings")
        self._track = Track(join("t"), join("gaze"))
        self._members = [np.flatnonzero(self.source == at) for at in range(len(self.sources))]
        self._samples = self._track.newest[join("samples")]

    def read_frames(self, ism: ImageModule) -> None:
        """Puts the module's results in the rows where frames stand in for the pose."""
        if len(self._rings):
            empty = np.zeros(len(COLUMNS["head"]))
            results = np.vstack([ism.weigh(self.flows, self.cameras), empty]).astype(np.float16)
            has_frames = self.rows[:, NAMES.index("from_frames")] > 0
            self.rows[has_frames, MOTION] = results[self._rings].reshape(len(self._rings), -1)

    def draw(self, shares: Floats, count: int, rng: np.random.Generator) -> dict[str, Any]:
        """`count` examples with a known future, each source by its share, at random horizons."""
        spare = (1.1 * count * shares / shares.sum()).astype(int)
        chosen = np.sort(
            np.concatenate(
                [rng.choice(m, n) for m, n in zip(self._members, spare, strict=True) if len(m)]
            )
        )
        # Most are of the 10 to 60 ms that displays need.
        is_usual = rng.random(len(chosen)) < 0.6
        low, high = np.where(is_usual, [[10], [60]], [[0.5], [MANIFEST.max_horizon_ms]])
        horizon_ms = rng.uniform(low, high)
        horizon_ms = horizon_ms.astype(np.float16).astype(float)
        # Looked up in order, which is several times faster, and shuffled afterwards.
        present, future = self._track.present_and_future(self._samples[chosen], horizon_ms)
        order = np.resize(rng.permutation(np.flatnonzero(np.isfinite(present[:, 0]))), count)
        chosen, horizon_ms, step = chosen[order], horizon_ms[order], (future - present)[order]

        rows = self.rows.take(chosen, axis=0)
        rows[:, HORIZON] = horizon_ms
        is_default = rng.random(count) < 0.5
        rows[:, LOG_ODDS] = np.where(is_default, logit(0.95), rng.uniform(0, logit(0.99), count))
        rows.view(np.uint16)[::2] ^= _MIRROR
        step[::2, 0] *= -1
        return {
            "rows": rows,
            "step": step.astype(np.float32),
            # Hold-last's error grows about in line with the horizon.
            "usual_deg": (self._usual_deg[chosen] * (horizon_ms + 6) / 39).astype(np.float32),
            "source": self.source[chosen].astype(np.int32),
        }


def _usual_error_deg(recording: Recording) -> float:
    """Hold-last's mean error at 33 ms, drawn towards 1°: a calm session mustn't count for all."""
    track = Track(recording.t, recording.gaze)
    errors = np.hypot(*(track.at(track.t + 0.033) - track.gaze).T)
    mean = np.nansum(errors) / max(np.isfinite(errors).sum(), 1)
    return float(np.sqrt(max(mean, _LEAST_USUAL_DEG)))


def _views(recording: Recording, camera: Camera | None, count: int) -> NDArray[np.float32]:
    """(count, 3): whether each frame shows the head's turn, and its drift. NaN if not known."""
    views = np.full((count, 3), np.nan, np.float32)
    if camera and camera.content in USELESS:
        views[:] = 0
    elif camera and recording.head is not None and camera.content != "unrelated":
        rendered = camera.schedule(recording)[0]
        if len(rendered) != count:  # after a long gap in the times, a session drops late frames
            return views
        poses = recording.head[rendered].tolist()
        turned = [drift(turn_deg(*pair), _USUAL_GAZE) for pair in pairwise(poses)]
        drifts = np.array(turned) / (np.diff(recording.t[rendered]) * 1e3)
        views[1:] = np.column_stack([np.ones(count - 1), drifts.real, drifts.imag])
    return views
