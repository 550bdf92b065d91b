"""`index`: train a quantiser, code the fragments, and tune the search to a recall."""

import contextlib
import dataclasses
import functools
import itertools
import uuid
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from raykb import limits, vectors
from raykb.bank.commits import Command
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.purge_mark import PurgeMark, retry_after_purge
from raykb.bank.settings import IndexSetting
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.errors import OutdatedError, RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Executor
from raykb.progress import Progress
from raykb.results import Result
from raykb.search.params import TUNED_K, SearchParams
from raykb.shards.sharded_bank import ShardedBank

RECALL = 0.97
_PROBES = 400
_LISTS = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
_CANDIDATES = [300, 400, 500, 650, 800, 1000, 1300, 1600, 2200, 3200, 4800]
_ROWS_A_CANDIDATE = 50  # Scoring one exactly takes about as long as scanning this many codes.


@dataclass(frozen=True)
class IndexResult(Result):
    version: int
    samples: int
    indexed: int  # The others are searched exactly.
    recall: float
    lists: int = 0  # That a query looks into.
    candidates: int = 0


def build_or_drop(
    bank: Snapshot,
    engines: Engines,
    progress: Progress,
    *,
    recall: float | None,
    shards: int | None,
    drops: bool,
) -> IndexResult:
    limits.check_positive(shards=shards)
    if drops:
        reason = "is for building an index, not for --drop."
        limits.refuse_given(reason, recall=recall, shards=shards)
        return drop(bank)
    return index(bank, RECALL if recall is None else recall, shards, engines, progress)


def index(
    bank: Snapshot, recall: float, shards: int | None, engines: Engines, progress: Progress
) -> IndexResult:
    if not 0.5 <= recall < 1:
        raise RaykbError(f"--recall must be at least 0.5 and below 1, not {recall}.")

    def attempt(mark: PurgeMark) -> IndexResult:
        latest = bank.latest()
        if not _covered(latest):
            return IndexResult(latest.version, latest.count(), indexed=0, recall=1.0)
        with engines.start([bank.address]) as executor:
            return _build(latest, recall, shards, executor, progress, mark)

    while True:
        with contextlib.suppress(OutdatedError):  # A reindex replaced the vectors.
            return retry_after_purge(bank.address, attempt)


def drop(bank: Snapshot) -> IndexResult:
    writer = Writer(bank.address, None, Command("drop the index"))
    writer.change([], lambda _: (_with_index(writer, None), None))
    assert writer.snapshot
    return IndexResult(writer.snapshot.version, writer.snapshot.count(), 0, 1.0)


def _with_index(writer: Writer, setting: IndexSetting | None) -> Change:
    return Change(settings=dataclasses.replace(writer.settings, index=setting))


def _covered(bank: Snapshot) -> int:
    sizes = (fragment.metadata for fragment in bank.fragments)
    return sum(each.num_rows for each in sizes if each.physical_rows >= LEAST_ROWS)


def _build(
    bank: Snapshot,
    recall: float,
    shards: int | None,
    executor: Executor,
    progress: Progress,
    mark: PurgeMark,
) -> IndexResult:
    progress("Training")
    stored, rows = Index(bank.address, uuid.uuid4().hex), bank.count()
    executor.submit(functools.partial(_train_the_quantiser, bank, stored)).get()

    def code_missing(version: Snapshot) -> list[str]:
        mark.check()
        missing = [fragment.fragment_id for fragment in stored.missing(version)]
        coded = executor.map(functools.partial(_write_codes, version, stored), missing)
        for done, _ in enumerate(coded, 1):
            progress("Coding", done, len(missing))
        return []

    code_missing(bank)
    progress("Measuring recall")
    tune = functools.partial(_tune, executor.sharded(bank, shards), stored, rows, recall)
    params, reached = executor.submit(tune).get()
    setting = IndexSetting(
        stored.name, bank.fingerprint.digest, params.lists, params.candidates, rows, reached
    )
    writer = Writer(bank.address, bank.fingerprint, Command("index"))
    # Fragments that came meanwhile are coded first, and later ones by their writers.
    writer.change(code_missing, lambda _: (_with_index(writer, setting), None))
    done = writer.snapshot
    assert done
    return IndexResult(
        done.version, done.count(), _covered(done), reached, params.lists, params.candidates
    )


def _train_the_quantiser(bank: Snapshot, stored: Index) -> None:
    from raykb.search.quantiser import Quantiser, lists_for, samples_for

    rows = bank.count()
    stored.create(Quantiser.train(_sample(bank, samples_for(rows)), lists_for(rows)))


def _write_codes(bank: Snapshot, stored: Index, fragment_id: int) -> None:
    stored.cover(bank, bank.dataset.get_fragment(fragment_id))


def _sample(bank: Snapshot, count: int) -> np.ndarray:
    generator, share, name = np.random.default_rng(0), count / bank.count(), bank.vector.name
    parts = []
    for fragment in bank.fragments:
        chosen = np.flatnonzero(generator.random(fragment.metadata.num_rows) < share)
        if len(chosen):
            table = bank.io(functools.partial(fragment.take, chosen, columns=[name]))
            parts.append(vectors.from_arrow(table[name]))
    return np.concatenate(parts)


def _tune(
    sharded: ShardedBank, stored: Index, rows: int, target: float
) -> tuple[SearchParams, float]:
    """The cheapest search that reaches the target, and its recall.

    Samples of the bank are the queries. Each finds itself, which does not count.
    """
    queries = np.stack([probe.vector for probe in sharded.probes(_PROBES)])
    # By distance, so that one of several equal samples is as good as another.
    farthest = sharded.search(queries, TUNED_K + 1).distances[:, -1:]

    def recall(params: SearchParams) -> float:
        found = dataclasses.replace(sharded, params=params).search(queries, TUNED_K + 1)
        return round(fmean((found.distances[:, 1:] <= farthest).mean(axis=1)), 4)

    def cost(params: SearchParams) -> float:
        return params.lists * rows / total + _ROWS_A_CANDIDATE * params.candidates

    total = len(stored.quantiser.centers)
    choices = [lists for lists in _LISTS if lists < total] + [min(total, _LISTS[-1])]
    untried = sorted(
        itertools.starmap(SearchParams, itertools.product([stored.name], choices, _CANDIDATES)),
        key=cost,
    )
    # Recall grows with both numbers, so each trial rules out all that are below it or dearer.
    best, most = None, 0.0
    while untried:
        tried = untried[len(untried) // 2]
        if (reached := recall(tried)) >= target:
            best, untried = (tried, reached), untried[: len(untried) // 2]
        else:
            most = max(most, reached)
            untried = [
                e for e in untried if e.lists > tried.lists or e.candidates > tried.candidates
            ]
    if not best:
        raise RaykbError(
            f"An index of these vectors finds only {most:.0%} of the neighbors, so none was made. "
            "Keep to exact search, or ask for less with --recall."
        )
    return best
