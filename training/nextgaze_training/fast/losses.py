"""What the network is trained for: a small error, and a small steady region that holds the gaze."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from nextgaze.core.protocol import Config
from nextgaze_training.fast.images import ImageModule
from nextgaze_training.fast.network import SAMPLE, STATE, Network

_THETA, _HAS_GAZE, _HAS_STEP, _IS_STILL = map(
    SAMPLE.index, ("theta", "has_gaze", "has_step", "is_still")
)
_FOVEA_DEG = Config().fovea_deg
_LOG_LIMITS = np.log(np.geomspace(0.1, 40, 16), dtype="f4")
"""The errors, in degrees, whose chance of being exceeded the network learns."""

# All of these were chosen on validation people and on trackers that aren't trained on.
_CALM_POWER = 0.75  # at 1, a calm session would count as much as a restless one; at 0, far less
_REGION_WEIGHT, _CENTRE_WEIGHT, _SEARCH_WEIGHT = 0.08, 0.5, 0.5
_FLUTTER_WEIGHT, _STILL_FLUTTER_WEIGHT = 0.03, 0.001
_BLINK_PRICE = 48.0  # of a miss on the first sample after a blink, in usual misses
_SOFTNESS = 0.2  # of the edge between a hit and a miss, as a share of the radius
_NEAR_BEST = 0.03  # radii that cost about this share more than the best are averaged with it
_CENTRE_STEP, _STEADY_MS = 1.22, 40.0  # the still centre's step over the gaze's, at this horizon
_LOG_MULTIPLIER_RANGE = np.array([[0, -6], [13, -1]], "f4")


class Multipliers(keras.layers.Layer):  # type: ignore[misc]
    """The logarithms of two Lagrange multipliers: the prices of a miss and of an unsteady centre.

    They are learnt alongside the network, by rising wherever their limits are passed. Each real
    source has its own. Synthetic sessions have them by their statistics, so that the network learns
    to keep its promises for calm and restless wearers, and for every kind of tracker.
    """

    def __init__(self, is_synthetic: Sequence[bool]) -> None:
        super().__init__(name="multipliers")
        self._is_synthetic = np.array(is_synthetic, "f4")[:, None]
        self.by_source = self.add_weight((len(is_synthetic), 2), "zeros", name="by_source")
        self.of_miss, self.of_centre = (
            keras.Sequential(
                [keras.layers.Dense(units, "tanh"), keras.layers.Dense(1, None, True, "zeros")]
            )
            for units in (32, 16)
        )

    def call(self, query: Any, source: Any, statistics: Any) -> Any:
        """(lanes, 2)"""
        source = ops.one_hot(ops.cast(source, "int32"), len(self._is_synthetic))
        is_synthetic = source @ self._is_synthetic
        statistics = (ops.log(statistics + 0.005) + 1.5) * is_synthetic
        # A filtered tracker's steps hardly change, which is what tempts the network to overshoot.
        roughness = 3 * (statistics[:, 4:5] - statistics[:, 3:4])
        horizon_ms, log_odds, is_visible = ops.split(query, 3, axis=1)
        asked = [log_horizon := ops.log(horizon_ms / 30 + 0.1), log_odds - 3, is_visible]
        # They start near where they end on the public recordings.
        miss = 3.4 + (1.2 - 0.5 * is_visible) * log_horizon + 1.2 * log_odds - 1.6 * is_visible
        miss += 0.4 * self.of_miss(ops.concatenate([*asked, source, statistics], axis=1))
        centre = self.of_centre(ops.concatenate([source, statistics, roughness], axis=1)) - 6
        return ops.concatenate([miss, centre], axis=1) + source @ self.by_source * np.array(
            [1.5, 3], "f4"
        )


class GazeTrainer(keras.Model):  # type: ignore[misc]
    """Carries each lane's state from one batch to the next. Arrays are (steps, lanes, ...).

    The network also learns the chances of its own error. From them comes the best radius: the one
    with the least area plus a price for each miss.
    """

    def __init__(self, network: Network, is_synthetic: Sequence[bool], lanes: int) -> None:
        """`is_synthetic` has an entry for each source."""
        super().__init__()
        self.network = network
        self.multipliers = Multipliers(is_synthetic)
        # For all frames, and for the visible ones. No exported graph has this layer.
        self.chances = keras.layers.Dense(2 * len(_LOG_LIMITS), kernel_initializer="zeros")
        self.state = self.add_weight((lanes, len(STATE)), "zeros", trainable=False, name="state")
        self.error_ratio = keras.metrics.Mean(name="error_ratio")

    def call(self, batch: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The network's outputs, the log-odds of passing each limit, and the log multipliers."""
        samples, query = batch["samples"], batch["query"]
        state = ops.stop_gradient(self.state * batch["keeps_state"][:, None])
        queries = ops.broadcast_to(query, (samples.shape[0], *query.shape))
        outputs, fused, state = self.network.unroll(samples, state, queries)
        self.state.assign(state)
        of_all, of_visible = ops.split(
            ops.reshape(self.chances(fused), (*queries.shape[:2], -1)), 2, -1
        )
        chances = ops.where(query[:, 2:] > 0, of_visible, of_all) - 1.3 * _LOG_LIMITS - 1
        return outputs, chances, self.multipliers(query, batch["source"], batch["statistics"])

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        outputs, chances, log_multipliers = y_pred
        predicted, radius = outputs[..., :2] * x["is_warm"][..., None], outputs[..., 2]
        multipliers = ops.stop_gradient(ops.exp(ops.clip(log_multipliers, *_LOG_MULTIPLIER_RANGE)))
        miss_price, centre_price = ops.unstack(multipliers, axis=1)

        error, held = _arc_deg(x, predicted - x["step"]), _arc_deg(x, x["step"])
        # Hold-last's error grows about in line with the horizon.
        usual = (
            ops.maximum(x["statistics"][:, 0], 0.15) ** _CALM_POWER * (x["query"][:, 0] + 6) / 39
        )
        weight = x["is_known"] / usual
        self.error_ratio.update_state(ops.sum(error * weight) / ops.sum(held * weight))
        region, excess_misses = _region(x, error, radius, chances, miss_price)
        shimmer, excess_shimmer = _shimmer(x, predicted)

        # This term is zero, with a gradient that raises each multiplier while its limit is passed.
        excess = ops.stack([excess_misses, excess_shimmer], axis=1)
        low, high = _LOG_MULTIPLIER_RANGE
        is_free = ops.where(excess > 0, log_multipliers < high, log_multipliers > low)
        raising = excess * (ops.stop_gradient(log_multipliers) - log_multipliers)
        terms = error * weight, region, centre_price * shimmer, ops.where(is_free, raising, 0.0)
        return sum(map(ops.mean, terms))


