"""`raykb history`: its options and its output."""

import datetime
from typing import Annotated

from typer import Option

import raykb
from raykb.cli import options, printing


def history(
    bank: options.BankPath,
    limit: Annotated[int | None, Option(help="Only the latest N.")] = None,
    json: options.Json = False,
) -> None:
    """List the commands that changed the bank, the latest first."""
    entries = raykb.Bank(bank).history(limit)
    if json:
        return printing.as_json({"history": [entry.to_dict() for entry in entries]})
    rows = (
        (
            entry.version,
            f"{datetime.datetime.fromisoformat(entry.time).astimezone():%Y-%m-%d %H:%M}",
            entry.description,
            " ".join(entry.tags),
            f"{entry.samples:,}",
        )
        for entry in entries
    )
    printing.table(
        ["Version", "Time", "Change", "Tags", "Samples"], rows, numbers=1, most=limit or 30
    )
