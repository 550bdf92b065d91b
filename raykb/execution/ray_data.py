"""The pipelines on Ray Data: read and decode in tasks, encode in actors, search in shard actors."""

import collections
import contextlib
import functools
import itertools
import logging
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder, Embedder, batched
from raykb.errors import RaykbError
from raykb.execution import placement, runtime
from raykb.execution.local import without_pixels
from raykb.pipelines.answering import Judge, Judging, T
from raykb.records import Piece, Record
from raykb.shards.client import Scope, ShardCall
from raykb.shards.parts import Part, bytes_in_memory
from raykb.shards.sharded_bank import ShardedBank

# Shares of a CPU that are reserved. Encoders that held all of a node's would starve their own
# input. At just over a half they leave room however many crowd in, as when another node dies.
_ENCODER_CPU, _TASK_CPU, _SHARD_CPU = 0.501, 0.2, 0.01
_ENCODER_GPU = 0.51  # One to a GPU, with room left for shards and a server's encoders.
_RETRIES = 10
_ROUND_BYTES = 2**28  # Of the items that the driver hands to Ray Data at once.
_WAITING_BYTES_A_CPU = 2**28


def _pack(items: Iterable[Any]) -> pa.Table:
    return pa.table({"item": pa.array(map(pickle.dumps, items), pa.large_binary())})


def _unpack(table: pa.Table) -> list[Any]:
    """Raises an error that an earlier stage sent on, so that it reaches the user as it was."""
    items = [pickle.loads(item.as_buffer()) for item in table["item"]]
    for item in items:
        if isinstance(item, RaykbError):
            raise item
    return items


def _stage(table: pa.Table, work: Callable[[list[Any]], Iterable[Any]]) -> Iterator[pa.Table]:
    try:
        yield from map(_pack, batched(work(_unpack(table)), 32))
    except RaykbError as error:
        yield _pack([error])


def _read(table: pa.Table, decoder: Any, pixels: bool) -> Iterator[pa.Table]:
    def work(pieces: list[Piece]) -> Iterable[Record]:
        records: Iterable[Record] = (record for piece in pieces for record in piece())
        if decoder:
            records = map(ray.get(decoder), records)
        return records if pixels else map(without_pixels, records)

    yield from _stage(table, work)


class _Encode:
    def __init__(self, fingerprint: Fingerprint, threads: int) -> None:
        self._embedder = Embedder(fingerprint, threads)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        yield from _stage(table, self._embedder)


def _answer(table: pa.Table, judge: Judge[Any]) -> pa.Table:
    return pa.concat_tables(_stage(table, judge))


def _run(table: pa.Table, work: Any) -> Iterator[pa.Table]:
    yield from _stage(table, lambda items: itertools.chain(*map(ray.get(work), items)))


def _dataset(rows: list[dict[str, bytes]], blocks: int) -> Any:
    # Unlike from_arrow, this runs no task that needs a whole CPU, which a server may not leave.
    dataset = ray.data.from_items(rows, override_num_blocks=blocks)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    return dataset


def _rounds(items: Iterable[Any]) -> Iterator[list[dict[str, bytes]]]:
    rows, size = [], 0
    for packed in map(pickle.dumps, items):
        rows.append({"item": packed})
        if (size := size + len(packed)) > _ROUND_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


@dataclass(frozen=True)
class ActorShards:
    """The client of shards that are Ray actors. It can be pickled, so tasks can use it."""

    actors: Sequence[Any]

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        with _explaining():
            return list(ray.get([actor.run.remote(scope, call) for actor in self.actors]))


