"""A training run: gather the sessions, train the image module, and then the rest on its results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nextgaze.recordings.recording import Floats
from nextgaze_training.architecture import Normalisation, Plan
from nextgaze_training.fast.dataset import Batch, Dataset
from nextgaze_training.fast.losses import GazeTrainer, ImageTrainer
from nextgaze_training.fast.network import Network
from nextgaze_training.fast.sessions import real_sessions, synthetic_sessions, varied_sessions
from nextgaze_training.fitting import console, fit_resumably
from nextgaze_training.sessions import split_panoramas


@dataclass(frozen=True)
class Schedule:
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


FROM_SCRATCH = Schedule(24, 1700, 2500, 6e-3, 0.05, real_s=1250, varied_s=45, synthetic_s=1100)
# It is gentle, and has synthetic trackers beside the user's, so the model stays sound on others.
FINE_TUNING = Schedule(6, 100, 0, 6e-4, 0.0, real_s=2000, varied_s=10, synthetic_s=150)

_LANES, _IMAGE_BATCH, _IMAGE_STEPS_AT_ONCE = 128, 256, 50
_VALIDATION_S, _VALIDATION_STEPS = 1500, 60
_MAX_EPOCHS_OF_DATA = 48  # about 4 GB
# Frames must be common without pursuit too, or the network takes any frame as a sign of it.
_SHARES = {
    "recorded": 0.34, "altered": 0.06, "no pose": 0.02, "filmed": 0.12, "moving": 0.08,
    "saccades": 0.10, "pursuit": 0.08, "filmed pursuit": 0.16, "filmed saccades": 0.04,
}  # fmt: skip


def fit(model: Network, plan: Plan, start: Normalisation | None) -> Normalisation:
    """Fine-tuning keeps the weights that validate best, which may be those it was given."""
    schedule = FROM_SCRATCH if start is None else FINE_TUNING
    epochs = plan.epochs or schedule.epochs
    rng = np.random.default_rng(plan.seed)
    with console.status("Running recordings and simulations through sessions"):
        scale, panoramas = min(epochs, _MAX_EPOCHS_OF_DATA), split_panoramas(plan.panoramas)[0]
        held_out = real_sessions(plan.validation, _VALIDATION_S, rng)
        validation = Dataset(held_out, panoramas, model.ism, rng)
        real = real_sessions(plan.train, schedule.real_s * scale, rng)
        varied = varied_sessions(real, schedule.varied_s * scale, rng)
        synthetic = synthetic_sessions(schedule.synthetic_s * scale, rng)
        dataset = Dataset(chain(real, varied, synthetic), panoramas, model.ism, rng)
    console.print(f"{len(dataset.samples):,} samples and {len(dataset.flows):,} frames")

    if schedule.image_steps:
        _fit_images(model, dataset, plan, schedule.image_steps * epochs)
    dataset.read_frames(model.ism)
    validation.read_frames(model.ism)
    model.ism.trainable = False

    checks = list(islice(validation.batches(_shares(validation), _LANES, rng), _VALIDATION_STEPS))
    trainer = GazeTrainer(model, [not group for _, group in dataset.sources], _LANES)
    trainer(checks[0])
    # Muon reached a lower loss than Adam on as many samples. What it excludes gets Adam.
    optimiser = keras.optimizers.Muon(
        _cosine(schedule.learning_rate, schedule.steps * epochs),
        weight_decay=schedule.weight_decay,
        adam_weight_decay=0,
        adam_beta_2=0.99,
        exclude_layers=["taps", "multipliers", "log_radius"],
        global_clipnorm=2.0,
    )
    trainer.compile(optimiser, jit_compile=False)  # XLA's steps are slower on a CPU

    def batches() -> Iterator[Batch]:
        # A resumed run has taken steps, and so doesn't go over its first batches again.
        order = np.random.default_rng([plan.seed, int(optimiser.iterations)])
        return dataset.batches(_shares(dataset), _LANES, order)

    held = _as_dataset(lambda: iter(checks), checks[0])
    callbacks = []
    if start is not None:
        callbacks = [best := _KeepBest(model, plan.checkpoints / "best.npz")]
        best.consider(trainer.evaluate(held, verbose=0, return_dict=True)["error_ratio"])
    fit_resumably(
        trainer, _as_dataset(batches, checks[0]), plan.checkpoints, "gaze", callbacks,
        epochs=epochs, steps_per_epoch=schedule.steps, validation_data=held,
        validation_steps=len(checks),
    )  # fmt: skip
    model.ism.trainable = True
    if start is not None:
        best.restore()
    return {}


class _KeepBest(keras.callbacks.Callback):  # type: ignore[misc]
    """Keeps the best weights on disk, so that a resumed run still knows of them."""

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


def _fit_images(model: Network, dataset: Dataset, plan: Plan, steps: int) -> None:
    if not len(known := np.flatnonzero(np.isfinite(dataset.motions.reshape(-1, 5)).all(axis=1))):
        return
    rng = np.random.default_rng(plan.seed)

    def chunks() -> Iterator[Batch]:
        while True:
            chosen = rng.choice(known, _IMAGE_BATCH * _IMAGE_STEPS_AT_ONCE)
            yield {name: getattr(dataset, name)[chosen] for name in ("flows", "cameras", "motions")}

    trainer = ImageTrainer(model.ism)
    trainer(first := next(chunks()))
    optimiser = keras.optimizers.AdamW(_cosine(4e-3, steps), weight_decay=0.02, beta_2=0.99)
    trainer.compile(optimiser, jit_compile=True, steps_per_execution=_IMAGE_STEPS_AT_ONCE)
    batches = _as_dataset(chunks, first).rebatch(_IMAGE_BATCH, drop_remainder=True)
    fit_resumably(
        trainer, batches, plan.checkpoints, "images", epochs=2, steps_per_epoch=steps // 2
    )


def _shares(dataset: Dataset) -> Floats:
    """Each kind of session has a fixed share of the batches, of which a longer set gets more."""
    kinds = np.array([kind for kind, _ in dataset.sources])
    sizes = dataset.seconds**0.3
    return np.array(
        [_SHARES[k] * n / sizes[kinds == k].sum() for k, n in zip(kinds, sizes, strict=True)]
    )


def _as_dataset(batches: Callable[[], Iterator[Batch]], like: Batch) -> Any:
    specs = {name: tf.TensorSpec(array.shape, array.dtype) for name, array in like.items()}
    return tf.data.Dataset.from_generator(batches, output_signature=specs).prefetch(2)


def _cosine(rate: float, steps: int) -> Any:
    warm_up = max(steps // 40, 10)
    return keras.optimizers.schedules.CosineDecay(
        0.0, steps - warm_up, 0.005, warmup_target=rate, warmup_steps=warm_up
    )
