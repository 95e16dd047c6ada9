"""What every peer does with a batch of requests."""

import sys
from functools import lru_cache

import orjson

from nextgaze.core.calibration import ScoreQueue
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
        self._unscored = ScoreQueue()

    def __call__(self, bodies: list[bytes]) -> list[bytes]:
        sessions = [self._session(bytes(body[-ID_BYTES:])) for body in bodies]
        for session, body in zip(sessions, bodies, strict=True):
            json, rest = unpack(body)
            message = session.reader.decode(session.reader.parse(json, rest[:-ID_BYTES]))
            session.accept(message, 0.0)
            session.ask(message.samples[-1])
        self._model.run([session.history for session in sessions])
        replies = [orjson.dumps(session.answer()) for session in sessions]
        self._unscored.score_some()
        return replies

    def _open(self, id: bytes) -> Session:
        session = self._model.open(parse_config(CONFIG))
        session.scorer.queue = self._unscored
        return session
