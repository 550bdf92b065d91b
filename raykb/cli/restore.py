"""`raykb restore`: its options and its output."""

from typing import Annotated

from typer import Argument

import raykb
from raykb.cli import options, printing


def restore(
    bank: options.BankPath,
    version: Annotated[str, Argument(metavar="VERSION|TAG")],
    samples: options.Samples = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Make an old version current, or put only some samples back as they were in it."""
    edited = raykb.Bank(bank).restore(version, *samples or (), dry_run=dry_run)
    printing.edit_result(edited, verb="restored", bank=bank, dry_run=dry_run, json=json)