def _arc_deg(batch: dict[str, Any], step: Any) -> Any:
    """Away from the centre, a degree of θ or φ is less than a degree of arc."""
    across = ops.clip(ops.flip(batch["samples"][..., _THETA : _THETA + 2], -1), -80, 80)
    arc = step * ops.cos(across * (np.pi / 180)) ** 0.8
    return ops.sqrt(ops.sum(ops.square(arc), axis=-1) + 1e-5)


def _region(batch: dict[str, Any], error: Any, radius: Any, chances: Any, price: Any) -> Any:
    """The loss of the radius and of the chances, and each lane's misses beyond those allowed."""
    samples, is_known, counts = batch["samples"], batch["is_known"], batch["counts"]
    log_error, log_radius = ops.log(error), ops.log(radius)
    passed = ops.cast(log_error[..., None] > _LOG_LIMITS, "float32") * counts[..., None]
    cross_entropy = is_known * ops.sum(ops.softplus(chances) - passed * chances, axis=-1)

    chances = ops.stop_gradient(chances)
    is_first = samples[..., _HAS_GAZE] * (1 - samples[..., _HAS_STEP]) * batch["is_warm"]
    prices = price * (1 + (_BLINK_PRICE - 1) * is_first)
    # The cost may have one low for a fixation and another for a saccade, so the best is searched
    # for. The cost at the radius itself then settles it.
    costs = np.square(np.exp(_LOG_LIMITS) + _FOVEA_DEG) + prices[..., None] * ops.sigmoid(chances)
    shares = ops.softmax(-costs / (_NEAR_BEST * ops.min(costs, axis=-1, keepdims=True)))
    off_best = is_known * ops.sqrt(
        ops.square(log_radius - ops.sum(shares * _LOG_LIMITS, -1)) + 0.01
    )
    apart = ops.abs(ops.clip(log_radius, *_LOG_LIMITS[[0, -1]])[..., None] - _LOG_LIMITS)
    chance = ops.sigmoid(ops.sum(ops.relu(1 - apart / np.diff(_LOG_LIMITS)[0]) * chances, axis=-1))
    cost = ops.square(radius + _FOVEA_DEG) * (0.05 + 0.95 * is_known) + prices * is_known * chance

    # This draws the prediction towards gaze that its circle only just holds or misses.
    beyond = (log_error - ops.stop_gradient(log_radius)) / _SOFTNESS
    soft_miss = 0.5 * ops.where(beyond > 0, ops.softsign(beyond), ops.tanh(beyond))
    flutter = ops.pad(ops.square(radius[1:] - radius[:-1]), [(1, 0), (0, 0)])
    cost += _CENTRE_WEIGHT * price * counts * soft_miss + _FLUTTER_WEIGHT * flutter

    allowed = ops.sigmoid(-batch["query"][:, 1])
    loss = cost * ops.minimum(1 / allowed, 40) / price + cross_entropy + _SEARCH_WEIGHT * off_best
    still_flutter = samples[..., _IS_STILL] * flutter / ops.square(_reach(batch))
    misses = counts * (ops.cast(beyond > 0, "float32") - allowed) / ops.sqrt(allowed)
    return _REGION_WEIGHT * loss + _STILL_FLUTTER_WEIGHT * still_flutter, ops.mean(misses, axis=0)


