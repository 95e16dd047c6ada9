"""Gathers what the report's plots need beyond the scores, in bounded memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nextgaze.core.frames import PictureReader
from nextgaze.core.manifest import FrameInput
from nextgaze.core.protocol import MessageLimits
from nextgaze.evaluation.rendering import Renderer
from nextgaze.evaluation.tally import HOLD_LAST, MODEL, Scored, Tally
from nextgaze.recordings.recording import DEFAULT_CONFIG, Floats, Recording
from nextgaze.simulation.scene import Image

MAX_GAZE_DEG = 45.0
MAX_STEP_DEG = 12.0

_BINS = 91  # odd, so that zero is in the middle of one
_EXAMPLES = 6
_ZOOM = 3
_MAX_FRAME_AGE_ROWS = 50
_SHOWN = FrameInput(width=384, height=216, channels=3, window=1, features=1)


@dataclass(frozen=True)
class Example:
    picture: Image
    tangents: tuple[float, float]
    """The tangents of half the picture's horizontal and vertical fields of view."""
    is_rendered: bool
    guesses: dict[str, Floats]
    future: Floats


class PlotData:
    def __init__(self, panoramas: Path | None = None) -> None:
        self.tally = Tally()
        self.examples: list[Example] = []
        self.predicted, self.true, self.steps = np.zeros((3, _BINS, _BINS))
        """The first two count samples by θ and φ, and the third by true and predicted step in θ."""
        self._renderer = Renderer(panoramas, _ZOOM)

    def add(self, recording: Recording, scored: Scored, shares_done: Floats) -> None:
        """`shares_done` tells how far through all of the data each scored sample lies."""
        self.tally.add(scored)
        predicted, present = scored.guesses[MODEL], scored.guesses[HOLD_LAST]
        self.predicted += _counts(predicted, MAX_GAZE_DEG)
        self.true += _counts(scored.future, MAX_GAZE_DEG)
        thetas = np.column_stack([scored.future[:, 0], predicted[:, 0]])
        self.steps += _counts(thetas - present[:, :1], MAX_STEP_DEG)
        # Examples are evenly spaced through the data, so that none is picked for how it looks.
        due = (np.arange(len(self.examples), _EXAMPLES) + 0.5) / _EXAMPLES
        for index in np.searchsorted(shares_done, due):
            if index < len(scored.rows):
                self.examples.append(self._example(recording, scored, index))

    def _example(self, recording: Recording, scored: Scored, index: int) -> Example:
        row = int(scored.rows[index])
        guesses = {method: gaze[index].copy() for method, gaze in scored.guesses.items()}
        frames = recording.frames or ()
        recent = frames[max(row - _MAX_FRAME_AGE_ROWS, 0) : row + 1]
        if frame := next(filter(None, reversed(recent)), None):
            reader = PictureReader(recording.config.frame, _SHOWN, MessageLimits())
            _, image, (tan_x, tan_y) = reader.read(reader.check(frame))
            picture = np.asarray(image, np.uint8)
        else:
            picture = self._renderer.view(recording, row)
            tan_x = float(np.tan(np.radians(DEFAULT_CONFIG.frame.fov_deg / 2)))
            tan_y = tan_x * picture.shape[0] / picture.shape[1]
        return Example(picture, (tan_x, tan_y), not frame, guesses, scored.future[index].copy())


def _counts(pairs: Floats, max_deg: float) -> Floats:
    return np.histogram2d(pairs[:, 0], pairs[:, 1], _BINS, [(-max_deg, max_deg)] * 2)[0]
