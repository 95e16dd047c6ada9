"""What every peer does with a request."""

import orjson

from nextgaze.core.config import parse_config
from nextgaze.core.envelope import unpack
from nextgaze.core.session import Session
from nextgaze.inference.device import load_model

CONFIG = {"horizon_ms": 22, "frame": {"format": "rgb8"}}


class Handler:
    """One session: a binary message in, the prediction's JSON out."""

    def __init__(self) -> None:
        self._model = load_model("fast", "cpu")
        self._model.warm()
        self._session = Session(self._model.manifest, parse_config(CONFIG))

    def __call__(self, body: bytes) -> bytes:
        session = self._session
        message = session.reader.read(session.reader.parse(*unpack(body)))
        session.accept(message, 0.0)
        job = session.ask(message.samples[-1])
        self._model.run([job])
        prediction = session.answer(job)
        session.settle(job, prediction)
        return orjson.dumps(prediction)