def _shimmer(batch: dict[str, Any], predicted: Any) -> Any:
    """The centre's squared step beyond that allowed while the eye is still, and its lane mean."""
    samples, reach = batch["samples"], _reach(batch)
    moved = samples[1:, :, _THETA : _THETA + 2] - samples[:-1, :, _THETA : _THETA + 2]
    centre, gaze = (
        ops.sum(ops.square(x), -1) for x in (moved + predicted[1:] - predicted[:-1], moved)
    )
    usual = ops.square(batch["statistics"][:, 3] * reach) + 1e-4
    shimmer = samples[1:, :, _IS_STILL] * (centre - gaze * ops.square(_CENTRE_STEP * reach)) / usual
    sets_price = ops.cast(ops.abs(batch["query"][:, 0] - _STEADY_MS) < 10, "float32")
    return shimmer, ops.minimum(ops.mean(shimmer, axis=0), 150) * sets_price


def _reach(batch: dict[str, Any]) -> Any:
    """Beyond the usual horizon, steps may grow with it."""
    return ops.maximum(batch["query"][:, 0] / _STEADY_MS, 1)


class ImageTrainer(keras.Model):  # type: ignore[misc]
    """The speeds should be those that the frames show, and each trust fall as its error grows."""

    def __init__(self, ism: ImageModule) -> None:
        super().__init__()
        self.ism = ism

    def call(self, batch: dict[str, Any]) -> Any:
        return self.ism.weigh(batch["flows"], batch["cameras"])

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        # In units of 5°/s, at which the trust is a half.
        misses = ops.reshape(200 * (y_pred[:, :4] - x["motions"][:, :4]), (-1, 2, 2))
        error = ops.sqrt(ops.sum(ops.square(misses), axis=2) + 1e-4)
        trust = ops.stop_gradient(x["motions"][:, 4:] / (1 + error))
        return ops.mean(ops.log(error + 1) + ops.square(y_pred[:, 4:] - trust))
