"""`serve --record`: hands what sessions accept to a process that writes it to disk.

The event loop only appends bytes to a list. A thread here would hold the GIL while it built tables,
and a process also outlives a crash of the server, to write out what it was given.
"""

import logging
import marshal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, groupby
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from time import perf_counter, time
from typing import Any

import msgspec
from prometheus_client import Counter, Gauge

from nextgaze.core.envelope import Buffer
from nextgaze.core.errors import NextgazeError
from nextgaze.core.message import Message
from nextgaze.core.protocol import Prediction
from nextgaze.serving.service import Service
from nextgaze.serving.sessions import LiveSession

log = logging.getLogger("nextgaze")

# Of what the writer hasn't taken yet. Frames are given up first, since gaze is what counts.
_MOST_BYTES_WITH_FRAMES = 48 * 2**20
_MOST_BYTES = 64 * 2**20
_MOST_COPIED_BYTES = 4096
_FINISH_S = 10.0


@contextmanager
def recording(service: Service, folder: Path) -> Iterator[None]:
    """Records every session that opens meanwhile, and at the end waits until all is stored."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as cause:
        raise NextgazeError(
            f"--record: can't write in {folder}: {cause.strerror}; choose another folder"
        ) from None
    recorder = _Recorder(service, folder)
    log.info("Recording every session's gaze and frames in %s", folder)
    try:
        yield
    finally:
        recorder.finish()


class _Recorder:
    """Its events are those that `recordings.writer` describes."""

    def __init__(self, service: Service, folder: Path) -> None:
        self._folder = folder
        self._numbers = count()
        self._events: list[Buffer] = []
        self._batches: SimpleQueue[list[Buffer] | None] = SimpleQueue()
        self._given = self._written = 0  # bytes; one thread changes each
        self._has_dropped = self.has_stopped = False
        registry = service.metrics.registry
        Gauge(
            "nextgaze_recording_stopped", "1 if recording has failed", registry=registry
        ).set_function(lambda: self.has_stopped)
        dropped = Counter(
            "nextgaze_recording_dropped", "Not recorded, as the writer was behind", ["what"],
            registry=registry,
        )  # fmt: skip
        self._dropped = {what: dropped.labels(what) for what in ("frames", "samples")}
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "nextgaze.recordings.writer", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl+C is for the server, which then lets the writer finish
        )
        self._pump = Thread(target=self._pump_batches, name="recorder", daemon=True)
        self._pump.start()
        service.sessions.on_open.append(self._open)
        service.on_tick.append(self._tick)

    def send(self, *event: Any) -> None:
        if not self.has_stopped:
            data = marshal.dumps(event)
            self._events.append(data := len(data).to_bytes(4, "little") + data)
            self._given += len(data)

    def has_room_for(self, message: Message) -> bool:
        if self.has_stopped:
            return False
        if is_full := self._given - self._written > _MOST_BYTES:
            self._drop("samples", len(message.samples))
        return not is_full

    def send_message(self, number: int, message: Message, arrived_s: float) -> None:
        samples, sources = msgspec.to_builtins(message.samples), message.sources
        for sample in samples:
            sample.pop("frame", None)
        if sources and self._given - self._written > _MOST_BYTES_WITH_FRAMES:
            self._drop("frames", len(sources))
            sources = {}
        sizes = [(index, len(data), *size) for index, (data, *size) in sources.items()]
        self.send("accepted", number, arrived_s, samples, sizes)
        for data, _, _ in sources.values():
            self._events.append(data)  # not copied: it may be megabytes
            self._given += len(data)

    def finish(self) -> None:
        self._tick()
        self._batches.put(None)
        try:
            if self._writer.wait(_FINISH_S):
                self._stop()
        except subprocess.TimeoutExpired:
            log.warning("The recording's last seconds are still being written")

    def _open(self, session: LiveSession) -> None:
        if not self.has_stopped:
            session.taps.append(_Tap(self, session, next(self._numbers)))

    def _tick(self) -> None:
        if self._writer.poll() is not None:
            self._stop()
        elif self._events or self._given == self._written:
            self.send("tick", perf_counter())
            self._batches.put(self._events)
        self._events = []

    def _drop(self, what: str, count: int) -> None:
        self._dropped[what].inc(count)
        if not self._has_dropped:
            self._has_dropped = True
            log.warning(
                "Recording can't keep up, and leaves out frames, then samples; "
                "nextgaze_recording_dropped_total counts them. Smaller frames help most"
            )

    def _stop(self) -> None:
        if not self.has_stopped:
            self.has_stopped = True
            assert self._writer.stdout
            reason = self._writer.stdout.read().decode(errors="replace").strip()
            log.error(
                "Recording in %s has stopped: %s. Serving goes on; restart to record again",
                self._folder,
                reason or f"its process ended with code {self._writer.returncode}",
            )
            self._batches = SimpleQueue()  # lets go of what was waiting

    def _pump_batches(self) -> None:
        assert self._writer.stdin
        # If the writer has gone, the next tick says why.
        with suppress(OSError), self._writer.stdin as pipe:
            for batch in iter(self._batches.get, None):
                # Joined, since each write takes the GIL again; but a large frame isn't copied.
                for is_large, run in groupby(batch, lambda data: len(data) > _MOST_COPIED_BYTES):
                    for data in run if is_large else [b"".join(run)]:
                        self._written += pipe.write(data)
                pipe.flush()


class _Tap:
    """Sends nothing of a session until there is room for a message of it."""

    def __init__(self, recorder: _Recorder, session: LiveSession, number: int) -> None:
        self._recorder = recorder
        self._session = session
        self._number = number
        self._is_open = self._had_room = False

    def accepted(self, message: Message, arrived_s: float) -> None:
        recorder, session = self._recorder, self._session
        self._had_room = recorder.has_room_for(message)
        if self._had_room:
            if not self._is_open:
                self._is_open = True
                config = session.core.config.model_dump()
                recorder.send("opened", self._number, session.id, time(), config)
            recorder.send_message(self._number, message, arrived_s)

    def answered(self, prediction: Prediction) -> None:
        if self._had_room:
            reply = prediction["t"], prediction["seq"]
            self._recorder.send("answered", self._number, reply, prediction["horizon_ms"])

    def closed(self) -> None:
        if self._is_open:
            self._recorder.send("closed", self._number)
