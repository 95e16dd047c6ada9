"""Runs a recording through the sessions that serve, with no socket and many samples to a batch.

θ and φ depend only on the samples, so one session can take samples and ask for jobs well ahead of
the answers. The radius also depends on the order of answers and samples, so each horizon has a
session of its own that sees both in the order that a server would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import isnan

import numpy as np

from nextgaze.core.config import Config
from nextgaze.core.history import WINDOW
from nextgaze.core.pictures import Picture, PictureReader
from nextgaze.core.protocol import Prediction, Sample
from nextgaze.core.scoring import Scorer
from nextgaze.core.session import Job, Session
from nextgaze.evaluation.predictions import Predictions, Rows
from nextgaze.inference.model import BATCH_SIZES, Model
from nextgaze.recordings.recording import Floats, Frames, Recording

Horizon = float | Floats | None
"""In ms: one for all samples, one for each, or None for what the recording and its config say."""

_Observed = tuple[float, tuple[float, float] | None]

_PART_ROWS = 4096
_LARGE_MODEL_PART_ROWS = 64
_DEEPEST_FRAME = 2 * WINDOW  # no model's window and ring together reach further back


def predict(
    model: Model,
    recording: Recording,
    horizon_ms: Horizon = None,
    *,
    config: Config | None = None,
    stride: int = 1,
) -> Predictions:
    """What a fresh session would reply. Every sample enters, and each `stride`th is answered.

    Of a live recording, only the samples that were answered count. Frames are in `config.frame`'s
    format, and only those that bear on an answer are looked up.
    """
    rows = np.arange(len(recording))
    if recording.answered is not None:
        rows = rows[recording.answered]
    rows = rows[stride - 1 :: stride]
    parts = predict_parts(model, recording, [horizon_ms], config=config, answered=rows)
    return Predictions.join([part for (part,) in parts])


def predict_parts(
    model: Model,
    recording: Recording,
    horizons_ms: Sequence[Horizon],
    *,
    config: Config | None = None,
    answered: Rows | None = None,
) -> Iterator[list[Predictions]]:
    """As `predict`, at several horizons and the given rows, a few thousand rows at a time."""
    config = config or recording.config
    sessions = _Sessions(model, config, len(horizons_ms))
    enter = sessions.lead.enter
    reader = sessions.lead.reader.pictures
    frames = recording.frames if model.manifest.frame else None
    samples = (Sample(**fields) for fields, _ in replace(recording, frames=None).samples())
    answered = np.arange(len(recording)) if answered is None else answered
    horizons_ms = [recording.horizon_ms if each is None else each for each in horizons_ms]
    size = _LARGE_MODEL_PART_ROWS if model.is_large else _PART_ROWS
    first = 0
    for rows in np.split(answered, range(size, len(answered), size)) if len(answered) else ():
        asked = zip(*(_asking(horizon_ms, rows) for horizon_ms in horizons_ms), strict=True)
        for last, askings in zip(rows.tolist(), asked, strict=True):
            pictures = {} if frames is None else _newest_pictures(reader, frames, first, last)
            for row in range(first, last + 1):
                # Arrival times matter only to samples without a `t`.
                enter(next(samples), pictures.get(row), 0.0)
            sessions.ask(askings)
            first = last + 1
        yield [Predictions.from_replies(rows, replies) for replies in sessions.take_replies()]


def _newest_pictures(
    reader: PictureReader, frames: Frames, first: int, last: int
) -> dict[int, Picture]:
    found = ((row, frame) for row in range(last, first - 1, -1) if (frame := frames[row]))
    return {row: reader.read(reader.check(frame)) for row, frame in islice(found, _DEEPEST_FRAME)}


def _asking(horizon_ms: Horizon, rows: Rows) -> list[Sample]:
    """What stands in for each row's sample when the session chooses the horizon."""
    if isinstance(horizon_ms, np.ndarray):
        return [
            Sample(None, horizon_ms=None if isnan(ms) else ms) for ms in horizon_ms[rows].tolist()
        ]
    return [Sample(None, horizon_ms=None if horizon_ms is None else float(horizon_ms))] * len(rows)


class _Tape(Scorer):
    """Stands in for the leading session's scorer, and notes what it is told for the others."""

    def __init__(self) -> None:
        self.calls: list[_Observed | None] = []

    def observe(self, ms: float, angles: tuple[float, float] | None) -> None:
        self.calls.append((ms, angles))

    def restart(self) -> None:
        self.calls.append(None)


class _Sessions:
    """A session that takes the samples, and one for each horizon that answers."""

    def __init__(self, model: Model, config: Config, horizons: int) -> None:
        self._model = model
        self.lead = Session(model.manifest, config)
        self.lead.scorer = self._tape = _Tape()
        self._answering = [Session(model.manifest, config) for _ in range(horizons)]
        self._replies: list[list[Prediction]] = [[] for _ in range(horizons)]
        self._jobs: list[Job] = []
        self._calls: list[list[_Observed | None]] = []
        self._most_waiting = max(BATCH_SIZES[-1] // horizons, 1)

    def ask(self, askings: Sequence[Sample]) -> None:
        jobs = self._jobs
        jobs += map(self.lead.ask, askings)
        self._calls.append(self._tape.calls)
        self._tape.calls = []
        # Until a job is answered, each one after it would read its frames again.
        if len(self._calls) == self._most_waiting or jobs[-1].unread:
            self._answer()

    def take_replies(self) -> list[list[Prediction]]:
        if self._jobs:
            self._answer()
        replies, self._replies = self._replies, [[] for _ in self._answering]
        return replies

    def _answer(self) -> None:
        self._model.run(self._jobs)
        for index, session in enumerate(self._answering):
            scorer, replies = session.scorer, self._replies[index]
            jobs = self._jobs[index :: len(self._answering)]
            for calls, job in zip(self._calls, jobs, strict=True):
                for call in calls:
                    if call:
                        scorer.observe(*call)
                    else:
                        scorer.restart()
                replies.append(session.answer(job))
                session.settle(job, replies[-1])
        self._jobs, self._calls = [], []
