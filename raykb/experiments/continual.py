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
from raykb.api import PathLike
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.experiments.encodings import Encodings, accuracy, queries_of, sharded_bank_of
from raykb.io import storage
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress, silent
from raykb.results import Result
from raykb.vote.options import VoteOptions


@dataclass(frozen=True)
class Continual(Result):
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
) -> Continual:
    """Splits the classes into tasks at random, and scores the bank after each task is added."""
    limits.check_positive(steps=steps)
    voting = ClassifyOptions(VoteOptions.of(vote, k))
    sources.locate([train, test])
    engines = Engines(engine, ray_address)
    kept = None if keep is None else storage.local_folder(keep, "--keep")
    if report is not None:
        report = overwriting.check(report, output_kinds.CURVES, inputs=[train, test])
    with tempfile.TemporaryDirectory() as scratch:
        encodings = Encodings(kept or Path(scratch), encoder, engines, progress)
        stored, queries = encodings.of("train", train), encodings.of("test", test)
        result = measure(stored, queries, steps, voting, seed, progress)
    if report:
        text = f"{stored.fingerprint.name}, the {voting.vote_options.vote} vote, {steps} steps."
        reports.write_plots(report, "Continual learning", text, result.plot())
    return result


def measure(
    train: Snapshot,
    test: Snapshot,
    count: int,
    voting: ClassifyOptions,
    seed: int,
    progress: Progress,
) -> Continual:
    if train.fingerprint != test.fingerprint:
        raise RaykbError("The training and test vectors are of different encoders.")
    sharded, queries = sharded_bank_of(train), queries_of(test)
    labels = sorted(sharded.moments().counts.keys() & {query.location.label for query in queries})
    if count > len(labels):
        raise RaykbError(f"The two sources share {len(labels)} classes, too few for {count} steps.")
    random.Random(seed).shuffle(labels)

    def among(chosen: list[str]) -> float:
        # Answers depend only on what a bank holds, so this is the bank with just those classes.
        held = frozenset(chosen)
        own = [query for query in queries if query.location.label in held]
        return accuracy(train, sharded.narrowed(held), voting, own)

    steps: list[dict[str, Any]] = []
    tasks: list[float] = []
    for step in range(count):
        progress("Scoring steps", step, count)
        start, stop = (len(labels) * number // count for number in (step, step + 1))
        # A query that names its task meets only that task's samples, which later steps never touch.
        tasks.append(among(labels[start:stop]))
        steps.append(
            {
                "classes": stop,
                "added": labels[start:stop],
                "task_incremental": fmean(tasks),
                "class_incremental": among(labels[:stop]),
            }
        )
    return Continual(steps, fmean(tasks), fmean(step["class_incremental"] for step in steps))
