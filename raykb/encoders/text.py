"""The text tower that belongs to a CLIP bank's encoder, for the zero-shot vote."""

import functools
from collections.abc import Sequence

import numpy as np

from raykb import gpus
from raykb.encoders.fingerprint import NONE, Fingerprint, split_name
from raykb.errors import RaykbError


def check_reads_text(fingerprint: Fingerprint) -> None:
    if fingerprint.name == NONE or split_name(fingerprint.name)[0] != "open_clip":
        raise RaykbError(
            f"The zero-shot vote needs a CLIP encoder, and this bank's is {fingerprint.name}. "
            "Use the ridge or majority vote."
        )


def encode(fingerprint: Fingerprint, texts: Sequence[str]) -> np.ndarray:
    """Encodes texts as float32 [texts, dimension], of unit length."""
    check_reads_text(fingerprint)
    return _encode(fingerprint, tuple(texts))


@functools.lru_cache(maxsize=4)
def _encode(fingerprint: Fingerprint, texts: tuple[str, ...]) -> np.ndarray:
    import open_clip
    import torch

    from raykb.encoders import models

    device = "cuda" if gpus.has_gpu() else "cpu"
    model = models.load_checked(fingerprint).library_model.to(device).eval()
    try:
        tokenizer = open_clip.get_tokenizer(fingerprint.architecture.partition(":")[2])
    except (ImportError, OSError) as error:
        raise RaykbError(
            f"The zero-shot vote can't load the tokenizer of {fingerprint.name}: {error}\n"
            "Install or download what it lacks, or use the ridge or majority vote."
        ) from None
    tokens = tokenizer(list(texts))
    with torch.inference_mode():
        batches = [model.encode_text(each.to(device), normalize=True) for each in tokens.split(64)]
    return torch.cat(batches).float().cpu().numpy()
