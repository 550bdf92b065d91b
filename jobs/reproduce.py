"""The paper's tables beside raykb's, for the data sets at hand. Runs alone or as a Ray job."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

from raykb.cli import options, printing, run_alone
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
    from papers import layouts, search_time, tables

    pairs = [each.partition("=") for each in data or ()]
    if not (pairs or figure_5) or not all(folder for _, _, folder in pairs):
        raise RaykbError("Name a data set and its folder, as in: --data cifar-10=downloads/cifar10")
    encoders = encoder or ["clip-vit-b32"]
    rows: list[tables.TableRow] = []
    with printing.progress() as progress:
        run_options = tables.RunOptions(
            work=work,
            engine=engine,
            ray_address=address,
            progress=progress,
            prompts=Path(prompts) if prompts else None,
            real_labels=real_labels,
            real_train=real_train,
        )
        for name, _, folder in pairs:
            if layouts.find(Path(folder), work.resolve() / name).are_vectors and len(encoders) > 1:
                raise RaykbError(f"{folder} holds vectors. Name only the encoder that made them.")
        for (name, _, folder), model in itertools.product(pairs, encoders):
            run = tables.Reproduction(name, Path(folder), model, run_options)
            rows += (row for number in table or range(1, 6) for row in run.table(number))
        rows.sort(key=lambda row: row.table)
        for model in encoders if figure_5 else ():
            rows += search_time.figure_5(model, figure_5 or [])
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


if __name__ == "__main__":
    run_alone(reproduce)
