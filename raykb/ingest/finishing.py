"""The end of an `add`, as one call that a worker makes with all that the run has gathered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raykb.bank import similar_labels
from raykb.bank.commits import Command
from raykb.bank.schema import Sample
from raykb.bank.writer import Writer
from raykb.encoders import Fingerprint
from raykb.ingest.comparing import Sightings
from raykb.ingest.inheritance import FindContents, Inheritance
from raykb.ingest.known import KnownLocations
from raykb.ingest.moves import Moves
from raykb.ingest.reconciler import Reconciler
from raykb.ingest.result import AddResult
from raykb.ingest.rules import ChunkResult
from raykb.ingest.seen import Conversion, SeenLocations


@dataclass(frozen=True)
class FinishedRun:
    """A run whose sources have been read to the end, and whose new samples are stored."""

    bank: str
    fingerprint: Fingerprint
    command: Command
    sources: Sequence[str]
    surveyed_under: Sequence[str] | None  # The addresses that the survey was narrowed to, if any.
    prune: bool
    is_confirmed: bool  # The user allows a large prune.
    moved_from: str | None
    pretended: dict[str, Sample | None] | None  # For a dry run, what it would have stored.
    sightings: Sightings
    conversions: Sequence[Conversion]
    chunk_result: ChunkResult
    result: AddResult


def reconcile(
    get_known: Callable[[], KnownLocations], run: FinishedRun, unstored: FindContents
) -> AddResult:
    """Follows moves, replaces and prunes samples, settles labels, and completes the result."""
    known, result = get_known(), run.result
    writer = Writer(run.bank, run.fingerprint, run.command)
    writer.pretended = run.pretended
    seen = SeenLocations(known, run.sightings, run.conversions, run.surveyed_under)
    reconciler = Reconciler(
        seen,
        run.chunk_result,
        Moves(seen, run.chunk_result, run.sources, run.moved_from),
        Inheritance(writer, unstored),
        run.sources,
        run.prune,
    )
    reconciler.run(writer, result, confirmed=run.is_confirmed or run.pretended is not None)

    new_labels = similar_labels.not_among(result.labels, [known.classes])
    result.similar_labels = similar_labels.find(
        run.bank, new_labels, [known.classes], writer.snapshot, run.pretended or {}
    )
    result.version = writer.snapshot.version if writer.snapshot else 0
    result.rejected.sort(key=lambda rejection: rejection["uri"])
    return result
