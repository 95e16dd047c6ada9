"""A simulated eye tracker, and the engine that reads it: what becomes of the true motion."""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.transform import Rotation

from nextgaze.recordings.recording import Flags, Floats, Recording, last_true_rows
from nextgaze.simulation.eye import low_pass

Smoothing = Literal["exponential", "average", "median", "adaptive", "sticky", "latched"]
"""`adaptive` lets saccades through, and `sticky` hardly moves until the gaze is well away.

`latched` holds the gaze during a saccade, and then jumps to where it ended.
"""
_SMOOTHINGS: tuple[Smoothing, ...] = get_args(Smoothing)
_FLICKER_DEG = 12.0
_SACCADE_DEG_PER_S = 60.0


@dataclass(frozen=True)
class Tracker:
    """The defaults are a plain 90 Hz headset."""

    rate_hz: float = 90.0
    poll_hz: float | None = None
    """How often the engine reads the newest gaze, under a time of its own. Else it gets each."""
    noise_deg: float = 0.08
    """Standard deviation on each axis, before smoothing."""
    smoothing: Smoothing = "exponential"
    smoothing_ms: float = 0.0
    lag_ms: float = 10.0
    """How far the gaze trails the head pose."""
    jitter_ms: float = 0.0
    """Standard deviation of the error in the times."""
    burst: int = 1
    """Samples that are stamped almost at once, as they are when stamped on arrival."""
    dropped: float = 0.0
    """Share of samples that never come."""
    blinks_hz: float = 0.2
    glitches_hz: float = 0.0
    """Single wild samples."""
    slips_hz: float = 0.0
    """Stretches of about 40 ms in which the gaze is off by degrees, as with a mistaken pupil."""
    unsteady: float = 0.0
    """Standard deviation of the tracker's delay, in sample periods."""
    head_hz: float | None = None
    """How often the pose changes, if not with each sample."""
    head_noise_deg: float = 0.0
    lid_deg: float = 0.0
    """How far an unfiltered tracker's gaze plunges in the last samples before and after a blink."""
    flicker: float = 0.0
    """Share of the samples far from the centre that read straight ahead."""
    wobble_deg: float = 0.0
    """Noise that changes over about 20 ms rather than with each sample."""
    resolution_deg: float = 0.0
    """What the gaze is rounded to."""
    spell_s: float = 0.0
    """If set, glitches, slips and flicker last this long, and then stay away for twice as long."""

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        """Any tracker that might be met in the field, the common kinds more often."""

        def sometimes(share: float, low: float, high: float) -> float:
            return float(low * (high / low) ** rng.random()) if rng.random() < share else 0.0

        usual_hz = rng.choice([30, 30, 60, 72, 90, 90, 90, 120, 120, 120, 200, 200, 250, 500])
        rate_hz = sometimes(0.15, 30, 1100) or float(usual_hz)
        poll_hz = float(rng.choice([60, 72, 90, 90, 120]))
        return cls(
            rate_hz=rate_hz,
            poll_hz=poll_hz if rng.random() < (0.7 if rate_hz < 60 else 0.15) else None,
            noise_deg=sometimes(0.15, 0.3, 1.5) or sometimes(0.96, 0.01, 0.4),
            smoothing=_SMOOTHINGS[rng.integers(len(_SMOOTHINGS))],
            smoothing_ms=sometimes(0.55, 4, 70),
            lag_ms=rng.uniform(-5, 90) if rng.random() < 0.4 else rng.uniform(0, 30),
            jitter_ms=sometimes(0.4, 0.1, 3),
            burst=min(round(sometimes(0.07, 2, 30)), 20, int(rate_hz / 10)) or 1,
            dropped=sometimes(0.25, 0.003, 0.3),
            blinks_hz=rng.uniform(0, 0.5),
            glitches_hz=sometimes(0.2, 0.1, 2),
            slips_hz=sometimes(0.4, 0.1, 1.5),
            unsteady=sometimes(0.4, 0.05, 0.5),
            head_hz=poll_hz if rate_hz > poll_hz and rng.random() < 0.4 else None,
            head_noise_deg=sometimes(0.5, 0.002, 0.05),
            lid_deg=sometimes(0.3, 3, 30),
            flicker=sometimes(0.06, 0.02, 0.4),
            wobble_deg=sometimes(0.4, 0.02, 0.3),
            resolution_deg=sometimes(0.15, 0.01, 0.5),
            spell_s=sometimes(0.5, 1, 5),
        )

    def observe(self, truth: Recording, rng: np.random.Generator) -> Recording:
        """What an engine would send of a motion. Frames are left out."""
        taken = _ticks(truth.t, self.rate_hz, rng)
        seen = np.sort(rng.normal(taken, self.unsteady / self.rate_hz))
        gaze = interpolate(seen, truth.t, truth.gaze)
        lost = np.isnan(gaze[:, 0]) | self._blink(taken, gaze, rng)
        gaze = np.nan_to_num(gaze[last_true_rows(~lost)])
        gaze += self.noise_deg * rng.standard_normal(gaze.shape)
        if self.wobble_deg:
            delay = 0.02 * self.rate_hz
            wobble = low_pass(rng.standard_normal(gaze.shape), delay)
            gaze += self.wobble_deg * (1 + 2 * delay) ** 0.5 * wobble
        is_faulty = taken // (self.spell_s or np.inf) % 3 == 0
        wild = is_faulty & (rng.random(len(gaze)) < self.glitches_hz / self.rate_hz)
        gaze[wild] += rng.normal(0, rng.uniform(0.5, 5), (wild.sum(), 2))
        gaze += is_faulty[:, None] * self._slips(taken, rng)
        gaze = self._smooth(gaze)
        if self.resolution_deg:
            gaze = np.round(gaze / self.resolution_deg) * self.resolution_deg
        if self.flicker:
            can_flicker = is_faulty & (np.hypot(*gaze.T) > _FLICKER_DEG)
            gaze[can_flicker & (rng.random(len(gaze)) < self.flicker)] = 0
        gaze[lost] = np.nan

        t = taken
        if self.poll_hz:
            t = _ticks(taken, self.poll_hz, rng)
            read = t + rng.normal(0, self.jitter_ms / 1e3, len(t))
            newest = np.maximum(np.searchsorted(taken, read, "right") - 1, 0)
            gaze = gaze[np.maximum.accumulate(newest)]
        kept = rng.random(len(t)) >= self.dropped
        t, gaze = t[kept], gaze[kept]
        return Recording(truth.name, self._stamp(t, rng), gaze, self._poses(truth, t, rng))

    def _blink(self, t: Floats, gaze: Floats, rng: np.random.Generator) -> Flags:
        """Marks the blinks, and drags the gaze at their edges as a closing lid does."""
        lost = np.zeros(len(t), bool)
        drag_deg = rng.choice([0, 2, 8])
        for start in rng.uniform(t[0], t[-1], rng.poisson(self.blinks_hz * (t[-1] - t[0]))):
            half_s = 0.05 * rng.lognormal(0.3, 0.6)
            near = slice(*np.searchsorted(t, [start - half_s - 0.3, start + half_s + 0.3]))
            outside_s = np.abs(t[near] - start) - half_s
            lost[near] |= outside_s < 0
            edge = np.exp(-np.maximum(outside_s, 0) / rng.uniform(0.005, 0.03))
            gaze[near] += edge[:, None] * rng.normal([0, -1], [0.3, 0.6]) * drag_deg
            if self.lid_deg:
                plunge = np.exp(-np.maximum(outside_s, 0) / rng.uniform(0.003, 0.012))
                gaze[near, 1] -= plunge * self.lid_deg * rng.normal(0.8, 0.6)
        return lost

    def _slips(self, t: Floats, rng: np.random.Generator) -> Floats:
        usual_deg, slips = rng.uniform(1, 8), np.zeros((len(t), 2))
        for start in rng.uniform(t[0], t[-1], rng.poisson(self.slips_hz * (t[-1] - t[0]))):
            stretch = slice(*np.searchsorted(t, [start, start + 0.04 * rng.lognormal()]))
            slips[stretch] += rng.normal(0, usual_deg * rng.lognormal(0, 0.5), 2)
        return slips

    def _smooth(self, gaze: Floats) -> Floats:
        """Every kind is causal, and delays the gaze by about `smoothing_ms`."""
        delay = self.smoothing_ms * self.rate_hz / 1e3
        if not delay:
            return gaze
        if self.smoothing == "exponential":
            start: Floats = gaze[0]
            return np.asarray(start + low_pass(gaze - start, delay))
        if self.smoothing == "latched":
            steps_deg = np.hypot(*np.diff(gaze, axis=0, prepend=gaze[:1]).T)
            is_slow = steps_deg < _SACCADE_DEG_PER_S / self.rate_hz + 4 * self.noise_deg
            gaze = gaze[last_true_rows(is_slow)]
        if self.smoothing in ("adaptive", "sticky", "latched"):
            points, held = (gaze @ [1, 1j]).tolist(), complex(*gaze[0])
            slack, power = (delay, 2) if self.smoothing == "adaptive" else (8 * delay, 8)
            for index, point in enumerate(points):
                kept = 1 / (1 + (abs(point - held) / (0.5 + 4 * self.noise_deg)) ** power)
                points[index] = held = point + (held - point) * slack / (1 + slack) * kept
            return np.column_stack([np.real(points), np.imag(points)])
        is_median = self.smoothing == "median"
        older = 2 * min(round(delay), 12) if is_median else max(round(2 * delay), 1)
        windows = sliding_window_view(np.pad(gaze, [(older, 0), (0, 0)], "edge"), older + 1, 0)
        return np.asarray(np.median(windows, 2) if is_median else windows.mean(2))

    def _stamp(self, t: Floats, rng: np.random.Generator) -> Floats:
        order = np.arange(len(t))
        stamps = t[np.minimum(order // self.burst * self.burst + self.burst - 1, len(t) - 1)]
        stamps = np.sort(stamps + rng.normal(0, self.jitter_ms / 1e3, len(t)))
        least = 1e-4 * order  # keeps them apart
        apart: Floats = np.maximum.accumulate(stamps - least) + least
        return apart

    def _poses(self, truth: Recording, t: Floats, rng: np.random.Generator) -> Floats | None:
        if truth.head is None:
            return None
        slots = np.floor(t * self.head_hz) / self.head_hz if self.head_hz else t
        times, slot = np.unique(slots, return_inverse=True)
        poses = interpolate(times + self.lag_ms / 1e3, truth.t, truth.head)
        poses += rng.normal(0, np.radians(self.head_noise_deg) / 2, poses.shape)
        unit: Floats = poses / np.linalg.norm(poses, axis=1, keepdims=True)
        return unit[slot]


def hang(recording: Recording, start_s: float, seconds: float) -> Recording:
    """The tracker repeats one value for a while."""
    first, end = np.searchsorted(recording.t, [start_s, start_s + seconds])
    gaze = recording.gaze.copy()
    gaze[first:end] = gaze[first : first + 1]
    return replace(recording, gaze=gaze)


def garble(
    recording: Recording, start_s: float, seconds: float, rng: np.random.Generator
) -> Recording:
    """The tracker sends points from all over the view for a while."""
    first, end = np.searchsorted(recording.t, [start_s, start_s + seconds])
    gaze = recording.gaze.copy()
    gaze[first:end] = rng.uniform(-1, 1, (end - first, 2)) * rng.uniform(10, 45)
    return replace(recording, gaze=gaze)


def put_down(
    recording: Recording, start_s: float, seconds: float, rng: np.random.Generator
) -> Recording:
    """The headset lies on a desk for a while, and its tracker reports a nearly steady gaze."""
    first, end = np.searchsorted(recording.t, [start_s, start_s + seconds])
    gaze, head = recording.gaze.copy(), None if recording.head is None else recording.head.copy()
    gaze[first:end] = rng.normal(rng.normal(0, 8, 2), 0.002 * 30 ** rng.random(), (end - first, 2))
    if head is not None:
        head[first:end] = head[first : first + 1] + rng.normal(0, 1e-5, (end - first, 4))
    return replace(recording, gaze=gaze, head=head)


def snap_turn(recording: Recording, at_s: float, yaw_deg: float) -> Recording:
    """The engine turns the player at once, and the eyes know nothing of it."""
    assert recording.head is not None
    turn = Rotation.from_euler("y", yaw_deg, degrees=True)
    turned = (turn * Rotation.from_quat(recording.head)).as_quat()
    return replace(recording, head=np.where(recording.t[:, None] < at_s, recording.head, turned))


def _ticks(t: Floats, rate_hz: float, rng: np.random.Generator) -> Floats:
    return np.arange(t[0] + rng.random() / rate_hz, t[-1], 1 / rate_hz)


def interpolate(at: Floats, t: Floats, values: Floats) -> Floats:
    return np.column_stack([np.interp(at, t, column) for column in values.T])
