"""The arguments and the output of the jobs that repeat published experiments."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raykb.cli import options, printing
from raykb.errors import RaykbError


def reproduce(
    data: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=FOLDER",
            help="cifar-10, cifar-100, stl-10, imagenet or imagenet-100. Repeat for more.",
        ),
    ] = None,
    encoder: Annotated[
        list[str] | None, Option(help="Repeat for more.  [default: clip-vit-b32]")
    ] = None,
    table: Annotated[
        list[int] | None, Option(min=1, max=5, help="Repeat for more.  [default: all]")
    ] = None,
    figure_5: Annotated[
        list[int] | None,
        Option(
            min=1, metavar="SAMPLES", help="Time search in a bank of this size. Repeat for more."
        ),
    ] = None,
    prompts: options.Prompts = None,
    real_labels: Annotated[Path | None, Option(help="ImageNet-ReaL's real.json.")] = None,
    real_train: Annotated[
        Path | None, Option(help="ImageNet-ReaL's list of training images to keep.")
    ] = None,
    work: Annotated[Path, Option(help="Where encodings are kept between runs.")] = Path(
        "raykb-work"
    ),
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Measure the paper's Tables 1 to 5 and Figure 5, and print them beside its figures."""
    from raykb.execution.engines import Engines
    from raykb.experiments import layouts, reproduction

    pairs = [each.partition("=") for each in data or ()]
    if not (pairs or figure_5) or not all(folder for _, _, folder in pairs):
        raise RaykbError("Name a data set and its folder, as in: --data cifar-10=downloads/cifar10")
    encoders = encoder or ["clip-vit-b32"]
    rows: list[reproduction.Row] = []
    with printing.progress() as progress:
        inputs = reproduction.Inputs(
            work,
            Engines(engine, address),
            progress,
            Path(prompts) if prompts else None,
            real_labels,
            real_train,
        )
        for name, _, folder in pairs:
            if layouts.find(Path(folder), work.resolve() / name).are_vectors and len(encoders) > 1:
                raise RaykbError(f"{folder} holds vectors. Name only the encoder that made them.")
        for (name, _, folder), model in itertools.product(pairs, encoders):
            run = reproduction.Reproduction(name, Path(folder), model, inputs)
            rows += (row for number in table or range(1, 6) for row in run.table(number))
        rows.sort(key=lambda row: row.table)
        for model in encoders if figure_5 else ():
            rows += reproduction.figure_5(model, figure_5 or [])
    if json:
        return printing.as_json({"rows": [row._asdict() for row in rows]})
    lines = [
        (
            *row[:4],
            "-" if row.paper is None else f"{row.paper:.1f}",
            f"not run: {row.note}" if row.measured is None else f"{row.measured:.2f}",
        )
        for row in rows
    ]
    header = ["", "Data", "Encoder", "Measure", "Paper, %", "raykb, %"]
    printing.table(header, lines, numbers=2, most=len(lines))


def patch_studies(
    train: Annotated[str, Argument(help="Labelled images to learn from.")],
    test: Annotated[str, Argument(help="Others of those classes.")],
    entries: Annotated[int, Option(help="Patches in the two models' dictionaries.")] = 512,
    epochs: Annotated[int, Option(help="Of the two models.")] = 2,
    work: Annotated[Path, Option(help="For the plots, and results kept between runs.")] = Path(
        "raykb-work/patch-studies"
    ),
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Measure whitening, whole-image kNN, patch voting and the dimension of patches."""
    from raykb.execution.engines import Engines
    from raykb.experiments.patch_studies import study
    from raykb.patches.recipe import Recipe

    recipe = Recipe(entries=entries, epochs=epochs)
    with printing.progress() as progress:
        rows = study(train, test, recipe, work, Engines(engine, address), progress)
    if json:
        return printing.as_json({"rows": [row._asdict() for row in rows]})
    lines = [(row.study, row.published or "-", f"{row.measured:.1f}") for row in rows]
    printing.table(["", "Published, CIFAR-10", "raykb"], lines, numbers=2)
    printing.note(f"The plots are in {work}")
