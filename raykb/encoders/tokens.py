"""Texts as the numbers that a text tower reads."""

import functools
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from raykb.encoders.fingerprint import Fingerprint
from raykb.errors import RaykbError
from raykb.io import cache

_SIGLIP_2 = "-SigLIP2"
# SigLIP was trained on texts in lower case, with spaces for underscores and no other punctuation.
_UNPUNCTUATED = str.maketrans(dict.fromkeys(string.punctuation) | {"_": " "})


def of(fingerprint: Fingerprint, texts: Sequence[str]) -> np.ndarray:
    """int64 [texts, tokens], padded or cut to the tower's length."""
    try:
        return _tokenizer(fingerprint.architecture.partition(":")[2])(list(texts))
    except (ImportError, OSError) as error:
        raise RaykbError(
            f"Can't load the tokenizer of {fingerprint.name}: {error}\n"
            "Install or download what it lacks."
        ) from None


@functools.lru_cache(maxsize=2)
def _tokenizer(architecture: str) -> Callable[[list[str]], np.ndarray]:
    if _SIGLIP_2 in architecture and ":" not in architecture:
        return _siglip_tokenizer(architecture)
    import open_clip

    tokenize = open_clip.get_tokenizer(architecture)
    return lambda texts: tokenize(texts).numpy()


def _siglip_tokenizer(architecture: str) -> Callable[[list[str]], np.ndarray]:
    """open_clip's own would need `transformers`, and importing either takes seconds."""
    from tokenizers import Padding, Tokenizer, Truncation

    def download(file: Path) -> None:
        import open_clip
        from huggingface_hub import hf_hub_download

        config = open_clip.get_model_config(architecture)["text_cfg"]
        published = Tokenizer.from_file(hf_hub_download(config["hf_tokenizer_name"], file.name))
        published.truncation = Truncation(config["context_length"])
        published.padding = Padding(length=config["context_length"], pad_id=0, pad_token="<pad>")
        published.save(str(file), pretty=False)

    file = cache.made_once(f"{architecture}-tokenizer", "tokenizer.json", download)
    tokenizer = Tokenizer.from_file(str(file)).compile()

    def tokenize(texts: list[str]) -> np.ndarray:
        plain = [" ".join(text.translate(_UNPUNCTUATED).lower().split()) for text in texts]
        return np.array([each.ids for each in tokenizer.encode_batch(plain)], np.int64)

    return tokenize
