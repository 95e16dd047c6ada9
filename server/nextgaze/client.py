"""A client for render loops. Only `predict` waits on the network for longer than it is told to."""

import asyncio
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import TIMEOUT_MAX, Condition, Thread
from time import perf_counter, sleep
from typing import Any, NoReturn, Self, cast

import orjson
import pybase64

from nextgaze.core.errors import NextgazeError, ProtocolError, quoted
from nextgaze.core.protocol import (
    Buffer,
    Description,
    Prediction,
    frame_bytes,
    pack,
    parse_config,
    to_json,
)
from nextgaze.driver.connection import CLOSED, Backoff, WebSocketConnection, stream_url
from nextgaze.estimate import Estimate, Estimator

_MAX_QUEUED = 1000  # the server's limit on an array
_KEPT_OFFLINE = 32  # enough to warm a new session with its first message
_MAX_IN_FLIGHT = 16  # beyond it, samples wait here, where old frames can still be dropped
_TICK_S = 0.016 if sys.platform == "win32" else 0.0  # what a timed wait may overshoot by
_USED_AFTER_CLOSE = "the client is closed; open a new one"


@dataclass(slots=True)
class _Flight:
    """A message that has no answer yet."""

    seq: int
    ms: float
    since_s: float
    outcome: Prediction | NextgazeError | None = None


