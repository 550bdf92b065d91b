"""Commands that fill a bank or show what it holds."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

import raykb
from raykb.cli import options, printing
from raykb.errors import MissingOriginalsError

if TYPE_CHECKING:
    from raykb.ingest.result import AddResult

_COUNTS = "added unchanged relabelled replaced moved duplicates overridden pruned".split()


def add(
    bank: options.BankPath,
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Class folders, manifests, tar shards or Parquet."),
    ],
    encoder: Annotated[
        str | None, Option(help="The model of a new bank.  [default: clip-vit-b32]")
    ] = None,
    precision: options.Precision = None,
    fit: options.Fit = None,
    label: options.Label = None,
    label_depth: options.LabelDepth = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    images: options.Images = None,
    keep_originals: Annotated[
        bool, Option("--keep-originals", help="Copy the image files into the bank.")
    ] = False,
    prune: Annotated[bool, Option("--prune", help="Drop what these sources have lost.")] = False,
    yes: Annotated[bool, Option("--yes", help="Let --prune drop over 10% of a source.")] = False,
    moved_from: Annotated[
        str | None, Option(metavar="PATH", help="Where the source was, if add can't tell it moved.")
    ] = None,
    dry_run: options.DryRun = False,
    commit_every: options.CommitEvery = 60,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Store labelled images, creating the bank if it is new. Safe to repeat."""
    with printing.progress() as progress:
        tally = raykb.Bank(bank, engine=engine, ray_address=address, progress=progress).add(
            sources,
            encoder=encoder,
            precision=precision,
            fit=cast(Any, fit),
            label=label,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=images,
            keep_originals=keep_originals,
            prune=prune,
            yes=yes,
            moved_from=moved_from,
            dry_run=dry_run,
            commit_every=commit_every,
        )
    if json:
        return printing.as_json(tally.to_dict())
    _print_labels(tally.labels, "Found")
    printing.rejections(tally.rejected)
    if tally.conflicts:
        print()
        rows = (
            (location["uri"], location["label"], each["label"])
            for each in tally.conflicts
            for location in each["locations"]
        )
        printing.table(["Same image, different labels", "Given", "Kept"], rows)
    _print_remarks(tally)
    counts = {name: getattr(tally, name) for name in _COUNTS}
    counts |= {"conflicts": len(tally.conflicts), "rejected": len(tally.rejected)}
    summary = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    print(f"\n{'Dry run, nothing written' if dry_run else f'Version {tally.version}'}: {summary}.")


def _print_remarks(tally: "AddResult") -> None:
    if tally.not_carried_over:
        print("\nThese files have new bytes, and did not get the decision made on the old ones:")
        rows = ((e["uri"], e["decision"], e["label"], e["reason"]) for e in tally.not_carried_over)
        printing.table(["File", "Was", "With the label", "Because"], rows)
    if tally.moved_sources:
        print()
        printing.table(["Moved from", "To"], ((e["from"], e["to"]) for e in tally.moved_sources))
    for absent in tally.absent_sources[:5]:
        print(
            f"\n{printing.printable(absent['source'])} is absent or empty, and "
            f"{absent['shared']:,} of its {absent['samples']:,} samples are here too. It may only "
            "be unmounted, so none of the others was pruned or replaced. If it moved here, repeat "
            f"with: --moved-from {printing.pastable(shlex.quote(absent['source']))}"
        )
    if len(tally.absent_sources) > 5:
        print(f"… and {len(tally.absent_sources) - 5:,} more; --json lists them all")
    if tally.passed_over:
        print(f"\n{printing.printable(tally.passed_over_text())}")
    printing.similar_labels(tally.similar_labels)


def _print_labels(labels: dict[str, int], heading: str) -> None:
    rows = ((label, f"{count:,}") for label, count in sorted(labels.items()))
    printing.table(["Label", heading], rows, numbers=1)


def info(bank: options.BankPath, at: options.At = None, json: options.Json = False) -> None:
    """Show a bank's version, encoder and labels."""
    found = raykb.Bank(bank).info(at=at)
    if json:
        return printing.as_json(found)
    remarks = ", fast" * (found["fingerprint"]["precision"] == "fast")
    remarks += ", indexed" * bool(found["index"])
    print(
        f"Version {found['version']}: {found['samples']:,} samples in {len(found['labels']):,} "
        f"classes, encoder {found['encoder']}{remarks}.\n"
    )
    _print_labels(found["labels"], "Samples")


def export(
    bank: options.BankPath,
    file: Annotated[str, Argument(metavar="FILE.parquet")],
    at: options.At = None,
    json: options.Json = False,
) -> None:
    """Write the samples' ids, uris, labels, meta and vectors to Parquet."""
    written = raykb.Bank(bank).export(file, at=at)
    if json:
        return printing.as_json(written)
    print("Wrote {samples:,} samples of version {version} to {file}".format(**written))


def index(
    bank: options.BankPath,
    recall: Annotated[
        float | None, Option(help="The share of the true neighbors to find.  [default: 0.97]")
    ] = None,
    drop: Annotated[bool, Option("--drop", help="Go back to exact search.")] = False,
    shards: options.Shards = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Build the approximate index, which then follows every add and edit."""
    with printing.progress() as progress:
        opened = raykb.Bank(bank, engine=engine, ray_address=address, progress=progress)
        done = opened.index(recall=recall, shards=shards, drop=drop)
    if json:
        return printing.as_json(done.to_dict())
    if done.indexed:
        print(
            f"Version {done.version}: {done.indexed:,} of {done.samples:,} samples are indexed. "
            f"Search finds {done.recall:.1%} of the true neighbors."
        )
    else:
        why = "" if drop else ": the bank is too small to need one"
        print(f"Version {done.version} has no index{why}.")


def reindex(
    bank: options.BankPath,
    encoder: Annotated[str, Option(help="The model to switch to.")],
    precision: options.Precision = None,
    fit: options.Fit = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Drop samples whose original is missing or changed.")
    ] = False,
    commit_every: options.CommitEvery = 60,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Encode the originals with another encoder, then switch to it. Safe to repeat."""
    try:
        with printing.progress() as progress:
            done = raykb.Bank(bank, engine=engine, ray_address=address, progress=progress).reindex(
                encoder,
                precision=precision,
                fit=cast(Any, fit),
                drop_missing=drop_missing,
                commit_every=commit_every,
            )
    except MissingOriginalsError as error:
        if json:
            printing.as_json({"missing": error.missing})
        else:
            printing.table(["Original", "Is"], ((m["uri"], m["reason"]) for m in error.missing))
        raise
    if json:
        return printing.as_json(done.to_dict())
    print(
        f"Version {done.version} uses {done.encoder}: "
        f"{done.encoded:,} encoded, {len(done.dropped):,} dropped."
    )
