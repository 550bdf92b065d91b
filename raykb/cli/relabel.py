"""`raykb relabel`: its options and its output."""

from typing import Annotated

from typer import Option

import raykb
from raykb.cli import options, printing


def relabel(
    bank: options.BankPath,
    to: Annotated[str, Option(help="The new label.")],
    samples: options.Samples = None,
    label: options.OfClass = None,
    where: options.Where = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Give samples another label. With --label alone, rename or merge that class."""
    edited = raykb.Bank(bank).relabel(
        samples or [], to=to, label=label, where=options.conditions(where), dry_run=dry_run
    )
    printing.edit_result(edited, verb="relabelled", bank=bank, dry_run=dry_run, json=json)
