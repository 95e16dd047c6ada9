"""The `fast` network. All arithmetic on its inputs is here, and so in the exported graph.

The prediction is a weighted sum of filtered past steps, whose weights the network chooses. With no
steps, or no horizon, it is exactly zero: hold-last.

For one session, a node of the graph costs more than a layer's arithmetic. So nothing is sliced or
joined: the horizon and the coverage ride through the layers on units of their own.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from nextgaze.core.history import COLUMNS, WINDOW
from nextgaze_training.fast.images import FRAME, ImageModule

NAMES = [*COLUMNS["gaze"] * WINDOW, *COLUMNS["head"] * WINDOW, *COLUMNS["query"]]
"""The columns of a row: the gaze window, the motion window and the query, end to end."""
MOTION = slice(len(COLUMNS["gaze"]) * WINDOW, -len(COLUMNS["query"]))
HORIZON, LOG_ODDS = NAMES.index("horizon_ms"), NAMES.index("log_odds")

LOG_LIMITS = np.log(np.geomspace(0.12, 30, 17), dtype="f4")
"""The errors, in degrees, whose chance of being exceeded the network learns."""

_WIDTHS = 192, 128
_CODE_UNITS, _SPREAD_UNITS = 96, 31
_FILTERS = 16

# Each input is squashed between -1 and 1, and gets half way at this size.
_KNEES = {
    "gap_ms": 64, "stepped": 8, "": 96, "step": 1.2, "slip": 1.2, "step_deg": 0.8, "slip_deg": 0.8,
    "trust": 8, "drift": 0.16, "horizon_ms": 120, "log_odds": 8, "from_frames": 8,
    "motion_age_ms": 120, "unchanged_ms": 80, "settled": 4, "pace_ms": 32, "repeats": 1.6,
    "noise_deg": 0.4, "smoothness": 1.6, "carry": 1.6, "follows": 1.6, "trails": 0.8, "busy": 0.8,
    "fixation_ms": 400, "saccade_ms": 64, "seen_ms": 800, "leap": 16, "glide": 0.04, "quick": 1.2,
    "slow": 4, "far": 48,
}  # fmt: skip
_GAIN = 4.6  # brings the usual squashed input to a size of about 1
# What brings each kind of vector to the size of a step, for the filters.
_FILTERED = {
    "step": 1, "slip": 1, "drift": 12, "leap": 0.05, "glide": 12, "quick": 1, "slow": 0.3,
    "far": 0.02,
}  # fmt: skip


def _kind(name: str) -> str:
    return name.partition("_")[2] if name.startswith(("theta", "phi")) else name


class _Wired(keras.layers.Layer):  # type: ignore[misc]
    """A dense layer whose weights are `fixed` plus learnt ones, which are scaled by `free`.

    Sums and products of weights alone cost nothing once exported.
    """

    def __init__(self, free: Any, fixed: Any, name: str, initializer: str = "glorot_uniform"):
        super().__init__(name=name)
        self._free, self._fixed = free.astype("f4"), fixed.astype("f4")
        self.kernel = self.add_weight(self._free.shape, initializer, name="kernel")
        self.bias = self.add_weight(self._free.shape[1:], "zeros", name="bias")

    def learnt(self) -> tuple[Any, Any]:
        return self.kernel * self._free, self.bias * self._free.any(axis=0)

    def call(self, inputs: Any, centre: Any = None) -> Any:
        kernel, bias = self.learnt()
        if centre is not None:
            bias -= ops.sum(centre[:, None] * kernel, axis=0)
        return inputs @ (kernel + self._fixed) + bias


def _carrying(inputs: int, units: int, carried: list[int]) -> tuple[Any, Any]:
    """Wiring whose last units pass the `carried` inputs on, which the other units don't read."""
    free, fixed = np.ones((inputs, units)), np.zeros((inputs, units))
    free[carried] = free[:, -len(carried) :] = 0
    fixed[carried, range(-len(carried), 0)] = 1
    return free, fixed


