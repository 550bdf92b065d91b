"""How many shards a bank needs, and how much memory each reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raykb.errors import RaykbError

PROCESS_BYTES = 800_000_000  # A shard's Python, libraries and search buffers.
_GROWTH = 1.25
_LEAST_ROOM = 50_000_000  # To grow in, so that a small bank does not move with every add.
_BYTES_WORTH_A_SHARD = 250_000_000
_GPU = 0.001
_MOST_SHARDS = 4096


class Node(NamedTuple):
    cpus: float
    gpus: float  # That torch can use. Ray also counts other makers' chips, and cards too old.
    free_memory: float
    free_cpus: float = 0
    free_gpus: float = 0
    unusable_gpus: float = 0
    id: str = ""


@dataclass(frozen=True)
class Layout:
    shards: int
    replicas: int
    room: int  # Bytes of samples that one shard may hold.
    threads: int
    replicas_a_node: int
    gpus: float  # Enough for Ray to show a shard one. What it holds there is up to the shard.

    @property
    def memory(self) -> int:
        return self.room + PROCESS_BYTES

    def holds(self, bank_bytes: int) -> bool:
        return bank_bytes <= self.room * self.shards


def plan(
    bank_bytes: int, nodes: Sequence[Node], shards: int | None, replicas: int = 1, least: int = 1
) -> Layout:
    """The layout with that many shards, or else with the fewest that use the nodes and fit."""
    if not nodes:
        raise RaykbError("The Ray cluster has no node with CPUs. Start a worker node.")
    spread = min(len(nodes) // replicas, math.ceil(bank_bytes / _BYTES_WORTH_A_SHARD))
    counts = [shards] if shards else range(max(least, spread), _MOST_SHARDS)
    for count in counts:
        layout = _layout(bank_bytes, nodes, count, replicas)
        most = count * layout.replicas_a_node
        if sum(min(node.free_memory // layout.memory, most) for node in nodes) >= count * replicas:
            return layout
    layout = _layout(bank_bytes, nodes, shards or max(least, len(nodes) // replicas), replicas)
    free = ", ".join(f"{node.free_memory / 1e9:.2f}" for node in nodes[:20])
    raise RaykbError(
        f"The bank's {bank_bytes / 1e9:.2f} GB does not fit: {layout.shards} shards × {replicas} "
        f"replicas would reserve {layout.memory / 1e9:.2f} GB each, and the {len(nodes)} nodes "
        f"have {free} GB free. Add a node{' or leave out --shards' if shards else ''}."
    )


def _layout(bank_bytes: int, nodes: Sequence[Node], shards: int, replicas: int) -> Layout:
    share = bank_bytes / shards
    shards_a_node = math.ceil(shards * replicas / len(nodes))
    return Layout(
        shards,
        replicas,
        room=math.ceil(max(share * _GROWTH, share + _LEAST_ROOM)),
        threads=max(1, int(min(node.cpus for node in nodes) // shards_a_node)),
        replicas_a_node=math.ceil(replicas / len(nodes)),
        gpus=_GPU if all(node.gpus for node in nodes) else 0,
    )
