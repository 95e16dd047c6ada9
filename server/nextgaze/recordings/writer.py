"""The process that stores a server's sessions. Run with a folder, it reads events on stdin.

An event is its length in four bytes, then one of these tuples, marshalled:

    ("opened", number, session id, Unix time, config)
    ("accepted", number, arrival time, samples, [(index, bytes, width, height)]), then those frames
    ("answered", number, (t, seq), horizon_ms)
    ("closed", number)
    ("tick", time)

It ends when its input does, for whatever reason. If it can't write, it prints why and fails.
"""

import marshal
import os
import signal
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO

from nextgaze.core.config import parse_config
from nextgaze.core.protocol import Sample
from nextgaze.recordings.live import Transcript
from nextgaze.recordings.parquet import write_recordings

# Parquet can't be read without its footer, so this is what a power cut loses.
_PART_S = 2.0


class _Session:
    def __init__(self, parent: Path, id: str, unix_s: float, config: dict[str, Any]) -> None:
        self.transcript = Transcript(id, parse_config(config))
        self._parent = parent
        self._prefix = f"{datetime.fromtimestamp(unix_s, UTC):%Y%m%dT%H%M%SZ}_{id}_"
        self._folder: Path | None = None
        self._numbers = count(1)

    def store(self, everything: bool) -> None:
        if recording := self.transcript.take(everything):
            # Clients choose their ids, and may use one again. This folder is new, and private.
            self._folder = self._folder or Path(mkdtemp(prefix=self._prefix, dir=self._parent))
            name = f"part-{next(self._numbers):08}.parquet"
            write_recordings(self._folder / name, [recording])


def write_sessions(events: BinaryIO, folder: Path) -> None:
    sessions: dict[int, _Session] = {}
    stored_s = 0.0
    for event in _read_events(events):
        match event:
            case "accepted", number, arrived_s, samples, sources:
                samples = [Sample(**fields) for fields in samples]
                sessions[number].transcript.accepted(samples, sources, arrived_s)
            case "answered", number, reply, horizon_ms:
                sessions[number].transcript.answered(reply, horizon_ms)
            case "opened", number, *details:
                sessions[number] = _Session(folder, *details)
            case "closed", number:
                sessions.pop(number).store(everything=True)
            case "tick", now_s if now_s - stored_s >= _PART_S:
                stored_s = now_s
                for session in sessions.values():
                    session.store(everything=False)
    for session in sessions.values():
        session.store(everything=True)


def _read_events(events: BinaryIO) -> Iterator[Any]:
    def read(size: int) -> bytes:
        if len(data := events.read(size)) < size:
            raise EOFError
        return data

    try:
        while True:
            event = marshal.loads(read(int.from_bytes(read(4), "little")))
            if event[0] == "accepted":
                frames = {index: (read(size), *shape) for index, size, *shape in event[-1]}
                event = *event[:-1], frames
            yield event
    except EOFError:  # a server that is killed may stop in the middle of an event
        return


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(10)
    try:
        write_sessions(sys.stdin.buffer, Path(sys.argv[1]))
    except OSError as cause:
        print(os.strerror(cause.errno) if cause.errno else cause)
        sys.exit(1)
