"""`index`: train a quantiser, code the fragments, and find the least effort that meets a recall."""

import dataclasses
import functools
import itertools
import uuid
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from raykb import vectors
from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.settings import IndexSetting
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, OutdatedError, Writer
from raykb.errors import RaykbError, StorageError
from raykb.execution.engines import Engines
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


def index(
    bank: Snapshot, recall: float, shards: int | None, engines: Engines, progress: Progress
) -> IndexResult:
    if not 0.5 <= recall < 1:
        raise RaykbError(f"--recall must be at least 0.5 and below 1, not {recall}.")
    while _covered(bank):
        mark = commits.purge_mark(bank.address)
        try:
            return _build(bank, recall, shards, engines, progress, mark)
        except (OutdatedError, StorageError) as error:
            if isinstance(error, StorageError) and commits.purge_mark(bank.address) == mark:
                raise
            bank = bank.latest()  # A purge took its files, or a reindex its vectors.
    return IndexResult(bank.version, bank.count(), 0, 1.0)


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
    engines: Engines,
    progress: Progress,
    mark: bytes,
) -> IndexResult:
    from raykb.search.quantiser import Quantiser, lists_for, samples_for

    progress("Training")
    stored, rows = Index(bank.address, uuid.uuid4().hex), bank.count()
    stored.create(Quantiser.train(_sample(bank, samples_for(rows)), lists_for(rows)))

    def cover(version: Snapshot) -> list[str]:
        if commits.purge_mark(bank.address) != mark:
            raise OutdatedError
        missing = stored.missing(version)
        for done, fragment in enumerate(missing, 1):
            stored.cover(version, fragment)
            progress("Coding", done, len(missing))
        return []

    cover(bank)
    progress("Measuring recall")
    with engines.start([bank.address], images=0, vectors=_PROBES) as engine:
        params, reached = _least_effort(engine.sharded(bank, shards), stored, rows, recall)
    setting = IndexSetting(
        stored.name, bank.fingerprint.digest, params.lists, params.candidates, rows, reached
    )
    writer = Writer(bank.address, bank.fingerprint, Command("index"))
    # Fragments that came meanwhile are coded first, and later ones by their writers.
    writer.change(cover, lambda _: (_with_index(writer, setting), None))
    done = writer.snapshot
    assert done
    return IndexResult(done.version, done.count(), _covered(done), reached, *params[1:])


def _sample(bank: Snapshot, count: int) -> np.ndarray:
    generator, share, name = np.random.default_rng(0), count / bank.count(), bank.vector.name
    parts = []
    for fragment in bank.fragments:
        chosen = np.flatnonzero(generator.random(fragment.metadata.num_rows) < share)
        if len(chosen):
            table = bank.io(functools.partial(fragment.take, chosen, columns=[name]))
            parts.append(vectors.from_arrow(table[name]))
    return np.concatenate(parts)


def _least_effort(
    sharded: ShardedBank, stored: Index, rows: int, target: float
) -> tuple[SearchParams, float]:
    """Samples of the bank are the queries. Each finds itself, which does not count."""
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
    efforts = sorted(
        itertools.starmap(SearchParams, itertools.product([stored.name], choices, _CANDIDATES)),
        key=cost,
    )
    # Recall grows with both numbers, so each trial rules out all that are below it or dearer.
    best, most = None, 0.0
    while efforts:
        tried = efforts[len(efforts) // 2]
        if (reached := recall(tried)) >= target:
            best, efforts = (tried, reached), efforts[: len(efforts) // 2]
        else:
            most = max(most, reached)
            efforts = [
                e for e in efforts if e.lists > tried.lists or e.candidates > tried.candidates
            ]
    if not best:
        raise RaykbError(
            f"An index of these vectors finds only {most:.0%} of the neighbors, so none was made. "
            "Keep to exact search, or ask for less with --recall."
        )
    return best
