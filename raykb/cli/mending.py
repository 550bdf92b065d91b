"""Commands that find wrong labels and mend them."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import raykb
from raykb.cli import options, printing
from raykb.errors import RaykbError

if TYPE_CHECKING:
    from raykb.edits.editor import EditResult

Samples = Annotated[list[str] | None, Argument(metavar="ID|URI", show_default=False)]
Label = Annotated[str | None, Option(help="The samples of this class.")]
Where = Annotated[
    list[str] | None, Option(metavar="COLUMN=VALUE", help="The samples with this in their meta.")
]


def _conditions(where: list[str] | None) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for condition in where or ():
        column, equals, value = (part.strip() for part in condition.partition("="))
        if not equals or conditions.setdefault(column, value) != value:
            raise RaykbError(f"--where takes COLUMN=VALUE, once for a column, not {condition!r}.")
    return conditions


def report(edited: "EditResult", verb: str, bank: str, dry_run: bool, json: bool) -> None:
    if json:
        return printing.as_json(edited.to_dict())
    if edited.skipped:
        rows = ((each.row, each.id, each.reason) for each in edited.skipped)
        printing.table(["Skipped", "Sample", "Because"], rows)
        print()
    count = f"{edited.changed:,} sample{'s' * (edited.changed != 1)}"
    if dry_run:
        print(f"Dry run, nothing written: {count} would be {verb}.")
    elif edited.version == edited.previous:
        print(f"Nothing to change in version {edited.version}.")
    else:
        print(f"Version {edited.version}: {count} {verb}.")
        printing.note(f"To undo: raykb restore {shlex.quote(bank)} {edited.previous}")
    printing.similar_labels(edited.similar_labels)


def relabel(
    bank: options.BankPath,
    to: Annotated[str, Option(help="The new label.")],
    samples: Samples = None,
    label: Label = None,
    where: Where = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Give samples another label. With --label alone, rename or merge that class."""
    edited = raykb.Bank(bank).relabel(
        samples or [], to=to, label=label, where=_conditions(where), dry_run=dry_run
    )
    report(edited, "relabelled", bank, dry_run, json)


def remove(
    bank: options.BankPath,
    samples: Samples = None,
    label: Label = None,
    where: Where = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Take samples out of all answers. They stay on disk until a purge."""
    conditions = _conditions(where)
    edited = raykb.Bank(bank).remove(samples or [], label=label, where=conditions, dry_run=dry_run)
    report(edited, "removed", bank, dry_run, json)


def audit(
    bank: options.BankPath,
    out: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write the findings, to fill in for review.")
    ] = None,
    all: Annotated[bool, Option("--all", help="List every sample, not only the flagged.")] = False,
    shards: options.Shards = None,
    exact: options.Exact = False,
    at: options.At = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Find the labels that are probably wrong, the worst first."""
    with printing.progress() as progress:
        opened = raykb.Bank(bank, engine=engine, ray_address=address, progress=progress)
        audited = opened.audit(out, all=all, shards=shards, exact=exact, at=at)
    if json:
        counts = {name: getattr(audited, name) for name in ("version", "samples", "flagged")}
        return printing.as_json(counts | {"file": out} if out else audited.to_dict())
    if audited.findings:
        rows = ((e.uri, e.label, e.suggested, f"{e.score:.2f}") for e in audited.findings)
        rest = out or "--json"
        printing.table(["Sample", "Label", "Suggested", "Score"], rows, 1, most=15, rest=rest)
        print()
    print(f"{audited.flagged:,} of {audited.samples:,} samples are flagged.")
    if out:
        command = shlex.join(["raykb", "review", bank, out])
        printing.note(f"Write accept, keep or remove in the decision column, then run: {command}")


def review(
    bank: options.BankPath,
    file: Annotated[str, Argument(metavar="FILE.csv", help="An audit, with decisions filled in.")],
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Apply the decisions in an audit's file, as one version."""
    report(raykb.Bank(bank).review(file, dry_run=dry_run), "decided on", bank, dry_run, json)
