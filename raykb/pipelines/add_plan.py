"""What a user asked of `add`, and what its workers are told."""

from collections.abc import Sequence
from dataclasses import dataclass

from raykb import limits
from raykb.encoders import Fingerprint
from raykb.errors import RaykbError
from raykb.execution.executor import Ref
from raykb.ingest.known import KnownLocations
from raykb.io.images import Fit
from raykb.pipelines import compatibility
from raykb.pipelines.chunks import COMMIT_SECONDS
from raykb.sources import SourceOptions
from raykb.sources.dataset import DatasetTable


@dataclass(frozen=True)
class AddOptions:
    encoder: str | None = None
    precision: str | None = None
    fit: Fit | None = None
    keep_originals: bool = False
    prune: bool = False
    yes: bool = False
    dry_run: bool = False
    commit_every: float = COMMIT_SECONDS
    moved_from: str | None = None  # The address that the sources had before.

    def __post_init__(self) -> None:
        limits.refuse_empty(encoder=self.encoder, precision=self.precision, fit=self.fit)
        limits.check_positive(commit_every=self.commit_every)
        compatibility.check_fit(self.fit)
        compatibility.check_precision(self.precision)

    def check_for_dataset(self) -> None:
        if self.prune:
            raise RaykbError(
                "prune can't tell what a data set has lost from what another data set added. "
                "Drop it, and take samples out with remove."
            )
        if self.moved_from:
            raise RaykbError("A data set has no path, so it can't have moved. Drop moved_from.")


@dataclass(frozen=True)
class AddPlan:
    bank: str
    sources: Sequence[str]
    source_options: SourceOptions
    options: AddOptions
    fingerprint: Fingerprint
    known: Ref[KnownLocations]
    # If `known` leaves out samples that are far from the sources, the addresses that it covers.
    surveyed_under: Sequence[str] | None
    dataset: Ref[DatasetTable] | None = None  # If that is the source.
