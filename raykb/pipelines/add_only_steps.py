"""The steps that only `add` has. They consult what the bank knew when it began."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raykb import batches, ids
from raykb.bank.schema import Content
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder
from raykb.execution.executor import Ref
from raykb.execution.steps import Step
from raykb.ingest.known import KnownLocations
from raykb.pipelines.add_plan import AddPlan
from raykb.pipelines.steps import Decode, Read


@dataclass(frozen=True)
class RenameClasses(Step):
    """Gives the rows of archives their classes' present names. Files got them when listed."""

    known: Ref[KnownLocations]

    @functools.cached_property
    def _known(self) -> KnownLocations:
        return self.known.get()

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        yield self._known.renamed(batch)


@dataclass(frozen=True)
class DecodeUnknown(Step):
    """Gives each image its id, and decodes those that the bank does not have."""

    plan: AddPlan

    @functools.cached_property
    def _decode(self) -> Decode:
        is_storing = not self.plan.options.dry_run
        decoder = Decoder(
            self.plan.fingerprint,
            thumbnails=is_storing,
            keep_originals=is_storing and self.plan.options.keep_originals,
            known=self.plan.known.get().encoded_ids,
        )
        return Decode(decoder)

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        return self._decode(batch)


@dataclass(frozen=True)
class PretendToEncode(Step):
    """For a dry run: zeros stand for the vector that was not computed."""

    fingerprint: Fingerprint

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        records, zeros = batches.to_records(batch), np.zeros(self.fingerprint.dimension)
        for record in records:
            if record.pixels is not None:
                record.pixels, record.vector = None, zeros
        yield batches.to_table(records)


def read_again(
    plan: AddPlan, work_lists: Sequence[Ref[pa.Table]], wanted: Collection[str]
) -> Iterator[tuple[str, Content]]:
    """The thumbnails or vectors of samples that a dry run did not store."""
    left, decoder = set(wanted), Decoder(plan.fingerprint, thumbnails=True)
    read_step = Read(plan.source_options, plan.dataset)
    read = (batch for each in work_lists for batch in read_step(each.get()))
    for record in (record for batch in read for record in batches.to_records(batch)):
        id_ = record.id or ids.of(record.data or b"")
        if id_ in left:
            left.remove(id_)
            vector = np.empty(0) if record.vector is None else record.vector
            yield id_, Content(vector, decoder(record).thumbnail)
        if not left:
            return
