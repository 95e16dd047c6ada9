"""One ONNX graph with its buffers bound, at a few fixed batch sizes, on the CPU or on CUDA."""

import ctypes
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from io import StringIO
from itertools import chain
from math import prod
from operator import call
from struct import Struct
from typing import Any

import numpy as np
import onnxruntime as ort

from nextgaze.core.errors import NextgazeError

_Arrays = dict[str, np.ndarray]

_DTYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "enable_cuda_graph": "1",
    "cudnn_conv_algo_search": "HEURISTIC",
    "use_tf32": "0",  # it would cost agreement with the CPU
}

ort.disable_telemetry_events()
ort.set_default_logger_severity(4)  # every failure also raises, and is reported there


class CudaUnavailableError(NextgazeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"CUDA can't be used: {reason}")
        self.reason = reason


class CudaRunError(CudaUnavailableError):
    """CUDA's libraries loaded, and the model then failed on the GPU."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"the model failed on the GPU; {_explained(cause)}")


class Graph:
    """Takes and returns raw rows. It is not for two threads at once: the buffers are reused."""

    def __init__(
        self, graph: bytes, inputs: Iterable[str], device: str, sizes: Sequence[int]
    ) -> None:
        """`inputs` names what `run` will be given, in order. The graph may use only some."""
        options = ort.SessionOptions()
        # The defaults count the host's cores and spin on them.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        if device == "cuda":
            session = _open_on_cuda(graph, options)
        else:
            session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        session.disable_fallback()
        self.input_sizes = {spec.name: prod(spec.shape[1:]) for spec in session.get_inputs()}
        """How many numbers a row of each input has."""
        self.output_sizes = [prod(spec.shape[1:]) for spec in session.get_outputs()]
        # Every size uses the first rows of one array. Rows past a batch go unread.
        arrays_in, arrays_out = (
            {spec.name: np.zeros((sizes[-1], *spec.shape[1:]), _DTYPES[spec.type]) for spec in side}
            for side in (session.get_inputs(), session.get_outputs())
        )
        names = list(inputs)
        self._inputs = [(names.index(name), arrays_in[name].data.cast("B")) for name in arrays_in]
        runs = [_bind(session, arrays_in, arrays_out, size, device) for size in sizes]
        self._warm_up = [run for run in runs for _ in range(3 if device == "cuda" else 1)]
        self._max_size = sizes[-1]
        self._for_count = [
            (runs[bisect_left(sizes, count)], [_row_reader(a, count) for a in arrays_out.values()])
            for count in range(self._max_size + 1)
        ]

    def warm(self) -> None:
        """Runs every batch size on the calling thread. CUDA records its graphs in these runs."""
        for run in self._warm_up:
            run()

    def run(self, *columns: Sequence[bytes]) -> Sequence[Sequence[bytes]]:
        """Takes a list of rows for each input, and returns one of float32 rows for each output."""
        count, size = len(columns[0]), self._max_size
        if count > size:
            starts = range(0, count, size)
            parts = [self.run(*[column[at : at + size] for column in columns]) for at in starts]
            return [[*chain(*output)] for output in zip(*parts, strict=True)]
        for index, buffer in self._inputs:
            rows = b"".join(columns[index])
            buffer[: len(rows)] = rows
        run, readers = self._for_count[count]
        run()
        return [*map(call, readers)]


def _row_reader(array: np.ndarray, count: int) -> Callable[[], Sequence[bytes]]:
    """A function that copies out the array's first rows."""
    return partial(Struct(f"{array[0].nbytes}s" * count).unpack_from, array.data)


def _bind(
    session: Any, inputs: _Arrays, outputs: _Arrays, size: int, device: str
) -> Callable[[], None]:
    """A function that runs the graph from and to the first `size` rows of these arrays."""
    binding, uploads, downloads = session.io_binding(), [], []
    for name, array in inputs.items():
        # On the CPU, the value shares the array's memory.
        value = ort.OrtValue.ortvalue_from_numpy(array[:size], device, 0)
        binding.bind_ortvalue_input(name, value)
        uploads.append((value, array[:size]))
    for name, array in outputs.items():
        value = ort.OrtValue.ortvalue_from_numpy(array[:size], device, 0)
        binding.bind_ortvalue_output(name, value)
        downloads.append((value, array[:size]))
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(size))
    run = partial(session.run_with_iobinding, binding, options)

    def run_on_cuda() -> None:
        for value, rows in uploads:
            value.update_inplace(rows)
        run()
        for value, rows in downloads:
            rows[:] = value.numpy()

    return run_on_cuda if device == "cuda" else run


def _open_on_cuda(graph: bytes, options: Any) -> Any:
    """Raises the reason if that can't be done. ONNX Runtime would quietly use the CPU."""
    _load_cuda()
    # A single node on the CPU rules out CUDA graphs, so have it fail here.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = ort.InferenceSession(
            graph, options, providers=[(_CUDA, _CUDA_OPTIONS)], enable_fallback=False
        )
    except Exception as cause:  # ONNX Runtime's errors share no base class
        raise CudaUnavailableError(_explained(cause)) from None
    if session.get_providers()[0] != _CUDA:
        raise CudaUnavailableError("its libraries didn't load; install the `cuda` extra")
    return session


def missing_driver() -> str | None:
    """Why there is no GPU, if there is none. Asking spares loading a gigabyte of libraries."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    status = driver.cuInit(0)
    return f"the NVIDIA driver finds no usable GPU (error {status})" if status else None


def _explained(cause: Exception) -> str:
    """ONNX Runtime's error on one line, after what to do about it."""
    text = " ".join(str(cause).split())
    if "no kernel image" in text:
        return "ONNX Runtime has no kernels for this card (docs/server.md lists the cards)"
    return f"it needs the `cuda` extra, which brings cuDNN, and driver 580 or later ({text[:400]})"


@cache
def _load_cuda() -> None:
    if _CUDA not in ort.get_available_providers():
        raise CudaUnavailableError("this build of ONNX Runtime has no CUDA provider")
    if reason := missing_driver():
        raise CudaUnavailableError(reason)
    with redirect_stdout(StringIO()):  # it prints its failures, which `_open_on_cuda` reports
        ort.preload_dlls()