class RayEngine:
    def __init__(self) -> None:
        self._nodes = placement.working_nodes()
        self._cpus = sum(node.cpus for node in self._nodes)
        self._gpus = int(sum(node.gpus for node in self._nodes))
        self._shards: list[Any] = []
        self._streams: list[Any] = []
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()
        for shard in self._shards:
            ray.kill(shard)

    def decode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        return self._results(self._read(pieces, decoder, pixels=False))

    def encode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        return self._results(self._encode(self._read(pieces, decoder), decoder.fingerprint))

    def classify(self, pieces: Sequence[Piece], decoder: Decoder | None) -> Judging:
        queries = self._read(pieces, decoder)
        if decoder:
            queries = self._encode(queries, decoder.fingerprint)
        queries.context.execution_options.preserve_order = True
        records = self._results(queries)
        # Taking one starts the job, which goes on while the shards load and the vote is calibrated.
        started = itertools.chain(list(itertools.islice(records, 1)), records)
        return functools.partial(self._judged, batched(started, 256 if decoder else 1024))

    def _judged(self, batches: Iterable[list[Record]], judge: Judge[T]) -> Iterator[T]:
        """In plain tasks, as a stage of the dataset would need its judge before the start."""
        answer = ray.remote(
            num_cpus=_SHARD_CPU, max_retries=_RETRIES, scheduling_strategy="SPREAD"
        )(_answer)
        shared, running = ray.put(judge), collections.deque[Any]()
        # These tasks mostly wait for shards, and each that waits takes a process.
        most = max(2, int(self._cpus) // 4, len(self._nodes))
        with _explaining():
            for batch in batches:
                running.append(answer.remote(_pack(batch), shared))
                if len(running) == most:
                    yield from _unpack(ray.get(running.popleft()))
            for each in running:
                yield from _unpack(ray.get(each))

    def run(self, work: Callable[[Any], Iterable[T]], items: Iterable[Any]) -> Iterator[T]:
        shared = ray.put(work)
        for rows in _rounds(items):
            results = _dataset(rows, len(rows)).map_batches(
                _run,
                fn_args=(shared,),
                batch_size=None,
                batch_format="pyarrow",
                compute=ray.data.TaskPoolStrategy(size=max(1, int(self._cpus))),
                num_cpus=_ENCODER_CPU,
                max_retries=_RETRIES,
            )
            options = results.context.execution_options
            options.preserve_order = True
            options.resource_limits = options.resource_limits.copy(
                object_store_memory=_WAITING_BYTES_A_CPU * (2 + self._cpus)
            )
            yield from self._results(results)

    def _read(self, pieces: Sequence[Piece], decoder: Decoder | None, pixels: bool = True) -> Any:
        # A GPU takes images faster than Ray Data schedules tasks of one small piece.
        together = min(8, math.ceil(len(pieces) / 64 / self._gpus)) if self._gpus else 1
        rows = [{"item": pickle.dumps(piece)} for piece in pieces]
        dataset = _dataset(rows, math.ceil(len(rows) / together))
        dataset.context.target_max_block_size = 2**25 if self._gpus else 2**23
        return dataset.map_batches(
            _read,
            fn_args=(decoder and ray.put(decoder), pixels),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=max(1, int(self._cpus))),
            num_cpus=_TASK_CPU,
            max_retries=_RETRIES,
        )

    def _encode(self, dataset: Any, fingerprint: Fingerprint) -> Any:
        cpus = [int(node.cpus) for node in self._nodes] or [1]
        # Small actors scale better than large ones, but each holds a copy of the model.
        threads = max(1, min(4, min(cpus) // 4))
        actors = self._gpus or max(1, sum(count // threads for count in cpus))
        return dataset.map_batches(
            _Encode,
            fn_constructor_args=(fingerprint, threads),
            batch_size=256 if self._gpus else 32,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
            num_cpus=threads * _ENCODER_CPU,
            num_gpus=_ENCODER_GPU if self._gpus else 0,
            # A private Ray has no node to lose, and Ray Data logs an error for restartable pools.
            max_restarts=0 if runtime.is_private() else -1,
            max_task_retries=_RETRIES,
        )

    def sharded(self, snapshot: Snapshot, shards: int | None) -> ShardedBank:
        from raykb.shards.shard import (
            Shard,  # Imports torch, which readers and encoders do without.
        )

        layout = placement.plan(bytes_in_memory(snapshot), self._nodes, shards)
        actor = ray.remote(
            num_cpus=_SHARD_CPU,
            num_gpus=layout.gpus,
            memory=layout.memory,
            scheduling_strategy="SPREAD",
            max_restarts=-1,
            max_task_retries=_RETRIES,
        )(Shard)
        parts = (Part(number, layout.shards) for number in range(layout.shards))
        self._shards = [actor.remote(snapshot.address, part, layout.threads) for part in parts]
        return ShardedBank(ActorShards(self._shards), Scope(snapshot.version))

    def _results(self, dataset: Any) -> Iterator[Any]:
        self._streams.append(tables := _tables(dataset))
        for table in tables:
            yield from _unpack(table)


def _tables(dataset: Any) -> Iterator[pa.Table]:
    with _explaining():
        for bundle in dataset.iter_internal_ref_bundles():
            yield from (table for table in ray.get(list(bundle.block_refs)) if len(table))


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaykbError(f"The job failed on Ray: {cause}\nRay's logs have the details.") from error
