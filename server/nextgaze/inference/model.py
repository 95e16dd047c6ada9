"""Runs a bundle's graphs on a batch of sessions."""

from collections.abc import Mapping, Sequence
from math import isfinite, prod
from struct import Struct

from nextgaze.core.errors import NextgazeError, ProtocolError
from nextgaze.core.history import FrameRun, History
from nextgaze.core.manifest import COLUMNS, WINDOW
from nextgaze.core.protocol import Config, MessageLimits
from nextgaze.core.session import Session
from nextgaze.inference.bundle import Bundle
from nextgaze.inference.runtime import Graph

# A batch is padded up to the next size. CUDA needs few shapes, and the CPU little padding.
_BATCH_SIZES = (1, 2, 3, *range(4, 16, 2), *range(16, 65, 4))
_LARGE_BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LARGE_WINDOW_BYTES = 65536
_SAMPLE_BYTES = 4 * len(COLUMNS["sample"])
_unpack_output = Struct("3f").unpack


class Model:
    """It is not for two threads at once."""

    _history_type = History
    _camera_size = len(COLUMNS["camera"])

    def __init__(self, bundle: Bundle, device: str = "cpu") -> None:
        self.manifest = bundle.manifest
        self.device = device
        frame = bundle.manifest.frame
        pixels = frame.window * frame.height * frame.width * frame.channels if frame else 0
        self.is_large = pixels > _LARGE_WINDOW_BYTES
        """A large model takes milliseconds, and so must not run on an event loop."""
        self._bundle = bundle
        self._graphs: list[Graph] = []
        self._look_ahead: tuple[Graph, Graph] | None = None
        try:
            self._load_prediction()
            if frame:
                self._load_frames(pixels)
        except NextgazeError:
            raise
        except Exception as cause:  # ONNX Runtime's errors share no base class
            reason = " ".join(str(cause).split())[:300]
            raise NextgazeError(f"the model in {bundle.folder} can't be loaded: {reason}") from None

    @property
    def batch_sizes(self) -> Sequence[int]:
        """A large model gains nothing from a batch on the CPU, and must fit in a GPU's memory."""
        if not self.is_large:
            return _BATCH_SIZES
        return (1,) if self.device == "cpu" else _LARGE_BATCH_SIZES

    def open(self, config: Config, limits: MessageLimits | None = None) -> Session:
        return Session(self.manifest, config, limits, self._history_type)

    def warm(self) -> None:
        """Call it on the thread that will call `run`: CUDA graphs belong to a thread."""
        for graph in self._graphs:
            graph.warm()

    def run(self, histories: Sequence[History]) -> None:
        """Takes each history through its new samples and frames, and sets its `output`.

        If the model fails, this raises, and a history that has no output starts its state afresh.
        """
        try:
            outputs, states = self._predict(histories)
        except Exception:
            for history in histories:
                history.reset_state()
            raise
        is_finite = True
        for history, output, state in zip(histories, outputs, states, strict=True):
            history.next_state = state
            theta, phi, radius = history.output = _unpack_output(output)
            if not isfinite(theta + phi + radius):
                history.reset_state()
                is_finite = False
        if not is_finite:
            raise ProtocolError("inference_failed", "the model's output isn't finite")

    def look_ahead(self, history: History) -> None:
        """Uses idle time to do most of the work of the session's next window, if the model can.

        `prepare.onnx` takes the frames that the window will start with, and `finish.onnx` takes
        its result and the newest frame. Together they give what `frame.onnx` does.
        """
        frames, wanted = [*history.frames], self.manifest.frame  # another thread may add to them
        if self._look_ahead and wanted and len(frames) >= WINDOW - 1:
            start = b"".join(frames[1 - wanted.window :])
            if not history.prepared or history.prepared[0] != start:
                history.prepared = start, self._look_ahead[0].run([start])[0][0]

    def _predict(self, histories: Sequence[History]) -> Sequence[Sequence[bytes]]:
        """The rows of the predictions, and of the next states."""
        if runs := [(history, run) for history in histories for run in history.frame_runs]:
            for (history, run), features in zip(runs, self._read_frames(runs), strict=True):
                history.rows[run[0]] = history.rows[run[0]][:_SAMPLE_BYTES] + features
                history.frame_runs.clear()
        rows, states, queries = [], [], []
        for history in histories:
            if len(history.rows) > 1:
                self._catch_up(histories)
            rows += history.rows
            states.append(history.state)
            queries.append(history.query)
        return self._step.run(rows, states, queries)

    def _catch_up(self, histories: Sequence[History]) -> None:
        """Takes the states, in step, up to their newest samples."""
        while histories := [each for each in histories if len(each.rows) > 1]:
            states: Sequence[bytes] = [each.state for each in histories]
            queries = [each.query for each in histories]
            steps = [*zip(*[each.rows[:-1] for each in histories], strict=False)]
            for rows in steps:
                states = self._advance.run(rows, states, queries)[-1]
            for history, state in zip(histories, states, strict=True):
                history.state, history.rows = state, history.rows[len(steps) :]

    def _read_frames(self, runs: Sequence[tuple[History, FrameRun]]) -> Sequence[bytes]:
        if self._look_ahead and len(runs) == 1:
            ((history, (_, pixels, _, _)),) = runs
            if history.prepared and pixels.startswith((prepared := history.prepared)[0]):
                return self._look_ahead[1].run([pixels[len(prepared[0]) :]], [prepared[1]])[0]
        _, *columns = zip(*[run for _, run in runs], strict=True)
        return self._frame.run(*columns)[0]

    def _load_prediction(self) -> None:
        manifest = self.manifest
        sample = len(COLUMNS["sample"]) + (manifest.frame.features if manifest.frame else 0)
        inputs = {"sample": sample, "state": manifest.state_size, "query": len(COLUMNS["query"])}
        self._step = self._advance = self._load("predict", inputs, [3, manifest.state_size])
        if "advance.onnx" in self._bundle.graphs:  # without the prediction, it takes half the time
            self._advance = self._load("advance", inputs, [manifest.state_size])

    def _load_frames(self, pixels: int) -> None:
        frame = self.manifest.frame
        assert frame
        patch = (frame.patch.height, frame.patch.width) if frame.patch else (0,)
        patches = frame.window * frame.channels * prod(patch)
        inputs = {"pixels": pixels, "patches": patches, "camera": self._camera_size}
        self._frame = self._load("frame", inputs, [frame.features])
        is_slow = self.is_large and self.device == "cpu"
        if is_slow and {"prepare.onnx", "finish.onnx"} <= self._bundle.graphs.keys():
            newest = pixels // frame.window
            prepare = self._load("prepare", {"pixels": pixels - newest}, None)
            inputs = {"pixels": newest, "context": prepare.output_sizes[0]}
            self._look_ahead = prepare, self._load("finish", inputs, [frame.features])

    def _load(self, name: str, inputs: Mapping[str, int], outputs: list[int] | None) -> Graph:
        """Rows are copied as raw bytes, so a wrong size would garble them without an error."""
        graph = Graph(self._bundle.graphs[f"{name}.onnx"], inputs, self.device, self.batch_sizes)
        for column, size in graph.input_sizes.items():
            if size != inputs[column]:
                raise ValueError(f"{column} has {size} numbers a row, expected {inputs[column]}")
        if outputs not in (None, graph.output_sizes):
            raise ValueError(f"{name}.onnx gives {graph.output_sizes} numbers, expected {outputs}")
        self._graphs.append(graph)
        return graph
