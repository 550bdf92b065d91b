"""Answers for a caller to go through, and the file and the report that they may also go to."""

import contextlib
from collections.abc import Iterator

from raykb.analysis.report import reporting
from raykb.bank.snapshot import Snapshot
from raykb.execution.engines import Engines
from raykb.io import answer_files
from raykb.pipelines import outcomes
from raykb.pipelines.classify import ClassifyOptions, classifying
from raykb.pipelines.queries import Queries
from raykb.progress import Progress
from raykb.vote.answer import Answer, Failure


def each_answer(
    bank: Snapshot,
    queries: Queries,
    options: ClassifyOptions,
    engines: Engines,
    progress: Progress,
    *,
    out: str | None,
    report: str | None,
) -> Iterator[Answer | Failure]:
    """The files appear once the last answer has been taken."""
    with contextlib.ExitStack() as stack:
        write = stack.enter_context(answer_files.writing(out)) if out else None
        page = stack.enter_context(reporting(report, bank)) if report else None
        has_page = page is not None
        job = classifying(
            bank, queries, options, engines, progress, details=has_page, thumbnails=has_page
        )
        for batch in stack.enter_context(job).batches:
            table = batch.table.get()
            if page:
                for outcome in outcomes.outcomes_in(table):
                    page.take(outcome)
            for answer in outcomes.answers_in(table):
                if write:
                    write(answer.to_dict())
                yield answer
