"""Short clips of recordings, with the pose, the true gaze and the prediction for each frame."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from nextgaze.core.errors import NextgazeError
from nextgaze.core.protocol import Config
from nextgaze.core.scoring import Scores
from nextgaze.evaluation.offline import predict
from nextgaze.evaluation.predictions import Predictions, Rows
from nextgaze.evaluation.truth import Track
from nextgaze.inference.model import Model
from nextgaze.recordings.recording import Flags, Floats, Recording, last_true_rows
from nextgaze.simulation.camera import Camera
from nextgaze.simulation.headset import simulate

CLIP_S = 2.0
LEAD_S = 0.5
"""Encoded before each clip but not counted, since a stream starts with a key frame."""

# A clip's session starts this long before it, if the recording does, so that it has calibrated.
_SESSION_S = 60.0
_MIN_HZ = 10


@dataclass(frozen=True)
class Clip:
    """n frames, each made when a sample arrives and lit a horizon later."""

    t: Floats
    head: Floats
    """(n, 4): the pose when the frame is lit."""
    truth: Floats
    """(n, 2): the gaze when the frame is lit. It is NaN in saccades and blinks."""
    held: Floats
    """(n, 2): the last good gaze."""
    predicted: Floats
    radius_deg: Floats
    has_pose: bool
    """False if the head's motion is synthetic, because the recording has none."""

    @property
    def is_counted(self) -> Flags:
        return np.asarray(self.t >= self.t[0] + LEAD_S)

    @property
    def rate_hz(self) -> float:
        return (len(self.t) - 1) / float(np.ptp(self.t))


@dataclass(frozen=True)
class Footage:
    clips: list[Clip]
    visible_coverage: float
    """What nextgaze reached, over the whole sessions that the clips come from."""
    circle_deg: float
    """The radius around hold-last that reaches the same there."""


def sample_footage(
    model: Model, config: Config, recordings: Callable[[], Iterable[Recording]], seconds: float
) -> Footage:
    """About `seconds` of clips, spread evenly over the recordings, which are read twice."""
    total = sum(len(_starts(recording)) for recording in recordings())
    if not total:
        raise NextgazeError(
            f"the recordings are too short: expected over {LEAD_S + CLIP_S:g} s on end, "
            f"at {_MIN_HZ} Hz or more"
        )
    count = min(max(round(seconds / CLIP_S), 1), total)
    chosen = ((np.arange(count) + 0.5) * total / count).astype(int)
    clips: list[Clip] = []
    scores: list[Scores] = []
    for recording in recordings():
        starts = _starts(recording)
        here = starts[chosen[(chosen >= 0) & (chosen < len(starts))]]
        chosen -= len(starts)
        for session, session_starts in _sessions(recording, here):
            track = Track(session.t, session.gaze)
            replies = predict(model, session, config=config)
            asked = replies.rows, replies.horizon_ms, replies.gaze, replies.radius_deg
            scores.append(track.score(*asked)[1])
            clips += (_clip(session, track, replies, start) for start in session_starts)
    return Footage(clips, *equal_circle(Scores(*map(np.concatenate, zip(*scores, strict=True)))))


def equal_circle(scores: Scores) -> tuple[float, float]:
    """The visible coverage that was reached, and the least fixed radius that matches it."""
    seen = scores.is_visible
    if not seen.any():
        raise NextgazeError("the recordings have no gaze outside saccades and blinks")
    hits = int(np.count_nonzero(scores.error_deg[seen] <= scores.radius_deg[seen]))
    return hits / int(seen.sum()), float(np.sort(scores.hold_last_deg[seen])[max(hits - 1, 0)])


def _starts(recording: Recording) -> Floats:
    """The times at which clips could start, end to end, but for those with too few samples."""
    t, span_s = recording.t, LEAD_S + CLIP_S
    starts = np.unique(t[0] + (t - t[0]) // span_s * span_s)[:-1]
    frames = t.searchsorted(starts + span_s) - t.searchsorted(starts + LEAD_S)
    return np.asarray(starts[frames >= _MIN_HZ * CLIP_S])


def _sessions(recording: Recording, starts: Floats) -> Iterator[tuple[Recording, Floats]]:
    """Stretches that hold the clips, so that hours of gaze between two clips cost nothing."""
    recording = replace(recording, frames=None, frame_t=None, horizon_ms=None, answered=None)
    for near in np.split(starts, np.flatnonzero(np.diff(starts) > 2 * _SESSION_S) + 1):
        if len(near):
            first, end = recording.t.searchsorted([near[0] - _SESSION_S, near[-1] + _SESSION_S])
            yield recording.select(slice(first, end)), near


def _clip(session: Recording, track: Track, replies: Predictions, start: float) -> Clip:
    rows = Camera().schedule(session)[0]
    rows = rows[(session.t[rows] >= start) & (session.t[rows] < start + LEAD_S + CLIP_S)]
    lit = session.t[rows] + replies.horizon_ms[rows] / 1e3
    truth = np.where(track.is_visible(lit)[:, None], track.at(lit), np.nan)
    last_good = last_true_rows(~np.isnan(track.gaze[:, 0]))
    held = np.nan_to_num(track.gaze[last_good[rows]])
    has_pose = len(_posed_rows(session)) > 1
    # A view that never moves would take no bits, so a recording without a pose borrows one.
    stand_in = None if has_pose else simulate(LEAD_S + CLIP_S + 1, seed=int(rows[0]))
    head = _poses(stand_in, lit - start) if stand_in else _poses(session, lit)
    predicted, radius_deg = replies.gaze[rows], replies.radius_deg[rows]
    return Clip(session.t[rows], head, truth, held, predicted, radius_deg, has_pose)


def _posed_rows(recording: Recording) -> Rows:
    head = np.empty((0, 4)) if recording.head is None else recording.head
    return np.flatnonzero(np.linalg.norm(head, axis=1) > 0)


def _poses(recording: Recording, t: Floats) -> Floats:
    """(m, 4): the head's pose, interpolated to these times."""
    assert recording.head is not None
    rows = _posed_rows(recording)
    known = recording.t[rows]
    turn = Slerp(known, Rotation.from_quat(recording.head[rows]))
    return np.asarray(turn(t.clip(known[0], known[-1])).as_quat())
