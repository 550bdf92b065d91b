"""`raykb review`: its options and its output."""

from typing import Annotated

from typer import Argument

import raykb
from raykb.cli import options, printing


def review(
    bank: options.BankPath,
    file: Annotated[str, Argument(metavar="FILE.csv", help="An audit, with decisions filled in.")],
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Apply the decisions in an audit's file, as one version."""
    edited = raykb.Bank(bank).review(file, dry_run=dry_run)
    printing.edit_result(edited, verb="decided on", bank=bank, dry_run=dry_run, json=json)
