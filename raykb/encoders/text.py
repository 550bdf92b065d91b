"""The text tower that belongs to an encoder such as SigLIP or CLIP."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from raykb import gpus
from raykb.encoders import names, tokens
from raykb.encoders.fingerprint import Fingerprint
from raykb.errors import RaykbError

_BATCH = 256


def reads_text(fingerprint: Fingerprint) -> bool:
    return any(library == "open_clip" for library, _ in names.canonical(fingerprint.name))


def check_reads_text(fingerprint: Fingerprint) -> None:
    if not reads_text(fingerprint):
        raise RaykbError(
            "The zero-shot vote needs an encoder that reads text, such as SigLIP or CLIP, and this "
            f"bank's is {fingerprint.name}. Use the ridge or majority vote."
        )


def encode(fingerprint: Fingerprint, texts: Sequence[str]) -> np.ndarray:
    """Encodes texts as float32 [texts, dimension], of unit length.

    Of joined encoders, those that read no text leave their part of the vector at zero.
    """
    check_reads_text(fingerprint)
    return _encode(fingerprint, tuple(texts))


@functools.lru_cache(maxsize=4)
def _encode(fingerprint: Fingerprint, texts: tuple[str, ...]) -> np.ndarray:
    parts = [
        _encode_with(part, texts) if reads_text(part) else np.zeros((len(texts), part.dimension))
        for part in fingerprint.singles
    ]
    joined = np.concatenate(parts, axis=1, dtype=np.float32)
    return np.asarray(joined / np.linalg.norm(joined, axis=1, keepdims=True))


def _encode_with(fingerprint: Fingerprint, texts: Sequence[str]) -> np.ndarray:
    numbers, tower = tokens.of(fingerprint, texts), _tower(fingerprint)
    return np.concatenate([tower(numbers[n : n + _BATCH]) for n in range(0, len(texts), _BATCH)])


@functools.lru_cache(maxsize=2)
def _tower(fingerprint: Fingerprint) -> Callable[[np.ndarray], np.ndarray]:
    """int64 [texts, tokens] to unit float32 [texts, dimension]."""
    if gpus.has_gpu():
        from raykb.encoders import models
        from raykb.encoders.torch_runtime import TorchEncoder

        return TorchEncoder(models.load_text_model(fingerprint), "cuda")
    from raykb.encoders import onnx_runtime

    return onnx_runtime.for_texts(fingerprint)