class Client:
    """One headset's session on a server. Other keywords are the protocol's config fields.

    It connects in the background, and again whenever the server closes the connection or is
    silent for `timeout_s`. Any thread may call it.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, timeout_s: float = 5.0, **config: Any
    ) -> None:
        self._url = stream_url(url)
        self._timeout_s = timeout_s
        parsed = parse_config(config)
        self._config, self._api_key = parsed.model_dump(exclude_unset=True), parsed.api_key
        self._changed = Condition()  # guards everything below
        self._estimator = Estimator(parsed)
        self._description: Description | None = None
        self._failure: NextgazeError | None = None
        self._samples: deque[dict[str, Any]] = deque(maxlen=_MAX_QUEUED)
        self._frame: tuple[bytes, Any] | None = None
        self._outbox: deque[bytes] = deque()
        self._flights: deque[_Flight] = deque()
        self._seq = 0
        self._closed = False

        self._loop = asyncio.new_event_loop()
        self._connection: WebSocketConnection | None = None  # only the loop's thread uses it
        self._task = self._loop.create_task(self._stay_connected())
        self._thread = Thread(target=self._run, name="nextgaze client", daemon=True)
        self._thread.start()

    def submit(self, sample: Mapping[str, Any], frame: Any = None) -> None:
        """Queues a copy of a sample, and of its frame as bytes or an array."""
        now_s = perf_counter()
        try:
            fields = dict(sample)
            inline = fields.pop("frame", None)
            if frame is None:
                frame = pybase64.b64decode(inline) if isinstance(inline, str) else inline
            fields = orjson.loads(to_json(fields))
            pixels = bytes(frame_bytes(frame))
            with self._changed:
                if self._closed:
                    raise NextgazeError(_USED_AFTER_CLOSE)
                # An array needs every time. With other times and no `t`, the server explains.
                if fields.get("t") is None and not any(name.endswith("_t") for name in fields):
                    fields["t"] = now_s * 1e3 / self._estimator.unit_ms
                self._estimator.observe(fields, now_s)
                self._samples.append(fields)
                if pixels:
                    self._frame = pixels, fields.get("frame_t") or fields.get("t")
                self._loop.call_soon_threadsafe(self._flush)
        except (KeyError, TypeError, ValueError):
            raise ProtocolError(
                "invalid_sample",
                f"got {quoted(sample)}, expected a sample such as {{'t': 0.5, 'gaze': [4, -7]}}",
            ) from None

    def latest(self, wait_ms: float = 0.0) -> Estimate:
        """The best estimate, after waiting at most `wait_ms` for the newest sample's reply."""
        now_s = perf_counter()
        while True:
            with self._changed:
                left_s = now_s + wait_ms / 1e3 - perf_counter()
                if self._is_settled() or not left_s > 0:
                    return self._estimator.estimate(now_s)
                if left_s > _TICK_S:
                    self._changed.wait(min(left_s - _TICK_S, TIMEOUT_MAX))
                    continue
            sleep(0)

    def predict(
        self, message: Mapping[str, Any] | Sequence[Mapping[str, Any]], frame: Any = None
    ) -> Prediction:
        """Sends a sample or a list of them, and waits for the server's own reply.

        Raises `ProtocolError` for a refusal, and `NextgazeError` if there is no server.
        """
        samples = orjson.loads(to_json(message))
        if not isinstance(samples, list):
            samples = [samples]
        if not samples or not isinstance(samples[-1], dict):
            raise ProtocolError(
                "invalid_sample", f"got {quoted(message)}, expected a sample or a list of samples"
            )
        seq, pixels = samples[-1].get("seq"), frame_bytes(frame)
        with self._changed:
            # Alone in flight, the message can't make the server skip another caller's.
            self._changed.wait_for(self._is_settled)
            self.describe()
            with suppress(KeyError, TypeError, ValueError):  # the server will say what is wrong
                for sample in samples:
                    self._estimator.observe(sample, perf_counter())
            flight = self._launch(samples, pixels)
            self._loop.call_soon_threadsafe(self._flush)
            outcome = self._changed.wait_for(lambda: flight.outcome)
        if isinstance(outcome, ProtocolError):
            raise ProtocolError(outcome.code, str(outcome), seq)
        if isinstance(outcome, NextgazeError):
            raise outcome
        return cast(Prediction, outcome) | {"seq": seq}

    def describe(self) -> Description:
        """Waits for the session to open and returns its description, or raises why it didn't."""
        with self._changed:
            self._changed.wait_for(lambda: self._failure or self._description)
            if self._failure:
                raise self._failure.with_traceback(None)
            return cast(Description, self._description)

    def close(self) -> None:
        """Ends the session without waiting for replies."""
        with self._changed:
            if self._closed:
                return
            self._fail(NextgazeError(_USED_AFTER_CLOSE))
            self._closed = True
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_settled(self) -> bool:
        return bool(self._failure or (self._description and not (self._samples or self._flights)))

    def _launch(self, samples: list[dict[str, Any]], frame: Buffer) -> _Flight:
        self._seq += 1
        samples[-1]["seq"] = self._seq
        self._outbox.append(pack(to_json(samples if len(samples) > 1 else samples[0]), frame))
        self._flights.append(_Flight(self._seq, self._estimator.ms, perf_counter()))
        return self._flights[-1]

    def _fail(self, failure: NextgazeError) -> None:
        if self._closed:
            return
        self._failure, self._description = failure, None
        self._estimator.disconnect(_worded(failure))
        for flight in self._flights:
            flight.outcome = failure
        self._flights.clear()
        self._outbox.clear()
        while len(self._samples) > _KEPT_OFFLINE:
            self._samples.popleft()
        self._changed.notify_all()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop), suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    async def _stay_connected(self) -> None:
        backoff = Backoff()
        while True:
            connection = WebSocketConnection(timeout_s=self._timeout_s)
            try:
                await connection.open(self._url, self._config, self._api_key)
                backoff.connected()
                await self._converse(connection)
            except NextgazeError as error:
                failure = error
            except Exception as error:  # whatever answers there, the thread must outlive it
                failure = connection.unreachable(self._url, str(error))
            finally:
                connection.close()
                self._connection = None
            with self._changed:
                self._fail(failure)
            delay_s = backoff.delay_s(perf_counter(), is_overloaded=_is_overloaded(failure))
            await asyncio.sleep(delay_s)

    async def _converse(self, connection: WebSocketConnection) -> NoReturn:
        """Sends what is queued and takes in the replies, until something fails."""
        failed = self._loop.create_future()

        def on_reply(reply: bytes) -> None:
            try:
                self._receive(reply)
                self._flush()
            except Exception as error:
                connection.close()
                failed.set_result(error)

        self._connection, connection.on_reply = connection, on_reply
        with self._changed:
            if not self._closed:
                self._description, self._failure = connection.description, None
                self._estimator.session, self._estimator.error = self._description["session"], None
                self._changed.notify_all()
        self._flush()
        while not failed.done():
            with self._changed:
                since_s = self._flights[0].since_s if self._flights else perf_counter()
            if (left_s := since_s + self._timeout_s - perf_counter()) <= 0:
                raise TimeoutError
            await asyncio.wait([failed], timeout=left_s)
        raise failed.result()

    def _flush(self) -> None:
        while self._connection and (message := self._next_message(self._connection.is_busy)):
            self._connection.send(message)

    def _next_message(self, is_busy: bool) -> bytes | None:
        with self._changed:
            has_room = not (is_busy and self._flights) and len(self._flights) < _MAX_IN_FLIGHT
            if has_room and self._samples and not self._outbox:
                samples, frame = list(self._samples), b""
                if self._frame:
                    frame, samples[-1]["frame_t"] = self._frame
                self._samples.clear()
                self._frame = None
                self._launch(samples, frame)
            return self._outbox.popleft() if self._outbox else None

    def _receive(self, json: bytes) -> None:
        reply = orjson.loads(json)
        error = reply.get("error")
        if json is CLOSED:
            raise ConnectionError(error["message"])
        outcome = ProtocolError(error["code"], error["message"]) if error else reply
        if _is_overloaded(outcome):
            raise outcome
        with self._changed:
            flights = self._flights
            # The server skips messages that pile up. A refusal with no `seq` is the oldest's.
            seq = reply.get("seq") or flights[0].seq
            while flights and flights[0].seq <= seq:
                if error:
                    self._estimator.error = _worded(outcome)
                else:
                    self._estimator.accept(reply, flights[0].ms)
                flights.popleft().outcome = outcome
            self._changed.notify_all()


def _is_overloaded(outcome: object) -> bool:
    return isinstance(outcome, ProtocolError) and outcome.code == "overloaded"


def _worded(failure: NextgazeError) -> str:
    code = failure.code if isinstance(failure, ProtocolError) else "no_connection"
    return f"{code}: {failure}"
