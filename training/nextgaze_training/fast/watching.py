"""Feeds a recording to a real session, and notes what the model would be given."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextgaze.core.config import Config
from nextgaze.core.frames import CAMERA_COLUMNS
from nextgaze.core.history import COLUMNS, WINDOW
from nextgaze.core.manifest import Manifest
from nextgaze.core.protocol import Sample
from nextgaze.core.session import Session
from nextgaze.recordings.recording import DEFAULT_CONFIG, Recording
from nextgaze_training.fast.images import FRAME
from nextgaze_training.fast.network import HORIZON, NAMES

MANIFEST = Manifest(
    name="fast",
    version="1",
    architecture="fast",
    parameters=0,
    max_horizon_ms=100,
    needs_frames=False,
    columns=COLUMNS,
    frame=FRAME,
    normalisation={},
    checksums={},
)


@dataclass(frozen=True)
class Watched:
    """The m samples that the model would have a say in, and the k frames that were entered."""

    samples: NDArray[np.intp]
    """(m,): which of the recording's."""
    rows: NDArray[np.float32]
    """(m, columns), with the head's ring as the motion."""
    rings: NDArray[np.intp]
    """(m, 10): the frames in the ring, or -1 for an empty place."""
    pixels: NDArray[np.uint8]
    """(k, 2, height, width, 1)"""
    cameras: NDArray[np.float32]
    """(k, 3)"""


def watch(recording: Recording, config: Config | None = None, stride: int = 1) -> Watched:
    """Every sample enters, and each `stride`th is noted. Frames are read if there is a config."""
    session = Session(MANIFEST, config or DEFAULT_CONFIG)
    pictures = session.reader.pictures
    rows: list[bytes] = []
    pixels: list[bytes] = []
    notes, cameras = [], []
    for index, (fields, frame) in enumerate(recording.samples()):
        sample = Sample(**fields)
        session.enter(sample, None, 0.0, pictures.check(frame) if frame and config else None)
        ring = session.frames
        if ring.unread:
            ((pair, camera),) = ring.unread
            pixels += pair
            cameras.append(camera)
            ring.store(ring.features, ring.count)
        if index % stride == 0 and (job := session.ask(sample)).status == "ok":
            rows += job.gaze, job.head, job.query
            notes.append((index, len(cameras), ring.count))
    table = np.frombuffer(b"".join(rows), np.float32).reshape(-1, len(NAMES))
    is_asked = table[:, HORIZON] > 0
    samples, entered, counts = np.array(notes, np.intp).reshape(-1, 3)[is_asked].T
    back = np.arange(WINDOW, 0, -1)
    return Watched(
        samples,
        table[is_asked],
        np.where(back <= counts[:, None], entered[:, None] - back, -1),
        np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, 2, FRAME.height, FRAME.width, 1),
        np.frombuffer(b"".join(cameras), np.float32).reshape(-1, len(CAMERA_COLUMNS)),
    )
