"""`raykb purge`: its options and its output."""

from typing import Annotated

from typer import Option

import raykb
from raykb.cli import options, printing


def purge(
    bank: options.BankPath,
    yes: Annotated[bool, Option("--yes", help="Go ahead. This can't be undone.")] = False,
    keep: Annotated[
        str | None, Option(metavar="30d", help="Spare tagged versions, and those this recent.")
    ] = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Erase removed samples and old versions for good."""
    with printing.progress() as progress:
        purged = raykb.Bank(bank, progress=progress).purge(yes=yes, keep=keep, dry_run=dry_run)
    if json:
        return printing.as_json(purged.to_dict())
    start = "Dry run, would erase" if dry_run else f"Version {purged.version}: erased"
    print(
        f"{start} {purged.erased:,} removed samples and {purged.versions_dropped:,} old versions."
    )
    if purged.tags_dropped:
        print(f"Tags of those versions: {', '.join(purged.tags_dropped)}")
    if purged.versions_kept:
        print(f"{purged.versions_kept:,} earlier versions stay, with every sample that they have.")
