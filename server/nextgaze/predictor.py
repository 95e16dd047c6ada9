"""Predictions in the caller's own process, from the same core as the server's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import Any

from nextgaze.core.protocol import Prediction, frame_bytes, parse_config, to_json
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
        self._session = self._model.open(self._config)

    def predict(
        self, message: Mapping[str, Any] | Sequence[Mapping[str, Any]], frame: Any = None
    ) -> Prediction:
        """Takes a sample or a list of them, and the last one's frame as bytes or an array.

        Raises `ProtocolError` for a message that the server would refuse.
        """
        arrived = perf_counter()
        session = self._session
        reader = session.reader
        parsed = reader.decode(reader.parse(to_json(message), frame_bytes(frame)))
        with self._lock:
            session.accept(parsed, arrived)
            session.ask(parsed.samples[-1])
            started = perf_counter()
            self._model.run([session.history])
            finished = perf_counter()
            prediction = session.answer()
        prediction["timing"] = {
            "queue_ms": (started - arrived) * 1e3,
            "inference_ms": (finished - started) * 1e3,
            "server_ms": (perf_counter() - arrived) * 1e3,
        }
        return prediction
