"""`reindex`: encode every original with another encoder, catch up with the bank, and switch."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, limits
from raykb.bank import switch
from raykb.bank.commits import Command
from raykb.bank.purge_mark import PurgeMark, retry_after_purge
from raykb.bank.snapshot import Snapshot, count_labels
from raykb.bank.writer import Change, Writer
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder
from raykb.errors import LostWorkError, MissingOriginalsError, OutdatedError, RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import WEIGHT, Batch, Executor, Ref, WorkList
from raykb.execution.steps import Step
from raykb.io import storage
from raykb.io.images import Fit
from raykb.pipelines import compatibility, originals
from raykb.pipelines.chunks import Size, write_in_chunks
from raykb.pipelines.class_names import name_classes
from raykb.pipelines.steps import Decode, Encode, weight_bytes
from raykb.progress import Progress
from raykb.records import ROW, Location
from raykb.results import Result

# Catching up must be quicker than the bank changes, and starting Ray's encoders is not.
_CATCH_UP_HERE = 500
_ONLY_A_VECTOR = "only a vector"
_NOT_KEPT = "only in a data set; add that again with keep_originals=True"


@dataclass
class ReindexResult(Result):
    version: int = 0
    encoder: str = ""
    encoded: int = 0
    dropped: list[dict[str, str]] = field(default_factory=list)


def reindex_steps(bank: Snapshot, fingerprint: Fingerprint) -> list[Step]:
    return [originals.ReadOriginals(bank), Decode(Decoder(fingerprint)), Encode(fingerprint)]


def reindex(
    bank: Snapshot,
    encoder: str,
    engines: Engines,
    progress: Progress,
    *,
    precision: str | None,
    fit: Fit | None,
    drop_missing: bool,
    commit_every: float,
) -> ReindexResult:
    limits.refuse_empty(encoder=encoder, precision=precision, fit=fit)
    limits.check_positive(commit_every=commit_every)
    compatibility.check_fit(fit)
    compatibility.check_precision(precision)
    progress("Loading the encoder")
    fingerprint = compatibility.for_reindexing(bank.fingerprint, encoder, precision, fit)
    result = ReindexResult(encoder=encoder)

    def attempt(mark: PurgeMark) -> Snapshot:
        latest = bank.latest()
        if latest.fingerprint != fingerprint:
            run = _Reindex(latest, fingerprint, mark, commit_every, engines, progress, result)
            with engines.start([bank.address]) as executor:
                while latest.fingerprint != fingerprint:
                    with contextlib.suppress(LostWorkError):  # The next step finds what is left.
                        run.step(latest, executor, drop_missing)
                    latest = latest.latest()
                labels = count_labels(latest.scan(["label"]))
                latest = name_classes(latest, labels, executor, progress)
        return latest

    result.version = retry_after_purge(bank.address, attempt).version
    switch.drop_staged(bank.address, fingerprint)
    return result


class _Reindex:
    def __init__(
        self,
        bank: Snapshot,
        fingerprint: Fingerprint,
        mark: PurgeMark,
        commit_every: float,
        engines: Engines,
        progress: Progress,
        result: ReindexResult,
    ) -> None:
        self._command = Command(f"reindex to {fingerprint.name}")
        self._switch = switch.Switch(bank.address, fingerprint, self._command, mark)
        self._fingerprint, self._commit_every, self._engines = fingerprint, commit_every, engines
        self._progress, self._result = progress, result
        self._failed: dict[str, dict[str, str]] = defaultdict(dict)  # Why, by id and uri.

    def step(self, bank: Snapshot, executor: Executor, drop_missing: bool) -> None:
        """Does the next thing that this version needs."""
        bank.require_samples()
        lost: list[dict[str, str]] = []
        files: dict[str, str] = {}
        work = originals.work_list(self._wanted(bank, lost, files))
        count = int(work[WEIGHT].to_numpy().sum(dtype=float))
        if count and count <= _CATCH_UP_HERE and (self._result.encoded or self._failed):
            self._encode(bank, work, count, self._engines.local)
        elif count:
            paths = filter(storage.find, files.values())
            with self._engines.resized(executor, paths, images=count) as resized:
                self._encode(bank, work, count, resized)
        elif lost:
            self._drop(bank, lost, drop_missing)
        else:
            self._progress("Switching")
            self._switch.commit(bank, functools.partial(executor.map, switch.write_column))

    def _wanted(
        self, bank: Snapshot, lost: list[dict[str, str]], files: dict[str, str]
    ) -> Iterator[tuple[str, int, Location]]:
        """The next place to try for each sample that has no new vector yet.

        Samples with no place left go into `lost`. `files` gets one file of each source.
        """
        for row, sample in self._switch.waiting(bank):
            failed = self._failed.get(sample.id, {})
            places = originals.places_of(sample)
            if place := next((each for each in places if each.uri not in failed), None):
                if place != originals.IN_BANK:
                    files.setdefault(place.source, originals.file_of(place))
                yield sample.id, row, place
            else:
                uri = sample.locations[0].uri
                no_place = _NOT_KEPT if sample.locations[0].kind == ROW else _ONLY_A_VECTOR
                reason = failed.get(uri) or next(iter(failed.values()), no_place)
                lost.append({"id": sample.id, "uri": uri, "reason": reason})

    def _encode(self, bank: Snapshot, work: pa.Table, count: int, executor: Executor) -> None:
        encoded = executor.run(
            [WorkList(executor.share(work), len(work), count)],
            reindex_steps(bank, self._fingerprint),
            weight_bytes(self._fingerprint, has_images=True),
        )

        def start_staging(chunk: list[Ref[pa.Table]]) -> Ref[tuple[int, pa.Table]]:
            stage = functools.partial(_stage_vectors, self._switch.staging, chunk)
            return executor.submit(stage, near=chunk)

        parts = self._counted(encoded, count)
        for _, (staged, failures) in write_in_chunks(
            parts, start_staging, seconds=self._commit_every, at_once=executor.workers
        ):
            self._result.encoded += staged
            for failure in failures.to_pylist():
                self._failed[failure["id"]][failure["uri"]] = failure["error"]

    def _counted(
        self, encoded: Iterable[Batch], total: int
    ) -> Iterator[tuple[Ref[pa.Table], Size]]:
        done = 0
        self._progress("Encoding", done, total)
        for batch in encoded:
            done += batch.rows
            self._progress("Encoding", done, total)
            yield batch.table, Size(batch.rows)

    def _drop(self, bank: Snapshot, lost: list[dict[str, str]], allowed: bool) -> None:
        absent = originals.MISSING, originals.CHANGED, _ONLY_A_VECTOR, _NOT_KEPT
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


def _stage_vectors(staging: switch.Staging, chunk: Sequence[Ref[pa.Table]]) -> tuple[int, pa.Table]:
    """How many vectors were staged, and the rows that have none."""
    rows = pa.concat_tables(each.get() for each in chunk)
    usable = rows.filter(pc.equal(rows["error"], ""))
    if len(usable):
        staging.add(usable["id"], batches.vectors_of(usable))
    return len(usable), rows.select(["id", "uri", "error"]).filter(pc.field("error") != "")
