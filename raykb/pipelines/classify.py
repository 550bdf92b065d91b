"""`classify`: queries of any kind to answers, all from one version of the bank."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from raykb import batches, limits
from raykb.bank.class_texts import ClassTexts
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint, text
from raykb.encoders.embedding import Decoder
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Batch, Executor, Ref
from raykb.execution.steps import Step
from raykb.io.storage import PathLike
from raykb.pipelines import compatibility, outcomes
from raykb.pipelines.classifier import Classifier
from raykb.pipelines.queries import OwnSamples, Queries
from raykb.pipelines.query_job import QueryJob, query_job
from raykb.pipelines.steps import Decode, Encode
from raykb.progress import Progress
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.options import ZERO_SHOT, VoteOptions
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Wording

VOTES_AT_ONCE = 1024


@dataclass(frozen=True)
class ClassifyOptions:
    vote_options: VoteOptions
    wording: Wording = field(default_factory=Wording)
    shards: int | None = None
    group_by: str | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        limits.check_positive(shards=self.shards)
        if self.wording != Wording() and self.vote_options.vote != ZERO_SHOT:
            raise RaykbError("--class-names and --prompts are for --vote zero-shot.")

    @classmethod
    def of(
        cls,
        *,
        k: int | None = None,
        vote: str | None = None,
        evidence: int | None = None,
        class_names: PathLike | None = None,
        prompts: PathLike | None = None,
        group_by: str | None = None,
        shards: int | None = None,
        exact: bool = False,
    ) -> "ClassifyOptions":
        """Checks the options of `Bank.classify_each` and `Bank.eval`, and reads their files."""
        limits.refuse_empty(vote=vote, class_names=class_names, prompts=prompts, group_by=group_by)
        vote_options, wording = (
            VoteOptions.of(vote, k, evidence),
            Wording.read(class_names, prompts),
        )
        return cls(vote_options, wording, shards=shards, group_by=group_by, exact=exact)

    def voter(self, bank: Snapshot, sharded: ShardedBank) -> Voter:
        voter = Voter.of(sharded, self.vote_options, ClassTexts.of(bank))
        if self.vote_options.vote != ZERO_SHOT:
            return voter
        encode = functools.partial(text.encode, bank.fingerprint)
        classes = self.wording.classes(voter.moments.counts, encode, voter.texts)
        return replace(voter, classes=classes)


@dataclass(frozen=True)
class Vote(Step):
    """Records with vectors to answers. With `details`, each also keeps its query."""

    classifier: Ref[Classifier]
    details: bool = False
    keeps_vectors: bool = False  # Of those queries. Only a report's plots need them.
    least_rows = 128  # A search of the whole bank costs about the same for one query as for many.

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        classifier = self.classifier.get()
        for records in batches.batched(batches.to_records(batch), VOTES_AT_ONCE):
            answered = classifier(records)
            if not self.keeps_vectors:
                for outcome in answered:
                    outcome.query.vector = None
            yield outcomes.to_table(answered, self.details)


def classify_steps(
    fingerprint: Fingerprint, vote: Vote, thumbnails: bool, has_images: bool
) -> list[Step]:
    """The steps after the reading."""
    if not has_images:
        return [vote]
    compatibility.check_takes_images(fingerprint)
    return [Decode(Decoder(fingerprint, thumbnails=thumbnails)), Encode(fingerprint), vote]


class Classifying(NamedTuple):
    batches: Iterator[Batch]  # Of answers, in the order of the queries.
    classifier: Ref[Classifier]
    executor: Executor


@contextlib.contextmanager
def classifying(
    bank: Snapshot,
    queries: Queries,
    options: ClassifyOptions,
    engines: Engines,
    progress: Progress,
    *,
    details: bool = False,
    thumbnails: bool = False,
) -> Iterator[Classifying]:
    """The answers as they come. The shards stay up until the context ends."""
    bank.require_samples()
    with query_job(queries, engines, progress, bank.address) as job:
        sharded = start_shards(job, bank, shards=options.shards, exact=options.exact)
        progress("Calibrating")
        # On Ray this returns at once, so encoding goes on while the shards load.
        classifier = job.executor.submit(
            functools.partial(_calibrate, bank, sharded, options, isinstance(queries, OwnSamples))
        )
        vote = Vote(classifier, details, keeps_vectors=thumbnails)
        steps = functools.partial(classify_steps, bank.fingerprint, vote, thumbnails)
        yield Classifying(job.run(steps, bank.fingerprint, "Classifying"), classifier, job.executor)


def start_shards(job: QueryJob, bank: Snapshot, *, shards: int | None, exact: bool) -> ShardedBank:
    job.progress("Loading the bank")
    return replace(job.executor.sharded(bank, shards), params=search_params(bank, exact))


def _calibrate(
    bank: Snapshot, sharded: ShardedBank, options: ClassifyOptions, are_samples: bool
) -> Classifier:
    return Classifier(options.voter(bank, sharded).calibrated(), are_samples, options.group_by)