class GazeModule(keras.layers.Layer):  # type: ignore[misc]
    """The Gaze Sequence Module: a code for what the eye is doing, and filters over its steps."""

    def __init__(self) -> None:
        super().__init__(name="gsm")
        self._scales = np.array([1 / _KNEES[_kind(name)] for name in NAMES], "f4")
        vectors = [
            at for at, name in enumerate(NAMES) if name[:5] == "theta" and _kind(name) in _FILTERED
        ]
        sizes = [_FILTERED[_kind(NAMES[at])] for at in vectors]
        # Each φ column follows its θ, and both go through the same filters.
        self._axes = [(np.eye(len(NAMES))[:, np.add(vectors, axis)] * sizes) for axis in (0, 1)]
        newest = [
            at for at, column in enumerate(vectors) if NAMES[column] not in NAMES[column + 1 :]
        ]
        start = np.eye(len(vectors))[:, [*newest, newest[0] - 2, newest[0] - 4]]
        start = np.pad(start, [(0, 0), (0, _FILTERS - start.shape[1])])
        noise = keras.initializers.RandomNormal(stddev=0.05)
        self.taps = self.add_weight(
            start.shape, lambda shape, dtype: noise(shape, dtype) + start, name="taps"
        )
        self.centre = self.add_weight((len(NAMES),), "zeros", trainable=False, name="centre")
        free, fixed = _carrying(len(NAMES), _WIDTHS[0], [LOG_ODDS, HORIZON])
        free[HORIZON, :-2] = 1
        self.encode = _Wired(_GAIN * free, _GAIN * fixed, "encode")

    def squash(self, rows: Any) -> Any:
        return ops.softsign(rows * self._scales)

    def call(self, rows: Any) -> tuple[Any, Any]:
        """The code, which ends with the coverage and the horizon; θ's filters, φ's and a 1."""
        filters = [ops.matmul(axis.astype("f4"), self.taps) for axis in self._axes]
        filters = ops.pad(ops.concatenate(filters, 1), [(0, 0), (0, 1)])
        code = ops.relu(self.encode(self.squash(rows), self.centre))
        return code, rows @ filters + np.eye(2 * _FILTERS + 1, dtype="f4")[-1]


class FusionModule(keras.layers.Layer):  # type: ignore[misc]
    """The Fusion Module: weighs the filtered steps of the eye and the view, and sizes the error.

    Its last hidden layer has units for the step, units for the spread, and the horizon. θ and φ
    must not depend on the coverage, so only the spread's units read that.
    """

    def __init__(self) -> None:
        super().__init__(name="fm")
        self.middle = _Wired(*_carrying(*_WIDTHS, [-2, -1]), "middle")
        units, for_spread = _CODE_UNITS + _SPREAD_UNITS + 1, slice(_CODE_UNITS, -1)
        free, fixed = _carrying(_WIDTHS[1], units, [-1])
        free[-2, :_CODE_UNITS], free[-2, for_spread] = 0, 4
        self.last = _Wired(free, fixed, "last")
        free = np.zeros((units, 2 * _FILTERS + 1))
        free[:_CODE_UNITS, :-1], free[for_spread, -1] = 1, 0.3
        self.gates = _Wired(free, 0 * free, "gates", "zeros")
        # For training alone: no graph has it.
        self.chances = keras.layers.Dense(len(LOG_LIMITS), kernel_initializer="zeros")

    def call(self, code: Any, filtered: Any) -> tuple[Any, Any, Any]:
        """Two factors whose product is the output, and the log-odds of passing each limit."""
        code = ops.relu(self.last(ops.relu(self.middle(code))))
        by_axis = np.repeat(
            np.diag(np.array([0.25, 0.25, 1], "f4")), [_FILTERS, _FILTERS, 1], axis=0
        )
        sums = (self.gates(code) * filtered) @ by_axis
        # The steps are scaled by the horizon, and the root of the spread by itself.
        kernel, bias = self.gates.learnt()
        is_spread = by_axis * np.array([0, 0, 1], "f4")
        reach = np.outer(np.eye(code.shape[1])[-1], [1, 1, 0]).astype("f4")
        scales = code @ (kernel @ is_spread + reach) + ops.sum(bias[:, None] * is_spread, axis=0)
        return sums, scales, self.chances(code[:, :_CODE_UNITS]) - 1.3 * LOG_LIMITS


class Network(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="fast")
        self.ism, self.gsm, self.fm = ImageModule(), GazeModule(), FusionModule()

    def build(self, shape: Any) -> None:
        self.call(np.zeros((1, len(NAMES)), "f4"))
        self.ism((np.zeros((1, 2, FRAME.height, FRAME.width, 1), "u1"), np.ones((1, 3), "f4")))

    def call(self, rows: Any) -> Any:
        """(batch, 3): the steps in θ and φ, and the spread, in degrees."""
        return self.explain(rows)[0]

    def explain(self, rows: Any) -> tuple[Any, Any, Any]:
        """The output, the signed root of its spread, and the log-odds of passing each limit."""
        sums, scales, chances = self.fm(*self.gsm(rows))
        return sums * scales, sums[:, 2], chances


def build() -> Network:
    network = Network()
    network.build((None, len(NAMES)))
    return network
