"""`audit`: put each of the bank's samples to the vote of the others, on the workers."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raykb import batches, limits
from raykb.analysis import output_kinds, overwriting, reviewing, sheet
from raykb.analysis.audit import Auditor, AuditResult, Finding, NearDuplicate, gather
from raykb.bank.snapshot import Snapshot
from raykb.execution.engines import Engines
from raykb.execution.executor import Ref
from raykb.execution.steps import Step
from raykb.io import storage
from raykb.io.storage import PathLike
from raykb.pipelines.classify import VOTES_AT_ONCE, start_shards
from raykb.pipelines.queries import OwnSamples
from raykb.pipelines.query_job import query_job
from raykb.progress import Progress
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter

_TEXTS = [(name, pa.string()) for name in ("id", "uri", "label")]
_FINDINGS = pa.schema(
    [
        *_TEXTS,
        ("suggested", pa.string()),
        ("score", pa.float64()),
        ("flagged", pa.bool_()),
        ("near_duplicates", pa.list_(pa.struct(_TEXTS))),
    ]
)


@dataclass(frozen=True)
class Audit(Step):
    """Samples to findings."""

    auditor: Ref[Auditor]

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        auditor = self.auditor.get()
        for samples in batches.batched(batches.to_records(batch), VOTES_AT_ONCE):
            yield pa.Table.from_pylist(list(map(dataclasses.asdict, auditor(samples))), _FINDINGS)


def audit(
    bank: Snapshot,
    engines: Engines,
    progress: Progress,
    *,
    out: PathLike | None,
    everything: bool,
    shards: int | None,
    exact: bool,
) -> AuditResult:
    """`out` is a CSV file for the findings."""
    limits.check_positive(shards=shards)
    if out is not None:
        out = overwriting.check(out, output_kinds.AUDIT, bank=bank)
        reviewing.check_applied(bank.address, out)
    with storage.replacing(out) if out else contextlib.nullcontext() as file:
        result = _findings(
            bank, engines, progress, everything=everything, shards=shards, exact=exact
        )
        if file:
            sheet.write(file, result.findings)
    return result


def _findings(
    bank: Snapshot,
    engines: Engines,
    progress: Progress,
    *,
    everything: bool,
    shards: int | None,
    exact: bool,
) -> AuditResult:
    samples = OwnSamples.of(bank, group_by=None, thumbnails=False)
    with query_job(samples, engines, progress, bank.address) as job:
        sharded = start_shards(job, bank, shards=shards, exact=exact)
        step = Audit(job.executor.submit(functools.partial(_prepare_the_vote, sharded)))
        audited = job.run(lambda _: [step], bank.fingerprint, "Auditing")
        rows = (row for batch in audited for row in batch.table.get().to_pylist())
        return gather(map(_finding, rows), bank, everything)


def _prepare_the_vote(sharded: ShardedBank) -> Auditor:
    return Auditor(Voter.of(sharded, VoteOptions.of()))


def _finding(row: dict[str, Any]) -> Finding:
    twins = tuple(NearDuplicate(**twin) for twin in row.pop("near_duplicates"))
    return Finding(**row, near_duplicates=twins)
