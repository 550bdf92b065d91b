"""`raykb continual`: its options and its output."""

from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing
from raykb.cli.printing import percent


def continual(
    train: Annotated[str, Argument(help="A labelled source, whose classes come step by step.")],
    test: Annotated[str, Argument(help="Other images of those classes.")],
    steps: Annotated[int, Option(help="How many tasks to split the classes into.")],
    encoder: Annotated[str | None, Option(help="[default: siglip2-b16+dinov2-s]")] = None,
    k: options.K = None,
    vote: options.Vote = None,
    seed: Annotated[int, Option(help="Of the classes' order.")] = 0,
    keep: Annotated[
        str | None, Option(metavar="FOLDER", help="Keep the encodings there, to resume or reuse.")
    ] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Plot the curves.")] = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Measure accuracy as classes are added, task by task."""
    with printing.progress() as progress:
        result = raykb.continual(
            train,
            test,
            steps=steps,
            encoder=encoder,
            k=k,
            vote=vote,
            seed=seed,
            keep=keep,
            report=report,
            engine=engine,
            ray_address=address,
            progress=progress,
        )
    if json:
        return printing.as_json(result.to_dict())
    rows = (
        (
            number,
            step["classes"],
            percent(step["task_incremental"]),
            percent(step["class_incremental"]),
        )
        for number, step in enumerate(result.steps, 1)
    )
    printing.table(["Step", "Classes", "By task", "By class"], rows, numbers=4)
    print(
        f"\nTask-incremental {result.task_incremental:.2%} after the last step; "
        f"class-incremental {result.class_incremental:.2%} over all steps."
    )
