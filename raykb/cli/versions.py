"""Commands about a bank's past."""

import datetime
from typing import Annotated

from typer import Argument, Option

import raykb
from raykb.cli import mending, options, printing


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
    printing.table(["Version", "Time", "Change", "Tags", "Samples"], rows, 1, most=limit or 30)


def restore(
    bank: options.BankPath,
    version: Annotated[str, Argument(metavar="VERSION|TAG")],
    samples: mending.Samples = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Make an old version current, or put only some samples back as they were in it."""
    edited = raykb.Bank(bank).restore(version, *samples or (), dry_run=dry_run)
    mending.report(edited, "restored", bank, dry_run, json)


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
    print(f"{name} {'no longer ' * delete}names version {tagged['version']}.")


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
