"""`reindex`: encode every original with another encoder, catch up with the bank, and switch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from raykb import limits
from raykb.bank import commits, switch
from raykb.bank.commits import Command
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, OutdatedError, Writer
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder
from raykb.errors import MissingOriginalsError, RaykbError, StorageError
from raykb.execution.engines import Engines
from raykb.io import storage
from raykb.io.images import Fit
from raykb.pipelines import compatibility, originals
from raykb.pipelines.chunks import in_chunks
from raykb.progress import Progress
from raykb.records import Location, Record
from raykb.results import Result

# Catching up must be quicker than the bank changes, and starting Ray's encoders is not.
_CATCH_UP_HERE = 500
_ONLY_A_VECTOR = "only a vector"


@dataclass
class ReindexResult(Result):
    version: int = 0
    encoder: str = ""
    encoded: int = 0
    dropped: list[dict[str, str]] = field(default_factory=list)


def reindex(
    bank: Snapshot,
    encoder: str,
    precision: str | None,
    fit: Fit | None,
    drop_missing: bool,
    commit_every: float,
    engines: Engines,
    progress: Progress,
) -> ReindexResult:
    limits.check_positive(commit_every=commit_every)
    compatibility.check_fit(fit)
    compatibility.check_precision(precision)
    progress("Loading the encoder")
    fingerprint = compatibility.for_reindexing(bank.fingerprint, encoder, precision, fit)
    result = ReindexResult(encoder=encoder)
    while bank.fingerprint != fingerprint:
        mark = commits.purge_mark(bank.address)
        try:
            run = _Run(bank, fingerprint, commit_every, engines, progress, result)
            while bank.fingerprint != fingerprint:
                bank = run.step(bank, drop_missing)
        except (OutdatedError, StorageError):
            if commits.purge_mark(bank.address) == mark:
                raise
            bank = bank.latest()
    result.version = bank.version
    switch.drop_staged(bank.address, fingerprint)
    return result


class _Run:
    def __init__(
        self,
        bank: Snapshot,
        fingerprint: Fingerprint,
        commit_every: float,
        engines: Engines,
        progress: Progress,
        result: ReindexResult,
    ) -> None:
        self._command = Command(f"reindex to {fingerprint.name}")
        self._switch = switch.Switch(bank.address, fingerprint, self._command)
        self._decoder = Decoder(fingerprint)
        self._commit_every, self._engines = commit_every, engines
        self._progress, self._result = progress, result
        self._failed: dict[str, dict[str, str]] = defaultdict(dict)  # Why, by id and uri.

    def step(self, bank: Snapshot, drop_missing: bool) -> Snapshot:
        """Does the next thing that this version needs, and returns the latest."""
        bank.require_samples()
        lost: list[dict[str, str]] = []
        files: dict[str, str] = {}
        pieces, count = originals.pieces(bank, self._wanted(bank, lost, files))
        if count:
            engines = self._engines
            if (self._result.encoded or self._failed) and count <= _CATCH_UP_HERE:
                engines = Engines("local", local=engines.local)
            paths = [bank.address, *filter(storage.find, list(files.values())[:100])]
            self._progress("Encoding", 0, count)
            with engines.start(paths, count) as engine:
                records = self._usable(engine.encode(pieces, self._decoder), count)
                in_chunks(records, self._commit_every, self._switch.stage)
        elif lost:
            self._drop(bank, lost, drop_missing)
        else:
            self._progress("Switching")
            self._switch.commit(bank)
        return bank.latest()

    def _wanted(
        self, bank: Snapshot, lost: list[dict[str, str]], files: dict[str, str]
    ) -> Iterator[tuple[str, int, Location]]:
        """The next place to try for each waiting sample. Fills in the rest, and a file a source."""
        for row, sample in self._switch.waiting(bank):
            failed = self._failed.get(sample.id, {})
            places = [originals.IN_BANK] if sample.has_original else []
            places += [each for each in sample.locations if not (each.is_vector or each.is_upload)]
            if place := next((each for each in places if each.uri not in failed), None):
                if place != originals.IN_BANK:
                    files.setdefault(place.source, originals.file_of(place))
                yield sample.id, row, place
            else:
                uri = sample.locations[0].uri
                reason = failed.get(uri) or next(iter(failed.values()), _ONLY_A_VECTOR)
                lost.append({"id": sample.id, "uri": uri, "reason": reason})

    def _usable(self, records: Iterable[Record], total: int) -> Iterator[Record]:
        for done, record in enumerate(records, 1):
            self._progress("Encoding", done, total)
            if record.error:
                self._failed[record.id][record.location.uri] = record.error
            else:
                self._result.encoded += 1
                yield record

    def _drop(self, bank: Snapshot, lost: list[dict[str, str]], allowed: bool) -> None:
        absent = originals.MISSING, originals.CHANGED, _ONLY_A_VECTOR
        rejected = [each for each in lost if each["reason"] not in absent]
        is_all = len(lost) == bank.count()
        if rejected and (is_all or not allowed):
            dropping = "" if is_all else ", or go on without them: --drop-missing"
            raise MissingOriginalsError(
                f"{len(lost):,} samples can't be encoded, so the bank keeps its encoder. "
                f"One is {rejected[0]['uri']}: {rejected[0]['reason']}.\n"
                f"Choose another encoder{dropping}.",
                lost,
            )
        if is_all:
            raise MissingOriginalsError(
                "No sample's original can be found, so the bank keeps its encoder. "
                "Put the images back where they were, or add them from where they are now.",
                lost,
            )
        if not allowed:
            raise MissingOriginalsError(
                f"{len(lost):,} originals are missing or changed, so the bank keeps its encoder. "
                "Put them back, or go on without them: --drop-missing. The work so far is kept.",
                lost,
            )
        gone = Change(dict.fromkeys(each["id"] for each in lost))
        try:
            Writer(bank.address, bank.fingerprint, self._command).change(
                gone.samples, lambda _: (gone, None)
            )
        except OutdatedError:
            raise RaykbError(
                "Another reindex switched the bank meanwhile. Repeat this one."
            ) from None
        self._result.dropped += lost
