"""Runs a bundle's graphs on a batch of sessions."""

from collections.abc import Sequence
from math import isfinite
from struct import Struct

from nextgaze.core.errors import NextgazeError, ProtocolError
from nextgaze.core.frames import CAMERA_COLUMNS
from nextgaze.core.history import COLUMNS, WINDOW
from nextgaze.core.session import Job
from nextgaze.inference.bundle import Bundle
from nextgaze.inference.lookahead import Lookahead
from nextgaze.inference.runtime import Graph

# A batch is padded up to the next size. CUDA needs few shapes, and the CPU little padding.
BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LARGE_WINDOW_BYTES = 65536
_OUTPUT = Struct("3f")
_RINGS = {"gaze": "gaze", "head": "head", "frames": "features", "query": "query"}  # in a `Job`


class Model:
    """Not for two threads at once."""

    def __init__(self, bundle: Bundle, device: str = "cpu") -> None:
        self.manifest = bundle.manifest
        self.device = device
        frame, graphs = bundle.manifest.frame, bundle.graphs
        self.is_large = frame is not None and (
            frame.window * frame.width * frame.height * frame.channels > _LARGE_WINDOW_BYTES
        )
        """A large model takes milliseconds, and so must not run on an event loop."""
        self._feature_bytes = 4 * frame.features if frame else 0
        self._frame: Graph | None = None
        self._lookahead: Lookahead | None = None
        large_on_cpu = self.is_large and device == "cpu"
        try:
            self._predict = Graph(graphs["predict.onnx"], ["row", *_RINGS], device, BATCH_SIZES)
            self._takes_rows = "row" in self._predict.inputs
            if frame:
                # On the CPU, a large graph gains nothing from a batch.
                sizes = [1] if large_on_cpu else BATCH_SIZES
                self._frame = Graph(graphs["frame.onnx"], ["pixels", "camera"], device, sizes)
            if large_on_cpu and {"prepare.onnx", "finish.onnx"} <= graphs.keys():
                self._lookahead = Lookahead(graphs)
            self._check_shapes()
        except NextgazeError:
            raise
        except Exception as cause:  # ONNX Runtime's errors share no base class
            reason = " ".join(str(cause).split())[:300]
            raise NextgazeError(f"the model in {bundle.folder} can't be loaded: {reason}") from None

    def warm(self) -> None:
        """Call it on the thread that will call `run`: CUDA graphs belong to a thread."""
        for part in (self._predict, self._frame, self._lookahead):
            if part:
                part.warm()

    def run(self, jobs: Sequence[Job]) -> None:
        """Reads each job's new frames into its `features`, then sets its `output` or raises."""
        for job in jobs:
            if job.unread and self._frame:
                self._read_frames(self._frame, jobs)
                break
        if self._takes_rows:
            rows: list[bytes] = []
            for job in jobs:
                rows.append(job.gaze + (job.features if job.from_frames else job.head) + job.query)
            outputs = self._predict.run(rows)
        else:
            outputs = self._predict.run(*_rings(jobs, self._predict.inputs))
        at, is_finite = 0, True
        for job in jobs:
            theta, phi, spread = output = _OUTPUT.unpack_from(outputs, at)
            at += _OUTPUT.size
            if isfinite(theta + phi + spread):
                job.output = output
            else:
                is_finite = False
        if not is_finite:
            raise ProtocolError("inference_failed", "the model's output isn't finite")

    def look_ahead(self, job: Job) -> None:
        """Uses idle time to make the next answer to this job's session faster, if the model can."""
        if self._lookahead and (frames := job.ring.frames):
            self._lookahead.prepare(job.ring, frames)

    def _check_shapes(self) -> None:
        """Rows are copied in as raw bytes, so a wrong size would garble them without an error."""
        sizes = {name: len(columns) * WINDOW for name, columns in COLUMNS.items()}
        sizes["query"] = len(COLUMNS["query"])
        sizes["row"] = sum(sizes.values())
        if self._takes_rows and len(self._predict.inputs) > 1:
            raise ValueError("a graph that takes row can take no other input")
        outputs = {self._predict: _OUTPUT.size // 4}
        if self._frame and (frame := self.manifest.frame):
            sizes["frames"] = frame.kept * frame.features
            sizes["pixels"] = frame.window * frame.height * frame.width * frame.channels
            sizes["camera"] = len(CAMERA_COLUMNS)
            outputs[self._frame] = frame.features
            if self._takes_rows and sizes["frames"] != sizes["head"]:
                raise ValueError("row needs the frames' results to be the size of the head's ring")
        for graph, output_size in outputs.items():
            for name, size in graph.row_sizes.items():
                if size != (expected := sizes.get(name, output_size)):
                    raise ValueError(f"{name} has {size} numbers a row, expected {expected}")

    def _read_frames(self, graph: Graph, jobs: Sequence[Job]) -> None:
        pixels, cameras, waiting = [], [], []
        size = self._feature_bytes
        for job in jobs:
            for frames, camera in job.unread:
                alone = self._lookahead if len(job.unread) == 1 else None
                if alone and (features := alone.finish(job.ring, frames)):
                    job.features = job.features[size:] + features
                else:
                    pixels.append(b"".join(frames))
                    cameras.append(camera)
                    waiting.append(job)
        if waiting:
            rows = graph.run(pixels, cameras)
            for at, job in enumerate(waiting):
                job.features = job.features[size:] + rows[at * size : (at + 1) * size]


def _rings(jobs: Sequence[Job], names: Sequence[str]) -> list[list[bytes]]:
    return [[getattr(job, _RINGS[name]) for job in jobs] for name in names]
