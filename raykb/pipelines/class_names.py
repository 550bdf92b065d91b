"""The last step of `add` and `reindex`: workers encode the names of new classes."""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from raykb.bank.snapshot import Snapshot
from raykb.batches import batched
from raykb.edits import naming
from raykb.encoders import text
from raykb.execution.executor import Executor
from raykb.progress import Progress

_TEXTS_A_TASK = 256


def name_classes(
    bank: Snapshot, labels: Collection[str], executor: Executor, progress: Progress
) -> Snapshot:
    def encode(texts: Sequence[str]) -> np.ndarray:
        parts: list[np.ndarray] = []
        encode_some = functools.partial(text.encode, bank.fingerprint)
        progress("Encoding class names", 0, len(texts))
        for some, vectors in executor.map(encode_some, batched(texts, _TEXTS_A_TASK)):
            progress("Encoding class names", len(parts) * _TEXTS_A_TASK + len(some), len(texts))
            parts.append(vectors)
        return np.concatenate(parts)

    return naming.name_classes(bank, labels, encode)
