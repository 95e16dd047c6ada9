"""The `fast` network. All arithmetic on its inputs is here, and so in the exported graph.

The prediction is a weighted sum of remembered speeds, times the horizon. With no motion, or no
horizon, it is exactly zero: hold-last.

For one session, a node of the graph costs as much as 5,000 weights. So columns are picked and
summed by constant matrices, which the export folds into their neighbours, and not by slicing.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from nextgaze.core.manifest import COLUMNS, Manifest
from nextgaze_training.fast.images import FRAME, PATCH_SHAPE, RESULTS, VIEW_SHAPE, ImageModule

_HIDDEN, _CODE, _FUSION, _STEP_UNITS, _RADIUS_UNITS = 40, 128, 96, 64, 32

# Each remembered speed starts as a running mean of some others, over so many milliseconds.
_MEMORY: dict[str, tuple[dict[str, float], float]] = {
    "eye0": ({"speed": 1}, 3), "eye1": ({"eye0": 1}, 6), "eye2": ({"eye1": 1}, 8),
    "eye3": ({"eye2": 1}, 12), "eye4": ({"eye3": 1}, 20), "eye5": ({"speed": 1}, 60),
    "eye6": ({"speed": 1}, 500),
    "head0": ({"drift": 1}, 3), "head1": ({"head0": 1}, 12), "head2": ({"head1": 1}, 25),
    "head3": ({"head2": 1}, 35),
    "slip0": ({"speed": 1, "head0": -1}, 30), "slip1": ({"speed": 1, "head1": -1}, 150),
    "view0": ({"view": 1}, 6), "target0": ({"target": 1}, 6), "target1": ({"target0": 1}, 20),
    "target2": ({"target1": 1}, 30),
}  # fmt: skip
_FILTERS: list[dict[str, float]] = [
    {"speed": 1}, {"speed": 0.1}, {"drift": 1}, {"speed": 1, "drift": -1}, {"speed": 1, "eye0": -1},
    {"view": 1, "drift": -1}, {"target": 1, "view": -1}, {"target": 1, "eye5": -1},
    {"eye5": 1, "head2": -1}, {"head0": 2, "head2": -2}, {"eye0": 0.1, "eye1": 0.1},
    *({name: 1.0} for name in _MEMORY if name not in ("head0", "head1", "view0", "target2")),
]  # fmt: skip
"""What the network first sees of the speeds. Like the running means, these are then learnt."""

SAMPLE = [*COLUMNS["sample"], *RESULTS]
STATE = [
    *(f"{axis}_{name}" for axis in ("theta", "phi") for name in _MEMORY),
    *(f"hidden{index}" for index in range(_HIDDEN)),
]
_INPUTS = [*SAMPLE, *STATE]
_SPEEDS = ["speed", "drift", "view", "target", *_MEMORY]
_SCALARS = {
    "gap_ms": 1 / 30, "has_gaze": 1, "has_step": 1, "is_still": 3, "theta": 1 / 30, "phi": 1 / 30,
    "has_turn": 1, "pose_age_ms": 1 / 40, "has_frame": 1, "frame_age_ms": 1 / 40, "view_trust": 2,
    "target_trust": 2, **dict.fromkeys(STATE[-_HIDDEN:], 1),
}  # fmt: skip
"""The other inputs, and what brings each to a size of about 1."""
_USUAL_DEG_PER_MS, _MAX_STILL_DEG_PER_MS = 0.04, 0.03
_FLOOR = 1e-4  # of a filtered speed's square, which is 0.4°/s

MANIFEST = Manifest(
    name="fast",
    version="2",
    architecture="fast",
    parameters=0,
    max_horizon_ms=150,
    needs_frames=False,
    columns=COLUMNS,
    state_size=len(STATE),
    frame=FRAME,
)


def _picking(names: list[str], among: list[str]) -> Any:
    """(len(among), len(names)): the matrix that picks these columns."""
    return (np.array(among)[:, None] == np.array(names)).astype("f4")


def _on_both_axes(taps: Any) -> Any:
    """(inputs, 2 × k) from (speeds, k): the same sums of the speeds in θ, and then in φ."""
    picks = (_picking([f"{axis}_{name}" for name in _SPEEDS], _INPUTS) for axis in ("theta", "phi"))
    return ops.concatenate([ops.matmul(pick, taps) for pick in picks], axis=1)


def _taps(sums: list[dict[str, float]]) -> Any:
    return np.array([[terms.get(name, 0) for terms in sums] for name in _SPEEDS], "f4")


class GazeModule(keras.layers.Layer):  # type: ignore[misc]
    """The Gaze Sequence Module: one step of a gated recurrent network.

    Its state has hidden units, and linear units that remember speeds. Every unit moves towards its
    new value by a gate that grows with the gap, so that one network fits trackers of any rate.
    """

    def __init__(self) -> None:
        super().__init__(name="gsm")
        self.filter_taps = self.add_weight(
            (len(_SPEEDS), len(_FILTERS)), "zeros", name="filter_taps"
        )
        self.memory_taps = self.add_weight(
            (len(_SPEEDS), len(_MEMORY)), "zeros", name="memory_taps"
        )
        seen = 3 * len(_FILTERS) + len(_SCALARS) + 1
        self.encode = self.add_weight((seen, _CODE), "he_uniform", name="encode")
        self.encode_bias = self.add_weight((_CODE,), "zeros", name="encode_bias")
        self.gates = self.add_weight((_CODE, len(_MEMORY) + _HIDDEN), "zeros", name="gates")
        self.gate_bias = self.add_weight((len(_MEMORY) + _HIDDEN,), "zeros", name="gate_bias")
        self.candidates = self.add_weight((_CODE, _HIDDEN), name="candidates")
        self.candidate_bias = self.add_weight((_HIDDEN,), "zeros", name="candidate_bias")

    def wiring(self) -> dict[str, Any]:
        """The matrices of a step. They depend on the weights alone, so a sequence shares them."""
        filters, memories = len(_FILTERS), len(_MEMORY)
        scalars = _picking([*_SCALARS], _INPUTS) * np.array([*_SCALARS.values()], "f4")
        filtered = _on_both_axes((_taps(_FILTERS) + 0.3 * self.filter_taps) / _USUAL_DEG_PER_MS)
        # Each filter's squared length over both axes, and then the squared gap.
        lengths = np.zeros((2 * filters + len(_SCALARS), filters + 1), "f4")
        lengths[: 2 * filters, :filters] = np.tile(np.eye(filters), (2, 1))
        lengths[2 * filters, filters] = 1
        # A remembered speed reads only those before it, so that none can feed itself and grow.
        earlier = np.triu(np.ones((len(_SPEEDS), memories), "f4"), memories - len(_SPEEDS) + 1)
        taps = _taps([terms for terms, _ in _MEMORY.values()]) + 0.3 * self.memory_taps * earlier
        # θ and φ of a remembered speed share a gate.
        shared = np.eye(memories + _HIDDEN, dtype="f4")[
            :, [*range(memories), *range(memories + _HIDDEN)]
        ]
        times_ms = [*(ms for _, ms in _MEMORY.values()), *np.geomspace(4, 2000, _HIDDEN)]
        log_rates = -np.log(np.array(times_ms) * _SCALARS["gap_ms"]).astype("f4")
        # The logarithms are centred and scaled, to be about the size of the other features.
        is_size = (np.arange(self.encode.shape[0]) >= len(lengths)).astype("f4")[:, None]
        encode = self.encode * (1.5 - 1.25 * is_size)
        return {
            "encode": encode,
            "encode_bias": self.encode_bias + 3 * ops.sum(encode * is_size, axis=0),
            "features": ops.concatenate([filtered, scalars], axis=1),
            "lengths": lengths,
            "gates": self.gates @ shared,
            "gate_bias": ops.sum((3 * self.gate_bias + log_rates)[:, None] * shared, axis=0),
            "log_gap": np.outer(np.eye(filters + 1)[-1], np.full(len(STATE), 0.5)).astype("f4"),
            "candidates": ops.pad(self.candidates, [(0, 0), (2 * memories, 0)]),
            "candidate_bias": ops.pad(self.candidate_bias, [(2 * memories, 0)]),
            "changes": ops.pad(_on_both_axes(taps), [(0, 0), (0, _HIDDEN)])
            - _picking(STATE, _INPUTS),
        }

    def step(self, sample: Any, state: Any, wiring: dict[str, Any]) -> tuple[Any, Any]:
        """A code for what the eye is doing, and the next state."""
        inputs = ops.concatenate([sample, state], axis=1)
        features = inputs @ wiring["features"]
        # Logarithms of the speeds tell noise of 0.01° from noise of 0.1°, and both from a saccade.
        sizes = ops.log(
            (features * features) @ wiring["lengths"] + np.full(len(_FILTERS) + 1, _FLOOR, "f4")
        )
        seen = ops.concatenate([ops.softsign(features), sizes], axis=1)
        code = ops.relu(seen @ wiring["encode"] + wiring["encode_bias"])
        gates = ops.sigmoid(
            code @ wiring["gates"] + (sizes @ wiring["log_gap"] + wiring["gate_bias"])
        )
        candidates = ops.tanh(code @ wiring["candidates"] + wiring["candidate_bias"])
        return code, state + gates * (inputs @ wiring["changes"] + candidates)


class FusionModule(keras.layers.Layer):  # type: ignore[misc]
    """The Fusion Module: weighs the speeds of the eye, head and picture, and sizes the error.

    θ and φ must not depend on the coverage, so only the radius's layer reads that.
    """

    def __init__(self) -> None:
        super().__init__(name="fm")
        self.fusion = self.add_weight((_CODE + 1, _FUSION), "he_uniform", name="fusion")
        self.fusion_bias = self.add_weight((_FUSION,), "zeros", name="fusion_bias")
        self.step_layer = keras.layers.Dense(_STEP_UNITS, "relu", kernel_initializer="he_uniform")
        self.shares = self.add_weight((_STEP_UNITS, 2 * len(_MEMORY)), "zeros", name="shares")
        self.radius_kernel = self.add_weight(
            (_FUSION + 3, _RADIUS_UNITS), "he_uniform", name="radius_kernel"
        )
        self.radius_bias = self.add_weight((_RADIUS_UNITS,), "zeros", name="radius_bias")
        self.log_radius = self.add_weight((_RADIUS_UNITS, 1), "zeros", name="log_radius")
        self.log_radius_bias = self.add_weight((1,), "zeros", name="log_radius_bias")

    def call(self, sample: Any, code: Any, state: Any, query: Any) -> tuple[Any, Any]:
        """(batch, 3): the steps in θ and φ and the radius, in degrees; and the layer they share."""
        horizon = _picking(["horizon_ms"], COLUMNS["query"])
        kernel = ops.concatenate([self.fusion[:-1], ops.matmul(horizon / 25, self.fusion[-1:] * 2)])
        bias = self.fusion_bias - 3 * self.fusion[-1]
        fused = ops.relu(ops.concatenate([code, query], axis=1) @ kernel + bias)

        shares = self.step_layer(fused) @ ops.pad(0.1 * self.shares, [(0, 0), (0, _HIDDEN)])
        by_axis = np.array(
            [[name.startswith(axis) for axis in ("theta", "phi")] for name in STATE], "f4"
        )
        # A soft limit on the speed, which is far lower while the eye is still.
        slowness = sample @ (_picking(["is_still"] * 2, SAMPLE) / _MAX_STILL_DEG_PER_MS) + np.full(
            2, 0.3, "f4"
        )
        speed = ops.softsign((shares * state) @ by_axis * slowness) / slowness
        step = speed * (query @ np.tile(horizon, 2))

        scales = np.append(np.ones(_FUSION), [1 / 25, 1, 2]).astype("f4")[:, None]
        bias = self.radius_bias - 3.5 * self.radius_kernel[-2] - 1.5 * self.radius_kernel[-3]
        hidden = ops.relu(
            ops.concatenate([fused, query], axis=1) @ (self.radius_kernel * scales) + bias
        )
        radius = ops.exp(hidden @ (0.3 * self.log_radius) + (self.log_radius_bias + 1.2))
        return ops.concatenate([step, radius], axis=1), fused


class Network(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="fast")
        self.ism, self.gsm, self.fm = ImageModule(), GazeModule(), FusionModule()

    def build(self, shape: Any) -> None:
        inputs: Any = [np.ones((1, len(row)), "f4") for row in (SAMPLE, STATE, COLUMNS["query"])]
        self.call(inputs)
        self.ism(
            tuple(
                np.ones((1, *row), "f4")
                for row in (VIEW_SHAPE, PATCH_SHAPE, [len(COLUMNS["camera"])])
            )
        )

    def call(self, inputs: tuple[Any, Any, Any]) -> tuple[Any, Any]:
        """The prediction and the next state, from one sample, the state and the query."""
        sample, state, query = inputs
        code, state = self.gsm.step(sample, state, self.gsm.wiring())
        return self.fm(sample, code, state, query)[0], state

    def unroll(self, samples: Any, state: Any, queries: Any) -> tuple[Any, Any, Any]:
        """For (steps, batch, columns) inputs: the predictions, the fused layer, the last state."""
        wiring = self.gsm.wiring()
        codes, states = [], []
        for sample in ops.unstack(samples):
            code, state = self.gsm.step(sample, state, wiring)
            codes.append(code)
            states.append(state)
        flat, fused = self.fm(
            ops.reshape(samples, (-1, len(SAMPLE))),
            ops.concatenate(codes),
            ops.concatenate(states),
            ops.reshape(queries, (-1, 3)),
        )
        return ops.reshape(flat, (samples.shape[0], -1, 3)), fused, state


def build() -> Network:
    network = Network()
    network.build(None)
    return network
