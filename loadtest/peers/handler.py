"""What every peer does with a batch of requests."""

import sys
from functools import lru_cache

import orjson

from nextgaze.core.calibration import SCORED_TOGETHER, Scorer, score_batches
from nextgaze.core.messages import unpack
from nextgaze.core.protocol import parse_config
from nextgaze.core.session import Session
from nextgaze.inference.device import load_model

CONFIG = {"horizon_ms": 22, "frame": {"format": "rgb8", "width": 128, "height": 71}}
ID_BYTES = 16
"""A request is a binary message followed by its session's id, since mosec passes on no path."""


def arguments() -> tuple[int, int, int]:
    """The port, the largest batch, and the longest wait for one in milliseconds."""
    port, batch, wait_ms = map(int, sys.argv[1:])
    return port, batch, wait_ms


class Handler:
    """Turns requests into predictions as JSON. A batch has at most one request of each session."""

    def __init__(self) -> None:
        self._model = load_model("fast", "cpu")
        self._model.warm()
        self._session = lru_cache(1024)(self._open)
        self._unscored: set[Scorer] = set()

    def __call__(self, bodies: list[bytes]) -> list[bytes]:
        sessions = [self._session(bytes(body[-ID_BYTES:])) for body in bodies]
        for session, body in zip(sessions, bodies, strict=True):
            json, rest = unpack(body)
            message = session.reader.decode(session.reader.parse(json, rest[:-ID_BYTES]))
            session.accept(message, 0.0)
            session.ask(message.samples[-1])
        self._model.run([session.history for session in sessions])
        replies = []
        for session in sessions:
            prediction = session.answer()
            if session.settle(prediction):
                self._unscored.add(session.scorer)
            replies.append(orjson.dumps(prediction))
        if len(self._unscored) >= SCORED_TOGETHER:  # as nextgaze's own scheduler does
            score_batches(self._unscored)
            self._unscored.clear()
        return replies

    def _open(self, id: bytes) -> Session:
        return self._model.open(parse_config(CONFIG))
