"""`raykb remove`: its options and its output."""

import raykb
from raykb.cli import options, printing


def remove(
    bank: options.BankPath,
    samples: options.Samples = None,
    label: options.OfClass = None,
    where: options.Where = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Take samples out of all answers. They stay on disk until a purge."""
    conditions = options.conditions(where)
    edited = raykb.Bank(bank).remove(samples or [], label=label, where=conditions, dry_run=dry_run)
    printing.edit_result(edited, verb="removed", bank=bank, dry_run=dry_run, json=json)
