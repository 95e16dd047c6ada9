"""What the network is trained for: a small mean error, and a small radius that holds the gaze."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from nextgaze_training.fast.images import ImageModule
from nextgaze_training.fast.network import HORIZON, LOG_LIMITS, LOG_ODDS, NAMES, Network

_GAZE_NOW = len(NAMES) - 1 - NAMES[::-1].index("theta")
_OF_TRACKER = [NAMES.index(name) for name in ("pace_ms", "noise_deg", "smoothness", "repeats")]
_SOFTNESS = 0.25  # of the edge between a hit and a miss, as a share of the radius
_CHANCES_WEIGHT, _RADIUS_WEIGHT, _CENTRE_WEIGHT = 0.1, 0.2, 0.1
_LOG_RADII = np.linspace(LOG_LIMITS[0], LOG_LIMITS[-1], 49, dtype="f4")
_BETWEEN_LIMITS = np.array(
    [np.interp(_LOG_RADII, LOG_LIMITS, row) for row in np.eye(len(LOG_LIMITS))], "f4"
)
# Synthetic trackers are allowed this share fewer misses at high coverages. They stand for real ones
# that the model never saw, and a model trained on them alone missed so much more on real eyes.
_SYNTHETIC_MARGIN = 0.2
_NEAR_BEST = 0.05  # radii that cost about this share more than the best are averaged with it

_IS_THETA, _IS_PHI = (np.array([n.startswith(a) for n in NAMES], "f4") for a in ("theta", "phi"))
_IS_SIZE = np.array([name.endswith("_deg") for name in NAMES], "f4")
# Together these name a moment in a session, which the network would otherwise learn by heart.
_BLURS = {
    "theta": 1.5, "phi": 1.5, "theta_far": 1.0, "phi_far": 1.0, "settled": 0.05, "repeats": 0.01,
    "smoothness": 0.04, "carry": 0.04, "follows": 0.04, "trails": 0.02, "busy": 0.01,
}  # fmt: skip
_BLUR = np.array([[(n == name) * size for n in NAMES] for name, size in _BLURS.items()], "f4")
_TWIST = 0.1  # the spread of the random change in scale, and of the random turn in radians


class GazeTrainer(keras.Model):  # type: ignore[misc]
    """The network learns the chances of its own error, and from them the best radius.

    That is the one with the least area plus a price for each miss. A second small network sets the
    price for each source, horizon and coverage, by raising it wherever misses are too many:
    Lagrange multipliers, learnt alongside.
    """

    def __init__(self, network: Network, is_synthetic: Sequence[bool]) -> None:
        """`is_synthetic` has an entry for each source."""
        super().__init__()
        self.network = network
        self.market = keras.Sequential(
            [keras.layers.Dense(32, "tanh"), keras.layers.Dense(1, kernel_initializer="zeros")],
            name="market",
        )
        self.error_ratio = keras.metrics.Mean(name="error_ratio")
        self._is_synthetic = np.array(is_synthetic, "f4")[:, None]
        self._seeds = keras.random.SeedGenerator()

    def call(self, batch: dict[str, Any], training: bool = False) -> tuple[Any, ...]:
        """What `Network.explain` gives, the true steps, and the logarithm of each miss's price."""
        rows, step = batch["rows"], batch["step"]
        log_horizon, log_odds = ops.log(rows[:, HORIZON] / 30 + 0.1), rows[:, LOG_ODDS] - 3
        source = ops.one_hot(batch["source"], len(self._is_synthetic))
        # Each synthetic tracker gets its own price. On one real tracker the same figures mark its
        # restless moments, and buying those the coverage of calm ones costs a sixth more area.
        tracker = ops.log(ops.abs(ops.take(rows, _OF_TRACKER, axis=1)) + 0.3)
        tracker *= source @ self._is_synthetic
        known = ops.concatenate([ops.stack([log_horizon, log_odds], axis=1), source, tracker], 1)
        # It starts near where it ends on the public recordings.
        log_price = 6.3 + 1.5 * log_horizon + 1.5 * log_odds + 3 * self.market(known)[:, 0]
        if training:
            rows, step = self._vary(rows, step)
        return *self.network.explain(rows), step, log_price

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        (outputs, root, chances, step, log_price), rows = y_pred, ops.cast(x["rows"], "float32")
        # Away from the centre, a degree of θ or φ is less than a degree of arc.
        arc = ops.cos(ops.flip(rows[:, _GAZE_NOW : _GAZE_NOW + 2], 1) * (np.pi / 180)) ** 0.8
        error, held = (
            ops.sqrt(ops.sum(ops.square(miss * arc), axis=1) + 1e-5)
            for miss in (outputs[:, :2] - step, step)
        )
        usual = x["usual_deg"]
        self.error_ratio.update_state(ops.sum(error / usual) / ops.sum(held / usual))

        passed = ops.cast(ops.log(error)[:, None] > LOG_LIMITS, "float32")
        surprise = ops.sum(ops.binary_crossentropy(passed, chances, from_logits=True), axis=1)
        best = ops.stop_gradient(ops.exp(_best_log_radius(chances, log_price)))
        off_best = ops.sqrt(ops.square(2 * (root / ops.sqrt(best) - 1)) + 0.01)

        margin = _SYNTHETIC_MARGIN * ops.take(self._is_synthetic, x["source"])
        allowed = ops.sigmoid(-rows[:, LOG_ODDS]) * (1 - margin * ops.tanh(rows[:, LOG_ODDS] / 2))
        # Misses count against the best radius. The spread trails it, and would swing the price.
        beyond = ops.log(error / best) / _SOFTNESS
        # Draws the prediction towards gaze that its circle only just holds or misses.
        miss = 0.5 * ops.where(beyond > 0, ops.softsign(beyond), ops.tanh(beyond)) + 0.5
        excess = (ops.cast(beyond > 0, "float32") - allowed) / ops.sqrt(allowed)
        price_loss = excess * (ops.stop_gradient(log_price) - log_price)  # zero, with a gradient
        return ops.mean(
            error / usual
            + _CHANCES_WEIGHT * surprise
            + _RADIUS_WEIGHT * off_best
            + _CENTRE_WEIGHT * miss / allowed
            + price_loss
        )

    def _vary(self, rows: Any, step: Any) -> tuple[Any, Any]:
        """Scales and turns each example a little."""
        noise = keras.random.normal((ops.shape(rows)[0], 2 + len(_BLUR)), seed=self._seeds)
        grow, turn = _TWIST * noise[:, :1], _TWIST * noise[:, 1:2]
        across = ops.roll(rows, 1, 1) * _IS_PHI - ops.roll(rows, -1, 1) * _IS_THETA
        rows = rows * (1 + grow * (_IS_THETA + _IS_PHI + _IS_SIZE)) + turn * across
        step = step * (1 + grow) + turn * ops.flip(step, 1) * np.array([-1, 1], "f4")
        return rows + noise[:, 2:] @ _BLUR, step


