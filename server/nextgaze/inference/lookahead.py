"""Does most of a long frame window's work before its newest frame arrives.

A bundle may split `frame.onnx` in two. `prepare.onnx` takes the frames that the next window will
start with, and `finish.onnx` takes its result and the newest frame. Together they give the same
features, so a session whose preparation isn't ready just runs the whole window.
"""

from nextgaze.core.frames import FrameRing, Frames
from nextgaze.inference.runtime import Graph


class Lookahead:
    def __init__(self, graphs: dict[str, bytes]) -> None:
        self._prepare = Graph(graphs["prepare.onnx"], ["pixels"], "cpu", [1])
        self._finish = Graph(graphs["finish.onnx"], ["pixels", "context"], "cpu", [1])

    def warm(self) -> None:
        self._prepare.warm()
        self._finish.warm()

    def prepare(self, ring: FrameRing, frames: Frames) -> None:
        """Gets ready for the window that follows `frames`."""
        if not ring.prepared or ring.prepared[0] != frames[1:]:
            ring.prepared = frames[1:], self._prepare.run([b"".join(frames[1:])])

    def finish(self, ring: FrameRing, frames: Frames) -> bytes | None:
        """The window's features, if it is the one that was prepared for."""
        prepared, ring.prepared = ring.prepared, None
        if prepared is None or prepared[0] != frames[:-1]:
            return None
        return self._finish.run(frames[-1:], prepared[1:])
