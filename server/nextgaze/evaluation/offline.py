"""Runs a recording through the sessions that serve, with no socket.

Each horizon has a session of its own, and they run in step, as one batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isnan

import numpy as np

from nextgaze.core.manifest import WINDOW
from nextgaze.core.protocol import Config, Prediction, Sample
from nextgaze.evaluation.predictions import Predictions, Rows
from nextgaze.inference.model import Model
from nextgaze.recordings.recording import Floats, Recording

Horizon = float | Floats | None
"""A horizon in ms for all samples, one for each, or None to follow the recording and its config."""

_PART_ROWS = 4096
_LARGE_MODEL_PART_ROWS = 64
_MAX_FRAME_AGE_ROWS = 5 * WINDOW  # a row without a frame repeats an earlier one


def predict(
    model: Model,
    recording: Recording,
    horizon_ms: Horizon = None,
    *,
    config: Config | None = None,
    stride: int = 1,
) -> Predictions:
    """Returns a fresh session's replies. Every sample enters, and each `stride`th is answered.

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
    """Does what `predict` does for several horizons, and yields a few thousand rows at a time."""
    config = config or recording.config
    sessions = [model.open(config) for _ in horizons_ms]
    reader = sessions[0].reader.pictures
    frames = recording.frames if model.manifest.frame else None
    samples = (Sample(**fields) for fields, _ in replace(recording, frames=None).samples())
    answered = np.arange(len(recording)) if answered is None else answered
    horizons_ms = [recording.horizon_ms if each is None else each for each in horizons_ms]
    size = _LARGE_MODEL_PART_ROWS if model.is_large else _PART_ROWS
    first = 0
    for rows in np.split(answered, range(size, len(answered), size)) if len(answered) else ():
        replies: list[Prediction] = []
        asked = zip(*(_queries(horizon_ms, rows) for horizon_ms in horizons_ms), strict=True)
        for last, queries in zip(rows.tolist(), asked, strict=True):
            # A model that reads whole windows has no use for the frames before the last window.
            unused = last - _MAX_FRAME_AGE_ROWS if model.manifest.needs_frames else -1
            for row in range(first, last + 1):
                frame = frames[row] if frames is not None and row > unused else None
                sample, picture = next(samples), reader.read(reader.check(frame)) if frame else None
                for session in sessions:
                    session.add(sample, picture, 0.0)  # only a sample with no `t` needs the time
            first = last + 1
            for index, session in enumerate(sessions):
                session.ask(queries[index])
            model.run([session.history for session in sessions])
            replies += [session.answer() for session in sessions]
        count = len(sessions)
        yield [Predictions.from_replies(rows, replies[index::count]) for index in range(count)]


def _queries(horizon_ms: Horizon, rows: Rows) -> list[Sample]:
    """Returns a stand-in sample for each row, which carries only the horizon to ask for."""
    if isinstance(horizon_ms, np.ndarray):
        return [
            Sample(None, horizon_ms=None if isnan(ms) else ms) for ms in horizon_ms[rows].tolist()
        ]
    return [Sample(None, horizon_ms=None if horizon_ms is None else float(horizon_ms))] * len(rows)
