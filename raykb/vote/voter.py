"""The one way from query vectors to answers, in a process, on Ray Data and behind HTTP."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from raykb.bank.class_texts import ClassTexts
from raykb.io import cache
from raykb.records import Location, parse_meta
from raykb.search.bursts import Bursts
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote import thinning
from raykb.vote.answer import Answer, Neighbor
from raykb.vote.calibration import LEAST_SAMPLES, Calibration
from raykb.vote.finding_bursts import MOST_OUTLIERS, find_bursts
from raykb.vote.holding_out import Copies, HoldOut, are_surely_copies
from raykb.vote.names import Names
from raykb.vote.options import RIDGE, VoteOptions
from raykb.vote.space import Space
from raykb.vote.thinning import BurstNeighbors
from raykb.vote.verdicts import Verdict, decide
from raykb.vote.zero_shot import Classes

PROBES = 2000
_PROBES_NEIGHBORS = 400_000  # Over all probes, so a large k takes no more memory than the default.


@dataclass(frozen=True)
class Voter:
    """One version of a bank, with all that is worked out from it before a vote."""

    sharded: ShardedBank
    bursts: Bursts
    moments: Moments  # With each burst as one sample.
    space: Space
    options: VoteOptions
    texts: ClassTexts = field(default_factory=ClassTexts)
    names: Names | None = None  # For a ridge vote, if they have a say.
    classes: Classes | None = None  # For a zero-shot vote.
    calibration: Calibration | None = None

    @classmethod
    def of(
        cls, sharded: ShardedBank, options: VoteOptions, texts: ClassTexts | None = None
    ) -> "Voter":
        """Without `texts`, the classes' names have no say."""
        texts = texts or ClassTexts()
        voter = cls._with_bursts(sharded, find_bursts(sharded), options)
        return dataclasses.replace(voter, texts=texts, names=Names.of(texts, voter.moments))

    @property
    def choices(self) -> list[str]:
        """The labels that it can answer."""
        if self.classes:
            return self.classes.labels
        named = self.names.labels if self.names and self.options.vote == RIDGE else []
        return list(dict.fromkeys([*self.moments.counts, *named]))

    def for_audit(self) -> "Voter":
        """The voter that judges the bank's own labels.

        It treats a burst that is nearly all of its class as separate samples, because only they
        can vote for one another. Names have no say, as an audit is about what a bank itself shows.
        """
        options, sizes = dataclasses.replace(VoteOptions.of(), auditing=True), self.moments.counts
        bursts = Bursts(
            tuple(each for each in self.bursts.each if sizes[each.label] > 1 + MOST_OUTLIERS)
        )
        if bursts == self.bursts:
            return Voter(self.sharded, bursts, self.moments, self.space, options)
        return self._with_bursts(self.sharded, bursts, options)

    @classmethod
    def _with_bursts(cls, sharded: ShardedBank, bursts: Bursts, options: VoteOptions) -> "Voter":
        moments = sharded.distinct(bursts).moments()
        return cls(sharded, bursts, moments, Space.of(moments), options)

    def verdicts(self, queries: np.ndarray, found: Neighbors | None = None) -> list[Verdict]:
        """Votes on queries [n, dimension]. Pass `found` if they were searched for k or more."""
        voting = [each.neighbors for each in self._nearby(queries, self.options.k, found)]
        return self._decide(queries, voting, self.space, self.names)

    def _decide(
        self, queries: np.ndarray, found: Sequence[Neighbors], space: Space, names: Names | None
    ) -> list[Verdict]:
        return decide(
            queries, found, self.options, self.sharded, space, classes=self.classes, names=names
        )

    def _nearby(
        self, queries: np.ndarray, k: int, found: Neighbors | None = None
    ) -> list[BurstNeighbors]:
        found = self.sharded.search(queries, k) if found is None else found[:, :k]
        all_can_vote = found.rows.shape[1] < self.options.k
        if self.options.vote == RIDGE and not all_can_vote:
            return thinning.thinned(self.sharded, self.bursts, queries, found)
        # Nothing is crowded out, or it is the paper's vote, which takes neighbors as they come.
        return thinning.with_bursts(self.sharded, self.bursts, found)

    def verdicts_on_samples(
        self,
        ids: Sequence[str],
        queries: np.ndarray,
        metas: Sequence[str] = (),
        group_by: str | None = None,
    ) -> dict[int, tuple[Verdict, Copies]]:
        """The others' verdict on each of the bank's own samples, and its copies, by its place.

        A sample is missing if no other is left to vote on it.
        """
        hold_out = HoldOut(
            self.sharded,
            self.bursts,
            self.moments,
            self.space.spread,
            search=self._nearby,
            group_by=group_by,
            keeps_whole_classes=self.options.auditing,
        )
        decided: dict[int, tuple[Verdict, Copies]] = {}
        for fold in hold_out.folds(ids, queries, self.options.k, metas):
            space, names = Space.of(fold.moments), Names.of(self.texts, fold.moments)
            verdicts = self._decide(queries[fold.numbers], fold.found, space, names)
            decided.update(zip(fold.numbers, zip(verdicts, fold.copies, strict=True), strict=True))
        return decided

    def has_kin(self, label: str, copies: Copies) -> bool:
        """Whether a sample's class has any picture besides that sample and its copies."""
        return self.moments.counts[label] > max(1, copies.counts[label])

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
        count = min(PROBES, _PROBES_NEIGHBORS // self.options.k)
        probes = self.sharded.distinct(self.bursts).probes(count)
        ids, labels, _, _, vectors = zip(*probes, strict=True)
        decided = self.verdicts_on_samples(ids, np.stack(vectors))
        # A class's only picture says nothing of how a second one would fare.
        informative = [n for n in sorted(decided) if self.has_kin(labels[n], decided[n][1])]
        return Calibration.fit(
            [decided[n][0] for n in informative], [labels[n] for n in informative]
        )

    def _digest(self) -> str:
        """A hash of all that a calibration depends on."""
        worded = [each for each in (self.classes, self.names) if each]
        texts = [
            (each.labels, hashlib.sha256(each.vectors.round(3).data).digest()) for each in worded
        ]
        parts = (
            self.moments.digest(),
            self.bursts.digest,
            self.options.vote,
            self.options.k,
            texts,
            _code_digest(),
            self.sharded.params,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def answers(self, queries: Sequence[Location], verdicts: Sequence[Verdict]) -> list[Answer]:
        confidences = self._confidences(verdicts)
        return [
            Answer(
                uri=query.uri,
                meta=parse_meta(query.meta),
                label=verdict.label,
                confidence=confidence,
                unknown=unknown,
                version=self.sharded.scope.version,
                neighbors=self._evidence(verdict),
                scores=verdict.scores,
                name_scores=verdict.name_scores,
            )
            for query, verdict, (confidence, unknown) in zip(
                queries, verdicts, confidences, strict=True
            )
        ]

    def _confidences(self, verdicts: Sequence[Verdict]) -> list[tuple[float | None, bool]]:
        """Each one's confidence, and whether it is unknown."""
        if not (self.calibration and verdicts):
            return [(None, False)] * len(verdicts)
        right, known = self.calibration.chances(verdicts)
        # However odd an image is, a person who stored it has said what it shows.
        nearest = np.array([verdict.neighbors.distances[0] for verdict in verdicts])
        known[are_surely_copies(nearest, self.space.spread)] = 1.0
        unknown = known < 0.5
        if len(self.moments.counts) == 1:  # No sample has shown what a wrong answer looks like.
            return [(None, each) for each in unknown.tolist()]
        # `right` holds for images like the bank's. Any other is right only if it is of some class.
        right[unknown] = np.minimum(right, known)[unknown]
        confidences = zip(right.tolist(), unknown.tolist(), strict=True)
        # No sample has shown how a class fares that has only a description.
        return [
            each if verdict.label in self.moments.counts else (None, False)
            for verdict, each in zip(verdicts, confidences, strict=True)
        ]

    def weightiest(self, verdict: Verdict) -> np.ndarray:
        """The places of the heaviest neighbors, which an answer lists, nearest first."""
        return np.sort(np.argsort(-verdict.weights, kind="stable")[: self.options.evidence])

    def _evidence(self, verdict: Verdict) -> list[Neighbor]:
        numbers = self.weightiest(verdict)
        found = verdict.neighbors[numbers]
        distances, weights = found.distances.tolist(), verdict.weights[numbers].tolist()
        metas = map(parse_meta, found.metas)
        return list(
            map(Neighbor, found.ids.tolist(), found.uris, metas, found.labels, distances, weights)
        )


@functools.cache
def _code_digest() -> str:
    """Changes with the code of the vote, so that no release reads another's calibrations."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
