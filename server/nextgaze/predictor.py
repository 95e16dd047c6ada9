"""Predictions in the caller's own process, from the same core as the server's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import Any

from nextgaze.core.config import parse_config
from nextgaze.core.envelope import frame_bytes, to_json
from nextgaze.core.protocol import Prediction, timing
from nextgaze.core.session import Session
from nextgaze.inference.device import load_model
from nextgaze_models import DEFAULT_MODEL


class Predictor:
    """One headset's session, with no socket. Keywords are the protocol's config fields.

    >>> predictor = Predictor(horizon_ms=22)
    >>> predictor.predict({"t": 0.011, "gaze": [4.0, -7.5]})["status"]
    'warming_up'
    """

    def __init__(
        self, model: str | Path = DEFAULT_MODEL, device: str = "auto", **config: Any
    ) -> None:
        self._config = parse_config(config)
        self._model = load_model(model, device)
        self._model.warm()
        self._lock = Lock()
        self.reset()

    def reset(self) -> None:
        """Forgets every sample."""
        self._session = Session(self._model.manifest, self._config)

    def predict(
        self, message: Mapping[str, Any] | Sequence[Mapping[str, Any]], frame: Any = None
    ) -> Prediction:
        """Takes a sample or a list of them, and the last one's frame as bytes or an array.

        Raises `ProtocolError` for a message that the server would refuse.
        """
        arrived = perf_counter()
        session = self._session
        reader = session.reader
        parsed = reader.read(reader.parse(to_json(message), frame_bytes(frame)))
        with self._lock:
            session.accept(parsed, arrived)
            job = session.ask(parsed.samples[-1])
            started = perf_counter()
            self._model.run([job])
            finished = perf_counter()
            prediction = session.answer(job)
            session.settle(job, prediction)
        prediction["timing"] = timing(arrived, started, finished, perf_counter())
        return prediction
