"""`raykb eval`: its options and its output."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from raykb.cli import options, printing
from raykb.cli.printing import percent, printable

if TYPE_CHECKING:
    from raykb.analysis.evaluation import EvalResult


def eval(
    bank: options.BankPath,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="Labelled test images.  [default: leave-one-out]"),
    ] = None,
    k: options.K = None,
    vote: options.Vote = None,
    class_names: options.ClassNames = None,
    prompts: options.Prompts = None,
    group_by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Leave a sample out with all that share this meta value."),
    ] = None,
    shards: options.Shards = None,
    exact: options.Exact = False,
    at: options.At = None,
    report: options.Report = None,
    label: options.Label = None,
    label_depth: options.LabelDepth = None,
    label_separator: options.LabelSeparator = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Measure accuracy on labelled images, or on the bank's own."""
    with printing.job(bank, engine, address, timings) as opened:
        scores = opened.eval(
            sources,
            k=k,
            vote=vote,
            class_names=class_names,
            prompts=prompts,
            group_by=group_by,
            label_separator=label_separator,
            shards=shards,
            exact=exact,
            at=at,
            report=report,
            label=label,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=images,
        )
    print_scores(scores, json=json, classifier="bank")
    if json:
        return
    print(
        f"{scores.near_duplicates:,} queries have a near-duplicate in the bank"
        + (", which was left out with them." if not sources and scores.near_duplicates else ".")
    )
    if scores.repeats:
        print(f"Each burst of near-copies was one query, so {scores.repeats:,} were left out.")
    if scores.calibration_error is None:
        printing.note(printing.UNCALIBRATED)
    else:
        print(
            f"{scores.unknown_rate:.1%} were marked unknown. "
            f"The calibration error is {scores.calibration_error:.3f}."
        )


def print_scores(scores: "EvalResult", *, json: bool, classifier: str) -> None:
    """Prints an evaluation. `classifier` is what was scored: "bank" or "model"."""
    if missing := scores.labels_not_in_bank:
        names = printable(", ".join(missing[:10]))
        printing.note(
            f"{len(missing)} labels are not in the {classifier}, so always missed: {names}"
        )
    if unjudged := scores.labels_of_one_picture:
        names = printable(", ".join(unjudged[:10]))
        printing.note(
            f"{len(unjudged):,} classes have too few distinct images to judge, "
            f"and are not in the scores: {names}"
        )
    if json:
        return printing.as_json(scores.to_dict())
    worst_first = sorted(scores.per_class.items(), key=lambda item: item[1]["recall"])
    rows = (
        (name, f"{each['count']:,}", percent(each["precision"]), percent(each["recall"]))
        for name, each in worst_first
    )
    printing.table(["Label", "Queries", "Precision", "Recall"], rows, numbers=3)
    if scores.confused:
        print()
        pairs = (list(each.values()) for each in scores.confused[:5])
        printing.table(["Most confused", "Taken for", "Times"], pairs, numbers=1)
    printing.rejections(scores.rejected)
    print(
        f"\nAccuracy {scores.accuracy:.2%} on {scores.count:,} queries "
        f"(balanced {scores.balanced_accuracy:.2%}, top 5 {scores.top5:.2%}).\n"
        f"Always naming the largest class would score {scores.largest_class_accuracy:.2%}."
    )
