"""`raykb tag`: its options and its output."""

from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing


def tag(
    bank: options.BankPath,
    name: str,
    version: Annotated[str | None, Argument(help="[default: the latest]")] = None,
    delete: Annotated[bool, Option("--delete", help="Drop the tag.")] = False,
    json: options.Json = False,
) -> None:
    """Name a version, for --at and restore. A name that is in use moves."""
    tagged = raykb.Bank(bank).tag(name, version, delete=delete)
    if json:
        return printing.as_json(tagged)
    print(f"{name} {'no longer ' if delete else ''}names version {tagged['version']}.")
