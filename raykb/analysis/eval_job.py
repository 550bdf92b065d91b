"""`eval`: classify labelled queries, score the answers, and draw the report."""

import contextlib

from raykb.analysis import plots
from raykb.analysis.evaluation import EvalResult, Scoring
from raykb.analysis.report import reporting
from raykb.bank.snapshot import Snapshot
from raykb.execution.engines import Engines
from raykb.pipelines.classify import ClassifyOptions, classifying
from raykb.pipelines.outcomes import outcomes_in
from raykb.pipelines.queries import Queries
from raykb.progress import Progress


def evaluate(
    bank: Snapshot,
    queries: Queries,
    options: ClassifyOptions,
    engines: Engines,
    progress: Progress,
    *,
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
        sizes, named = classifier.voter.moments.counts, classifier.voter.classes
        choices = named.labels if named else sizes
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
