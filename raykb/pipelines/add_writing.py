"""A worker's part of storing a chunk: it gathers the rows' content, and writes the fragment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, ids
from raykb.bank import fragments, schema
from raykb.bank.fragments import ContentColumns, NewFragments
from raykb.bank.schema import Sample
from raykb.errors import LostWorkError
from raykb.execution.executor import Ref
from raykb.ingest import hashes
from raykb.ingest.archives import WholeArchive
from raykb.ingest.known import KnownLocations
from raykb.ingest.rules import Arrival
from raykb.pipelines.add_plan import AddPlan
from raykb.records import LOCATION


@dataclass(frozen=True)
class News:
    """The rows of one batch for which the bank must change."""

    table: Ref[pa.Table]  # The whole batch.
    # For each of those rows:
    numbers: np.ndarray
    id_starts: np.ndarray
    is_new: np.ndarray  # True if it is the first row of an id that the bank does not have.
    whole_archives: list[WholeArchive]  # Those of which this batch brought the last rows.


@dataclass(frozen=True)
class WrittenChunk:
    new: NewFragments | None
    arrivals: list[Arrival]  # The other rows.
    archives_left: list[WholeArchive]  # Those whose size is not noted in the new fragments.

    def ids_for_the_rules(self) -> set[str]:
        return {each.id for each in self.arrivals} | {each.sample_id for each in self.archives_left}


def write_new_samples(plan: AddPlan, chunk: Sequence[News]) -> WrittenChunk:
    # A new id that comes again in this chunk needs the rules for all of its rows.
    repeated = np.sort(np.concatenate([news.id_starts[~news.is_new] for news in chunk]))
    plain = [(news, news.is_new & ~hashes.among(news.id_starts, repeated)) for news in chunk]
    new = pa.concat_tables(_rows(news, is_plain) for news, is_plain in plain)
    others = pa.concat_tables(_rows(news, ~is_plain) for news, is_plain in plain)
    arrivals = _arrivals(others, plan.known.get()) if len(others) else []
    archives = [archive for news in chunk for archive in news.whole_archives]
    if not len(new):
        return WrittenChunk(None, arrivals, archives)

    stamps = pa.array([each.location.stamp for each in archives], pa.string())
    sizes = pa.array([each.location.archive_size for each in archives], pa.int64())
    numbers = pc.index_in(new["stamp"], stamps)  # Of each row's archive, if that is whole now.
    new = batches.with_column(new, "archive_size", sizes.take(numbers).fill_null(0))
    noted = set(numbers.unique().to_pylist())
    archives_left = [each for number, each in enumerate(archives) if number not in noted]

    locations = new.select(LOCATION.names).to_struct_array().combine_chunks()
    facts = schema.new_facts(new["id"], locations, has_original=new["data"].is_valid())
    return WrittenChunk(_write(plan, facts, new), arrivals, archives_left)


def write_samples(
    plan: AddPlan, samples: Sequence[Sample], tables: Sequence[Ref[pa.Table]]
) -> NewFragments:
    """Writes samples that the rules decided on, with the content that those batches have."""
    rows = pa.concat_tables(table.get() for table in tables)
    rows = rows.filter(rows["vector"].is_valid())
    facts = schema.facts_table(samples)
    return _write(plan, facts, rows.take(pc.index_in(facts["id"], rows["id"].combine_chunks())))


def _write(plan: AddPlan, facts: pa.Table, rows: pa.Table) -> NewFragments:
    contents = ContentColumns(batches.vectors_of(rows), rows["thumbnail"], rows["data"])
    return fragments.write_for_latest(plan.bank, plan.fingerprint, facts, contents)


def _rows(news: News, chosen: np.ndarray) -> pa.Table:
    table, numbers = news.table.get(), news.numbers[chosen]
    rows = table if len(numbers) == len(table) else table.take(numbers)
    if not np.array_equal(ids.starts(ids.pack_column(rows["id"])), news.id_starts[chosen]):
        # Ray made the batch again after losing a node, and a file had changed meanwhile.
        raise LostWorkError("A file changed while it was being added.")
    return rows


def _arrivals(rows: pa.Table, known: KnownLocations) -> list[Arrival]:
    packed = ids.pack_column(rows["id"])
    return list(
        map(
            Arrival,
            rows["id"].to_pylist(),
            batches.locations_of(rows),
            batches.has(rows, "vector").tolist(),
            batches.has(rows, "data").tolist(),
            hashes.among(packed, known.stored_ids).tolist(),
            hashes.among(packed, known.surveyed_ids).tolist(),
        )
    )
