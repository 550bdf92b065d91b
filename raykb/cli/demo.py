"""`raykb demo`: its options and its output."""

import shlex
from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing


def demo(
    folder: Annotated[
        str | None, Argument(help="Your own class folders.  [default: handwritten digits]")
    ] = None,
    out: Annotated[str, Option(help="The folder for the bank and the report.")] = "raykb-demo",
    json: options.Json = False,
) -> None:
    """Build a small bank, classify held-out images, and show the evidence."""
    with printing.progress() as progress:
        result = raykb.demo(folder, out=out, progress=progress)
    if json:
        return printing.as_json(result)
    print("Stored {samples} images, then classified {count} others.".format(**result))
    print(f"Accuracy: {result['accuracy']:.1%}")
    print(f"Evidence: {result['report']}")
    paths = (shlex.quote(printing.short_path(result[name])) for name in ("bank", "example"))
    print("Try next: raykb classify {} {}".format(*paths))
