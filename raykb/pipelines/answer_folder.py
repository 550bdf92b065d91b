"""Answers as a folder of Parquet files, which the workers write."""

import functools
import itertools
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Batch, Executor, Ref
from raykb.io import storage
from raykb.pipelines.chunks import COMMIT_SECONDS, Size, write_in_chunks
from raykb.pipelines.classify import classifying
from raykb.pipelines.question import Question
from raykb.progress import Progress
from raykb.results import Result

# Parquet readers pass over names that start with an underscore.
_FINISHED = "_SUCCESS"
_PART = re.compile(r"answers-[0-9a-f]{8}-[0-9]{6}\.parquet")


@dataclass(frozen=True)
class ClassifyResult(Result):
    version: int
    folder: str
    files: int
    answered: int
    unknown: int  # Of the answered, and
    without_confidence: int  # likewise.
    failed: int


def _earlier_files(folder: str) -> list[str]:
    """The files of an earlier job's answers. Refuses a folder that holds anything else."""
    entry = storage.find(folder)
    if entry and not entry.is_folder:
        raise RaykbError(f"{folder} is a file. Name a folder for the answers.")
    files = storage.children(folder) if entry else []
    for file in files:
        if file.is_folder or not (_PART.fullmatch(file.name) or file.name == _FINISHED):
            raise RaykbError(
                f"{folder} holds {file.name}, which is no earlier file of answers. "
                "Name a new or empty folder."
            )
    return [file.address for file in files]


def classify_to_folder(
    question: Question, engines: Engines, progress: Progress, folder: str
) -> ClassifyResult:
    earlier = _earlier_files(folder)
    bank, queries, options = question
    with classifying(bank, queries, options, engines, progress) as job:
        return _write(job.batches, folder, earlier, bank.version, job.executor)


def _write(
    answered: Iterable[Batch], folder: str, earlier: list[str], version: int, executor: Executor
) -> ClassifyResult:
    """Earlier answers stay until the new ones are whole. `_SUCCESS` is absent in between."""
    marker = f"{folder}/{_FINISHED}"
    job, numbers = uuid.uuid4().hex[:8], itertools.count()
    files: list[str] = []

    def start_writing(chunk: list[Ref[pa.Table]]) -> Ref[Counter[str]]:
        storage.delete_files([marker] if marker in earlier and not files else [])
        files.append(f"{folder}/answers-{job}-{next(numbers):06}.parquet")
        return executor.submit(functools.partial(_write_answers, files[-1], chunk), near=chunk)

    parts = ((batch.table, Size(batch.rows)) for batch in answered)
    counts = Counter[str]()
    try:
        for _, written in write_in_chunks(
            parts, start_writing, seconds=COMMIT_SECONDS, at_once=executor.workers
        ):
            counts.update(written)
    except BaseException:
        storage.delete_files(files)
        if marker in earlier:
            _touch(marker)
        raise
    storage.delete_files(set(earlier) - {marker})
    _touch(marker)
    return ClassifyResult(
        version,
        folder,
        files=len(files),
        answered=counts["answered"],
        unknown=counts["unknown"],
        without_confidence=counts["without_confidence"],
        failed=counts["failed"],
    )


def _write_answers(file: str, chunk: Sequence[Ref[pa.Table]]) -> Counter[str]:
    table = pa.concat_tables(each.get() for each in chunk)
    with storage.replacing(file) as path:
        pq.write_table(table, path, row_group_size=4096)
    answered = table["error"].null_count
    failed = len(table) - answered
    return Counter(
        answered=answered,
        unknown=pc.sum(table["unknown"], min_count=0).as_py(),
        without_confidence=table["confidence"].null_count - failed,
        failed=failed,
    )


def _touch(file: str) -> None:
    with storage.replacing(file) as path:
        path.touch()
