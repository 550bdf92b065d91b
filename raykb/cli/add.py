"""`raykb add`: its options and its output."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from raykb.cli import options, printing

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
        str | None, Option(help="The model of a new bank.  [default: siglip2-b16+dinov2-s]")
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
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Store labelled images, creating the bank if it is new. Safe to repeat."""
    with printing.job(bank, engine, address, timings) as opened:
        result = opened.add(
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
        return printing.as_json(result.to_dict())
    printing.label_counts(result.labels, "Found")
    printing.rejections(result.rejected)
    if result.conflicts:
        print()
        rows = (
            (location["uri"], location["label"], each["label"])
            for each in result.conflicts
            for location in each["locations"]
        )
        printing.table(["Same image, different labels", "Given", "Kept"], rows)
    _print_remarks(result)
    counts = {name: getattr(result, name) for name in _COUNTS}
    counts |= {"conflicts": len(result.conflicts), "rejected": len(result.rejected)}
    summary = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    print(f"\n{'Dry run, nothing written' if dry_run else f'Version {result.version}'}: {summary}.")


def _print_remarks(result: "AddResult") -> None:
    if result.not_carried_over:
        print("\nThese files have new bytes, and did not get the decision made on the old ones:")
        rows = ((e["uri"], e["decision"], e["label"], e["reason"]) for e in result.not_carried_over)
        printing.table(["File", "Was", "With the label", "Because"], rows)
    if result.moved_sources:
        print()
        printing.table(["Moved from", "To"], ((e["from"], e["to"]) for e in result.moved_sources))
    for absent in result.absent_sources[:5]:
        print(
            f"\n{printing.printable(absent['source'])} is absent or empty, and "
            f"{absent['shared']:,} of its {absent['samples']:,} samples are here too. It may only "
            "be unmounted, so none of the others was pruned or replaced. If it moved here, repeat "
            f"with: --moved-from {printing.pastable(shlex.quote(absent['source']))}"
        )
    if len(result.absent_sources) > 5:
        print(f"… and {len(result.absent_sources) - 5:,} more; --json lists them all")
    if result.passed_over:
        print(f"\n{printing.printable(result.passed_over_text())}")
    printing.similar_labels(result.similar_labels)
