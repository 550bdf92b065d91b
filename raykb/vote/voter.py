"""The one way from query vectors to answers, in a process, on Ray Data and behind HTTP."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raykb import cache
from raykb.records import Location
from raykb.search.corpus import Corpus
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors
from raykb.vote.answer import Answer, Neighbor
from raykb.vote.ballot import Ballot
from raykb.vote.calibration import LEAST_SAMPLES, Calibration
from raykb.vote.holding_out import HoldingOut
from raykb.vote.space import Space
from raykb.vote.verdicts import Verdict, decide
from raykb.vote.zero_shot import Classes

PROBES = 2000


@dataclass(frozen=True)
class Voter:
    corpus: Corpus
    moments: Moments
    space: Space
    ballot: Ballot
    classes: Classes | None = None  # For a zero-shot vote.
    calibration: Calibration | None = None

    @classmethod
    def of(cls, corpus: Corpus, ballot: Ballot) -> "Voter":
        moments = corpus.moments()
        return cls(corpus, moments, Space.of(moments), ballot)

    def verdicts(self, queries: np.ndarray, found: Neighbors | None = None) -> list[Verdict]:
        found = self.corpus.search(queries, self.ballot.k) if found is None else found
        rows = [found[number] for number in range(len(found))]
        return decide(queries, rows, self.ballot, self.corpus, self.space, self.classes)

    def verdicts_on_samples(
        self,
        ids: Sequence[str],
        queries: np.ndarray,
        metas: Sequence[str] = (),
        group_by: str | None = None,
    ) -> dict[int, tuple[Verdict, Neighbors]]:
        """By number, each sample's verdict from the others, and its near-duplicates."""
        holding = HoldingOut(
            self.corpus, self.moments, self.space.spread, group_by, self.ballot.auditing
        )
        decided: dict[int, tuple[Verdict, Neighbors]] = {}
        for fold in holding.folds(ids, queries, self.ballot.k, metas):
            own = queries[fold.numbers]
            verdicts = decide(own, fold.found, self.ballot, self.corpus, fold.space, self.classes)
            decided.update(
                zip(fold.numbers, zip(verdicts, fold.duplicates, strict=True), strict=True)
            )
        return decided

    def calibrated(self) -> "Voter":
        """The same vote with a confidence, if the bank's own samples are enough to give one."""
        counts = self.moments.counts
        choices = set(self.classes.labels) if self.classes else set(counts)
        if counts.total() < LEAST_SAMPLES or choices != set(counts):
            return self
        file = cache.folder() / "calibrations" / self._digest()
        try:
            stored = json.loads(file.read_text())
            calibration = stored and Calibration(**stored)
        except (OSError, ValueError):
            calibration = self._calibrate()
            with contextlib.suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(calibration and vars(calibration)))
        return dataclasses.replace(self, calibration=calibration)

    def _calibrate(self) -> Calibration | None:
        probes = self.corpus.probes(PROBES)
        ids, labels, _, _, vectors = zip(*probes, strict=True)
        decided = self.verdicts_on_samples(ids, np.stack(vectors))
        # A class's only picture says nothing of how a second one would fare.
        counts = self.moments.counts
        telling = [
            n for n, (_, copies) in sorted(decided.items()) if counts[labels[n]] > len(copies) + 1
        ]
        return Calibration.fit([decided[n][0] for n in telling], [labels[n] for n in telling])

    def _digest(self) -> str:
        """Of all that a calibration depends on."""
        texts = self.classes.vectors.round(3).tobytes() if self.classes else b""
        parts = (
            self.moments.digest(),
            self.ballot.vote,
            self.ballot.k,
            texts,
            _recipe(),
            self.corpus.effort,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def answers(self, queries: Sequence[Location], verdicts: Sequence[Verdict]) -> list[Answer]:
        judged: Sequence[tuple[float | None, bool]] = [(None, False)] * len(verdicts)
        if self.calibration and verdicts:
            judged = self.calibration.judge(verdicts)
        return [
            Answer(
                query.uri,
                json.loads(query.meta),
                verdict.label,
                confidence,
                unknown,
                self.corpus.scope.version,
                self._evidence(verdict),
                verdict.scores,
            )
            for query, verdict, (confidence, unknown) in zip(queries, verdicts, judged, strict=True)
        ]

    def weightiest(self, verdict: Verdict) -> np.ndarray:
        """The numbers of the neighbors that an answer lists, nearest first."""
        return np.sort(np.argsort(-verdict.weights, kind="stable")[: self.ballot.evidence])

    def _evidence(self, verdict: Verdict) -> list[Neighbor]:
        found = verdict.neighbors[numbers := self.weightiest(verdict)]
        distances, weights = found.distances.tolist(), verdict.weights[numbers].tolist()
        metas = map(json.loads, found.metas)
        return list(
            map(Neighbor, found.ids.tolist(), found.uris, metas, found.labels, distances, weights)
        )


@functools.cache
def _recipe() -> str:
    """Changes with the code of the vote, so that no release reads another's calibrations."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