def _best_log_radius(chances: Any, log_price: Any) -> Any:
    """A search, since the cost may have one low for a fixation and another for a saccade."""
    price = ops.exp(ops.clip(log_price[:, None], -20, 20))  # it runs off where no radius will do
    cost = ops.exp(2 * _LOG_RADII) / price + ops.sigmoid(chances @ _BETWEEN_LIMITS)
    shares = ops.softmax(-cost / (_NEAR_BEST * ops.min(cost, axis=1, keepdims=True)))
    return ops.sum(shares * _LOG_RADII, axis=1)


class ImageTrainer(keras.Model):  # type: ignore[misc]
    """The drift that frames show should be the head's, and the trust fall as its error grows."""

    def __init__(self, ism: ImageModule) -> None:
        super().__init__()
        self.ism = ism

    def call(self, batch: dict[str, Any]) -> Any:
        return self.ism.weigh(batch["flows"], batch["cameras"])

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        # In units of 10°/s, at which the trust is a half.
        misses = 100 * (y_pred[:, 2:] - x["views"][:, 1:])
        error = ops.sqrt(ops.sum(ops.square(misses), axis=1) + 1e-4)
        trust = ops.stop_gradient(x["views"][:, 0] / (1 + error))
        return ops.mean(ops.log(error + 1) + ops.square(y_pred[:, 1] - trust))
