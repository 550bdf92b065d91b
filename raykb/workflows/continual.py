"""The paper's Table 4: accuracy as classes are added, task by task."""

import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from raykb import limits, sources
from raykb.analysis import output_kinds, overwriting, plots
from raykb.analysis import report as reports
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.io.storage import PathLike
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress, silent
from raykb.results import Result
from raykb.vote.options import VoteOptions
from raykb.workflows.scratch_banks import ScratchBanks, accuracy, queries_of, sharded_bank_of


@dataclass(frozen=True)
class ContinualResult(Result):
    steps: list[dict[str, Any]]
    task_incremental: float  # The mean over the tasks, after the last step.
    class_incremental: float  # The mean over the steps.

    def plot(self) -> plots.Plots:
        series = {
            kind.replace("_", "-"): {step["classes"]: step[kind] for step in self.steps}
            for kind in ("task_incremental", "class_incremental")
        }
        return plots.lines("Accuracy as classes are added", "classes", series, log=False)


def continual(
    train: PathLike,
    test: PathLike,
    *,
    steps: int,
    encoder: str | None = None,
    k: int | None = None,
    vote: str | None = None,
    seed: int = 0,
    keep: PathLike | None = None,
    report: PathLike | None = None,
    engine: str = "auto",
    ray_address: str | None = None,
    progress: Progress = silent,
) -> ContinualResult:
    """Splits the classes into tasks at random, and scores the bank after each task is added.

    Args:
        train: A labelled source, whose classes are added step by step.
        test: A source with other images of those classes.
        steps: How many tasks the classes are split into.
        encoder: The model that encodes the images; siglip2-b16+dinov2-s by default.
        k: How many neighbors vote.
        vote: "ridge" (the default), "majority" or "zero-shot".
        seed: Decides the order of the classes.
        keep: A local folder that keeps the encoded images for another run.
        report: An HTML file for the plot of the accuracies.
        engine: Where the images are encoded, as for `Bank`.
        ray_address: A Ray cluster to join.
        progress: Called with a stage's name, the items done and their total.
    """
    limits.check_positive(steps=steps)
    options = ClassifyOptions(VoteOptions.of(vote, k))
    sources.locate([train, test])
    kept = None if keep is None else storage.local_folder(keep, "--keep")
    if report is not None:
        report = overwriting.check(report, output_kinds.CURVES, inputs=[train, test])
    with tempfile.TemporaryDirectory() as scratch:
        banks = ScratchBanks(
            kept or Path(scratch),
            encoder,
            engine=engine,
            ray_address=ray_address,
            progress=progress,
        )
        stored, queries = banks.encode("train", train), banks.encode("test", test)
        result = measure(
            stored, queries, step_count=steps, options=options, seed=seed, progress=progress
        )
    if report:
        text = f"{stored.fingerprint.name}, the {options.vote_options.vote} vote, {steps} steps."
        reports.write_plots(report, "Continual learning", text, result.plot())
    return result


def measure(
    train: Snapshot,
    test: Snapshot,
    *,
    step_count: int,
    options: ClassifyOptions,
    seed: int,
    progress: Progress,
) -> ContinualResult:
    """Runs the protocol of `continual` on a training and a test set that are already encoded."""
    if train.fingerprint != test.fingerprint:
        raise RaykbError("The training and test vectors are of different encoders.")
    sharded, queries = sharded_bank_of(train), queries_of(test)
    labels = sorted(sharded.moments().counts.keys() & {query.location.label for query in queries})
    if step_count > len(labels):
        raise RaykbError(
            f"The two sources share {len(labels)} classes, too few for {step_count} steps."
        )
    random.Random(seed).shuffle(labels)

    def accuracy_among(chosen: list[str]) -> float:
        # Answers depend only on what a bank holds, so this is the bank with just those classes.
        classes = frozenset(chosen)
        their_queries = [query for query in queries if query.location.label in classes]
        return accuracy(train, sharded.narrowed(classes), options, their_queries)

    steps: list[dict[str, Any]] = []
    task_accuracies: list[float] = []
    for step in range(step_count):
        progress("Scoring steps", step, step_count)
        start, stop = (len(labels) * number // step_count for number in (step, step + 1))
        # A query that names its task meets only that task's samples, which later steps never touch.
        task_accuracies.append(accuracy_among(labels[start:stop]))
        steps.append(
            {
                "classes": stop,
                "added": labels[start:stop],
                "task_incremental": fmean(task_accuracies),
                "class_incremental": accuracy_among(labels[:stop]),
            }
        )
    return ContinualResult(
        steps=steps,
        task_incremental=fmean(task_accuracies),
        class_incremental=fmean(step["class_incremental"] for step in steps),
    )
