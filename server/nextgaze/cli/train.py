"""`nextgaze train` and `nextgaze export`: the only commands that need TensorFlow."""

import os
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from nextgaze.cli.shared import DataArgument, choose_people, progress_bar
from nextgaze.core.errors import NextgazeError
from nextgaze_models import DEFAULT_MODEL


class Arch(StrEnum):
    FAST = "fast"
    CONVLSTM = "convlstm"


def train(
    data: DataArgument,
    out: Annotated[Path, typer.Option(help="The folder for the new bundle.")],
    arch: Annotated[
        Arch | None, typer.Option(help="The network.", show_default="fast, or that of --from")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="BUNDLE", help="A shipped name or a folder to fine-tune."),
    ] = None,
    panoramas: Annotated[
        Path | None,
        typer.Option(
            help="Equirectangular pictures to render frames from, where recordings have none.",
            show_default="procedural scenes",
        ),
    ] = None,
    test_set: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A data set to keep whole for testing. Repeats.",
            show_default="those that --from, or else the default model, kept",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="For every random choice.")] = 0,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="The most to run.", show_default="the network's own")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a bundle that is already in --out.")
    ] = False,
) -> None:
    """Train or fine-tune a model. After an interruption, the same command resumes."""
    from nextgaze.evaluation.tables import print_tables
    from nextgaze.inference.bundle import held_out_sets
    from nextgaze_training.split import hold_out
    from nextgaze_training.tuning import Tuning, score

    _require_extra()
    taken = [path.name for path in out.glob("*") if path.suffix in (".json", ".onnx", ".h5", ".md")]
    if taken and not overwrite:
        raise NextgazeError(
            f"{out} already holds {min(taken)}: choose another --out, or pass --overwrite"
        )
    people = choose_people(data, "all")
    if unknown := set(test_set or ()) - (sets := {person.group for person in people}):
        raise NextgazeError(
            f"--test-set: got {min(unknown)!r}, expected one of {', '.join(sorted(sets))}"
        )
    test_sets = test_set or held_out_sets(start or DEFAULT_MODEL)
    parts = hold_out(people, test_sets)
    # Scored first, since --out may replace it, and so that too little data is met before the work.
    with progress_bar("Scoring the old model") as progress:
        old = score(start, parts["test"], panoramas, progress) if start else None

    from nextgaze_training.train import train as run

    run(parts, test_sets, out, arch and arch.value, start, panoramas, seed, epochs)
    if old:
        with progress_bar("Scoring the new model") as progress:
            tuning = Tuning(old, score(out, parts["test"], panoramas, progress))
        print_tables([tuning.table()], [tuning.verdict()])
    typer.echo(f"Wrote {out}. To serve it: nextgaze serve --model {out}")


def export(
    bundle: Annotated[str, typer.Argument(metavar="DIR", help="A bundle's folder or name.")],
) -> None:
    """Export a bundle's graphs again from its Keras weights, and check them against Keras."""
    _require_extra()

    from nextgaze_training.export import export as run

    typer.echo(run(bundle))


def _require_extra() -> None:
    for module in ("tensorflow", "keras", "tf2onnx", "onnx"):
        if find_spec(module) is None:
            raise NextgazeError(
                f"{module} is missing; in the source folder, run: "
                'pip install -c constraints.txt ".[train]"'
            )
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # With the C library's allocator, a fifth of a training step goes on page faults.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
