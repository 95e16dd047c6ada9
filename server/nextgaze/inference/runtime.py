"""One ONNX graph with its buffers bound, at a few fixed batch sizes. The same on CPU and CUDA."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnxruntime as ort

from nextgaze.inference import cuda

_DTYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}

ort.disable_telemetry_events()
ort.set_default_logger_severity(4)  # every failure also raises, and is reported there


class Graph:
    """Takes and returns raw rows. Not for two threads at once: the buffers are reused."""

    def __init__(
        self, graph: bytes, inputs: Iterable[str], device: str, sizes: Sequence[int]
    ) -> None:
        """`inputs` names what could be given. The graph may use only some of them."""
        options = ort.SessionOptions()
        # The defaults count the host's cores and spin on them.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        if device == "cuda":
            session = cuda.open_session(graph, options)
        else:
            session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        session.disable_fallback()
        self.row_sizes = {
            spec.name: prod(spec.shape[1:])
            for spec in (*session.get_inputs(), *session.get_outputs())
        }
        """How many numbers a row of each input has, and lastly a row of the output."""
        self.inputs = [name for name in inputs if name in self.row_sizes]
        """What `run` is given, in order."""
        self._most = sizes[-1]
        self._batches = [_Batch(session, self.inputs, device, size) for size in sizes]
        self._for_count = [
            self._batches[bisect_left(sizes, count)] for count in range(self._most + 1)
        ]

    def warm(self) -> None:
        """Runs every batch size on the calling thread. CUDA records its graphs in these runs."""
        for batch in self._batches:
            for _ in range(batch.warm_runs):
                batch.run([()] * len(self.inputs), 0)

    def run(self, *columns: Sequence[bytes]) -> bytes:
        """Takes a list of rows for each input, and returns as many rows of float32."""
        count = len(columns[0])
        if count > self._most:
            return self._run_in_parts(columns)
        return self._for_count[count].run(columns, count)

    def _run_in_parts(self, columns: Sequence[Sequence[bytes]]) -> bytes:
        parts = (slice(at, at + self._most) for at in range(0, len(columns[0]), self._most))
        return b"".join(self.run(*(rows[part] for rows in columns)) for part in parts)


class _Batch:
    """Buffers for one batch size. Rows past a smaller batch keep old values, and go unread."""

    def __init__(self, session: Any, inputs: Sequence[str], device: str, size: int) -> None:
        self._binding = session.io_binding()
        self._options = ort.RunOptions()
        self._inputs: list[tuple[int, memoryview]] = []
        self._uploads: list[tuple[Any, np.ndarray]] = []
        self._on_gpu = device == "cuda"
        self.warm_runs = 3 if self._on_gpu else 1
        self._options.add_run_config_entry("gpu_graph_id", str(size))
        for spec in session.get_inputs():
            array, value = _allocate(spec, size, device)
            self._binding.bind_ortvalue_input(spec.name, value)
            self._inputs.append((inputs.index(spec.name), array.data.cast("B")))
            self._uploads.append((value, array))
        (spec,) = session.get_outputs()
        array, self._result = _allocate(spec, size, device)
        self._binding.bind_ortvalue_output(spec.name, self._result)
        # Past the Python wrapper, whose checks for WebGPU cost a tenth of a small graph's run.
        self._run = partial(
            session._sess.run_with_iobinding, self._binding._iobinding, self._options
        )
        self._output = array.data.cast("B")
        self._outputs = [self._output[: array[:count].nbytes] for count in range(size + 1)]

    def run(self, columns: Sequence[Sequence[bytes]], count: int) -> bytes:
        for index, buffer in self._inputs:
            rows = b"".join(columns[index])
            buffer[: len(rows)] = rows
        if self._on_gpu:
            for value, array in self._uploads:
                value.update_inplace(array)
        self._run()
        if self._on_gpu:
            self._output[:] = self._result.numpy().data.cast("B")
        return self._outputs[count].tobytes()


def _allocate(spec: Any, size: int, device: str) -> tuple[np.ndarray, Any]:
    """A host array and the graph's value, which on the CPU share their memory."""
    array = np.zeros((size, *spec.shape[1:]), _DTYPES[spec.type])
    return array, ort.OrtValue.ortvalue_from_numpy(array, device, 0)
