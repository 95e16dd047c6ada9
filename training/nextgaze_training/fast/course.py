"""A training run: gather the lessons, train the image module, and then the rest on its reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nextgaze.recordings.recording import Floats
from nextgaze_training.architecture import Normalisation, Plan
from nextgaze_training.fast.examples import Examples
from nextgaze_training.fast.lessons import (
    SYNTHETIC,
    real_sessions,
    synthetic_sessions,
    varied_sessions,
)
from nextgaze_training.fast.network import Network
from nextgaze_training.fast.trainer import GazeTrainer, ImageTrainer
from nextgaze_training.fitting import console, fit_resumably
from nextgaze_training.sessions import split_panoramas

Batch = dict[str, Any]


@dataclass(frozen=True)
class Course:
    """Steps and seconds of data are for each epoch, so that a shorter run also gathers less."""

    epochs: int
    steps: int
    image_steps: int
    learning_rate: float
    weight_decay: float
    real_s: float
    """Of each set, at most."""
    varied_s: float
    synthetic_s: float


FROM_SCRATCH = Course(24, 1100, 2500, 6e-3, 0.08, real_s=1200, varied_s=75, synthetic_s=650)
# Gentle, and beside synthetic trackers, so that what the model knows of other trackers stays.
FINE_TUNING = Course(6, 50, 0, 4e-4, 0.0, real_s=2000, varied_s=20, synthetic_s=400)

_BATCH, _IMAGE_BATCH = 4096, 256
_STEPS_AT_ONCE = 50
_VALIDATION_S, _VALIDATION_STEPS = 1500, 50
_MOST_EPOCHS_OF_DATA = 48  # about 3 GB
_SHARES = {"": 0.48, "no pose": 0.05, "frames": 0.14, "altered": 0.07, "synthetic": 0.26}


def fit(model: Network, plan: Plan, start: Normalisation | None) -> Normalisation:
    """Keeps the weights that did best on the validation people, which may be those it was given."""
    course = FROM_SCRATCH if start is None else FINE_TUNING
    epochs = plan.epochs or course.epochs
    rng = np.random.default_rng(plan.seed)
    with console.status("Running recordings and simulations through sessions"):
        scale, panoramas = min(epochs, _MOST_EPOCHS_OF_DATA), split_panoramas(plan.panoramas)[0]
        held_out = real_sessions(plan.validation, _VALIDATION_S, rng)
        validation = Examples(held_out, panoramas, model.ism, rng)
        real = real_sessions(plan.train, course.real_s * scale, rng)
        varied = varied_sessions(real, course.varied_s * scale, rng)
        synthetic = synthetic_sessions(course.synthetic_s * scale, rng)
        examples = Examples(chain(real, varied, synthetic), panoramas, model.ism, rng)
    console.print(f"{len(examples.rows):,} examples and {len(examples.flows):,} frames")

    if course.image_steps and len(examples.flows):
        _fit_images(model, examples, plan, course.image_steps * epochs)
    examples.read_frames(model.ism)
    validation.read_frames(model.ism)
    model.ism.trainable = False

    shares = _shares(examples.sources)
    first = examples.draw(shares, 10 * _BATCH, rng)
    if start is None:
        model.gsm.centre.assign(np.mean(model.gsm.squash(first["rows"].astype("f4")), axis=0))
    trainer = GazeTrainer(model, [source == SYNTHETIC for source in examples.sources])
    trainer(first)
    # Muon reached a lower loss than Adam on as many examples. What it excludes gets Adam.
    optimiser = keras.optimizers.Muon(
        _schedule(course.learning_rate, course.steps * epochs),
        weight_decay=course.weight_decay,
        adam_weight_decay=0,
        adam_beta_2=0.99,
        exclude_layers=["taps", "market"],
    )
    trainer.compile(optimiser, jit_compile=True, steps_per_execution=_STEPS_AT_ONCE)

    drawn = validation.draw(_shares(validation.sources), _VALIDATION_STEPS * _BATCH, rng)
    checks = tf.data.Dataset.from_tensors(drawn).rebatch(_BATCH, drop_remainder=True)
    best = _KeepBest(model, plan.checkpoints / "best.npz")
    best.consider(trainer.evaluate(checks, verbose=0, return_dict=True)["error_ratio"])
    batches = _batches(lambda count: examples.draw(shares, count, rng), _BATCH)
    fit_resumably(
        trainer, batches, plan.checkpoints, "gaze", [best],
        epochs=epochs, steps_per_epoch=course.steps, validation_data=checks,
    )  # fmt: skip
    model.ism.trainable = True
    best.restore()
    return {}


class _KeepBest(keras.callbacks.Callback):  # type: ignore[misc]
    """On disk, so that a resumed run still knows of them."""

    def __init__(self, network: Network, path: Path) -> None:
        super().__init__()
        self._variables, self._path = network.gsm.weights + network.fm.weights, path

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.consider(logs["val_error_ratio"])

    def consider(self, ratio: float) -> None:
        if not self._path.exists() or ratio < self._read()[0]:
            unfinished = self._path.with_stem("unfinished")
            np.savez(unfinished, ratio, *(variable.numpy() for variable in self._variables))
            unfinished.replace(self._path)

    def restore(self) -> None:
        for variable, value in zip(self._variables, self._read()[1:], strict=True):
            variable.assign(value)

    def _read(self) -> list[Any]:
        with np.load(self._path) as arrays:
            return list(arrays.values())


def _fit_images(model: Network, examples: Examples, plan: Plan, steps: int) -> None:
    known = np.flatnonzero(np.isfinite(examples.views[:, 0]))
    rng = np.random.default_rng(plan.seed)

    def draw(count: int) -> Batch:
        chosen = rng.choice(known, count)
        return {name: getattr(examples, name)[chosen] for name in ("flows", "cameras", "views")}

    if len(known):
        trainer = ImageTrainer(model.ism)
        trainer(draw(1))
        optimiser = keras.optimizers.AdamW(_schedule(4e-3, steps), weight_decay=0.02, beta_2=0.99)
        trainer.compile(optimiser, jit_compile=True, steps_per_execution=_STEPS_AT_ONCE)
        batches = _batches(draw, _IMAGE_BATCH)
        fit_resumably(
            trainer, batches, plan.checkpoints, "images", epochs=2, steps_per_epoch=steps // 2
        )


def _shares(sources: list[str]) -> Floats:
    """Each kind of lesson has a fixed share of the batches, which its sets divide evenly."""
    kinds = [source.partition("/")[2] for source in sources]
    return np.array([_SHARES[kind] / kinds.count(kind) for kind in kinds])


def _batches(draw: Callable[[int], Batch], size: int) -> Any:
    """An endless dataset, drawn many batches at a time."""

    def chunks() -> Iterator[Batch]:
        while True:
            yield draw(size * _STEPS_AT_ONCE)

    specs = {name: tf.TensorSpec(a.shape, a.dtype) for name, a in next(chunks()).items()}
    dataset = tf.data.Dataset.from_generator(chunks, output_signature=specs)
    return dataset.prefetch(1).rebatch(size, drop_remainder=True)


def _schedule(rate: float, steps: int) -> Any:
    warm_up = max(steps // 40, 10)
    return keras.optimizers.schedules.CosineDecay(
        0.0, steps - warm_up, 0.005, warmup_target=rate, warmup_steps=warm_up
    )
