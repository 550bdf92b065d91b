"""Where answers go: to the caller, with a file and a report, or to a folder or a data set."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from raykb.analysis import output_kinds, overwriting
from raykb.analysis.report import reporting
from raykb.execution import datasets
from raykb.execution.engines import Engines
from raykb.io import answer_files
from raykb.io.storage import PathLike
from raykb.pipelines import outcomes
from raykb.pipelines.answer_folder import ClassifyResult, classify_to_folder
from raykb.pipelines.classify import classifying
from raykb.pipelines.question import Question
from raykb.progress import Progress
from raykb.vote.answer import Answer, Failure

if TYPE_CHECKING:
    from raykb.execution.datasets import Dataset


def each_answer(
    question: Question,
    engines: Engines,
    progress: Progress,
    *,
    out: PathLike | None,
    report: PathLike | None,
) -> Iterator[Answer | Failure]:
    """Checks the files' paths at once. The files appear once the last answer has been taken."""
    bank, inputs = question.bank, question.queries.paths
    if out is not None:
        out = overwriting.check(out, output_kinds.ANSWERS, inputs=inputs, bank=bank)
    if report is not None:
        report = overwriting.check(report, output_kinds.REPORT, inputs=inputs, bank=bank)
    return _answers(question, engines, progress, out=out, report=report)


def answers_to_folder(
    question: Question, engines: Engines, progress: Progress, folder: PathLike
) -> ClassifyResult:
    address = overwriting.check_folder(folder, inputs=question.queries.paths)
    return classify_to_folder(question, engines, progress, address)


def answers_to_dataset(question: Question, engines: Engines, progress: Progress) -> "Dataset":
    """Runs the job to its end, since the shards last only as long as it does."""
    datasets.check_callers_ray(engines)
    with classifying(*question, engines, progress) as job:
        tables = [batch.table for batch in job.batches]
    return datasets.from_tables(tables, answer_files.SCHEMA)


def _answers(
    question: Question, engines: Engines, progress: Progress, *, out: str | None, report: str | None
) -> Iterator[Answer | Failure]:
    bank, queries, options = question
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
