"""`python -m nextgaze_training.card DATA PANORAMAS` prints the card's tables as Markdown."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from nextgaze.core.errors import NextgazeError
from nextgaze.evaluation.tables import Table
from nextgaze.inference.device import answer_ms, load_model
from nextgaze.inference.model import Model
from nextgaze.recordings.people import Person, find_people, split_people
from nextgaze.simulation.scene import Image, load_panoramas
from nextgaze_models import DEFAULT_MODEL
from nextgaze_training.card import real, synthetic
from nextgaze_training.sessions import split_panoramas


def tables(model: Model, people: list[Person], panoramas: list[Image]) -> Iterator[Table]:
    sessions = real.short_sessions(people)
    yield real.accuracy(model, people)
    yield real.radius(model, sessions)
    yield real.coverage(model, real.thin(sessions, 20))
    yield real.frames(model, real.thin(sessions, 24), panoramas)
    yield real.shimmer(model, real.thin(sessions, 20))
    yield synthetic.shimmer(model)
    yield synthetic.faults(model)
    spent = ["a frame and a prediction", f"{answer_ms(model) * 1e3:.0f} µs"]
    yield Table("Model time", ["", "median, batch of one"], [spent])


def main(
    data: Annotated[Path, typer.Argument(help="The folder of data sets.")],
    panoramas: Annotated[Path, typer.Argument(help="The folder that `train` was given.")],
    model: Annotated[str, typer.Option(help="A shipped name or a bundle.")] = DEFAULT_MODEL,
    test: Annotated[bool, typer.Option("--test", help="Test people, not validation.")] = False,
) -> None:
    """Measure accuracy, the radius, frames, shimmer, faults and time. Takes five minutes."""
    try:
        people = split_people(find_people([data]))["test" if test else "validation"]
        unseen = split_panoramas(load_panoramas(panoramas))[1]
        if not people or not unseen:
            raise NextgazeError("too little data: expected three people a set and five panoramas")
        for table in tables(load_model(model, "cpu"), people, unseen):
            lines = [table.header, ["---", *["---:"] * (len(table.header) - 1)], *table.rows]
            typer.echo("\n".join([table.title, "", *(f"| {' | '.join(x)} |" for x in lines), ""]))
    except NextgazeError as mistake:
        raise SystemExit(str(mistake)) from None


if __name__ == "__main__":
    typer.run(main)
