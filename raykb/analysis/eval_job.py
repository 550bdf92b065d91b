"""`eval`: classify labelled queries, score the answers, and draw the report."""

import contextlib
from typing import Any

from raykb import limits
from raykb.analysis import output_kinds, overwriting, plots
from raykb.analysis.evaluation import EvalResult, Scoring
from raykb.analysis.report import reporting
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.io.storage import PathLike
from raykb.pipelines.classify import ClassifyOptions, classifying
from raykb.pipelines.outcomes import outcomes_in
from raykb.pipelines.queries import OwnSamples, Queries, as_list, queries_of
from raykb.progress import Progress
from raykb.sources import SourceOptions


def evaluate(
    bank: Snapshot,
    source: Any,
    source_options: SourceOptions,
    options: ClassifyOptions,
    engines: Engines,
    progress: Progress,
    *,
    report: PathLike | None,
) -> EvalResult:
    """Without a source, each of the bank's samples is scored on the others."""
    given = [] if source is None else as_list(source)
    if report is not None:
        report = overwriting.check(report, output_kinds.REPORT, inputs=given, bank=bank)
    if source is None:
        _refuse_source_options(source_options)
        queries: Queries = OwnSamples.of(bank, options.group_by, thumbnails=bool(report))
    elif not given:
        raise RaykbError("The list of sources is empty. To score the bank's own, pass none.")
    elif options.group_by:
        raise RaykbError("--group-by is for leaving out the bank's own samples. Drop the source.")
    else:
        queries = queries_of(given, source_options, bank.fingerprint, engines)
    return _score(bank, queries, options, engines, progress, report)


def _refuse_source_options(options: SourceOptions) -> None:
    limits.refuse_given(
        "is for a source of test images. Name one, or drop the option.",
        label=options.label,
        label_depth=options.label_depth,
        label_separator=options.label_separator,
        path_column=options.path_column,
        label_column=options.label_column,
        images=options.images,
    )


def _score(
    bank: Snapshot,
    queries: Queries,
    options: ClassifyOptions,
    engines: Engines,
    progress: Progress,
    report: str | None,
) -> EvalResult:
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(reporting(report, bank)) if report else None
        job = stack.enter_context(
            classifying(
                bank, queries, options, engines, progress, details=True, thumbnails=bool(page)
            )
        )
        classifier = job.classifier.get()
        sizes, choices = classifier.voter.moments.counts, classifier.voter.choices
        scoring = Scoring(sizes, choices, bank.version, bank.settings.renames)
        for batch in job.batches:
            for outcome in outcomes_in(batch.table.get()):
                scoring.take(outcome)
                if page:
                    page.take(outcome)
        scores = scoring.result()
        if page:
            progress("Plotting")
            page.show(scores, plots.of_evaluation(scoring, classifier, bank))
    return scores
