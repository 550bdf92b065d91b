"""The studies of Thiry's slides beside raykb's figures. Runs alone or as a Ray job."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raykb.cli import options, printing, run_alone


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
    from papers.patch_studies import study
    from raykb.execution.engines import Engines
    from raykb.patches.recipe import Recipe

    recipe = Recipe(entries=entries, epochs=epochs)
    with printing.progress() as progress:
        rows = study(train, test, recipe, work, Engines(engine, address, progress), progress)
    if json:
        return printing.as_json({"rows": [row._asdict() for row in rows]})
    lines = [(row.study, row.published or "-", f"{row.measured:.1f}") for row in rows]
    printing.table(["", "Published, CIFAR-10", "raykb"], lines, numbers=2)
    printing.note(f"The plots are in {work}")


if __name__ == "__main__":
    run_alone(patch_studies)
