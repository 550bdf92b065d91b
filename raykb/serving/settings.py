"""What a server is told at its start."""

import hashlib
import hmac
import os
from dataclasses import dataclass

from raykb import limits
from raykb.errors import RaykbError


@dataclass(frozen=True)
class Settings:
    bank: str
    shards: int | None = None
    replicas: int = 1
    encoders: int | None = None
    at: int | str | None = None  # A version to stay at, or a tag to follow.
    log_answers: str | None = None

    def __post_init__(self) -> None:
        limits.check_positive(shards=self.shards, replicas=self.replicas, encoders=self.encoders)
        if f"{self.log_answers}/".startswith(f"{self.bank}/"):
            raise RaykbError("--log-answers is inside the bank. Name a place beside it.")


@dataclass(frozen=True)
class Tokens:
    """Digests only, because Ray stores a deployment's arguments and may log them."""

    full: bytes
    read_only: bytes | None

    @classmethod
    def of(cls, token: str) -> "Tokens":
        read_only = os.environ.get("RAYKB_READ_TOKEN", "").strip()
        return cls(_digest(token), _digest(read_only) if read_only else None)

    def may_read(self, token: str) -> bool:
        known = filter(None, (self.full, self.read_only))
        return any(hmac.compare_digest(_digest(token), digest) for digest in known)

    def may_edit(self, token: str) -> bool:
        return hmac.compare_digest(_digest(token), self.full)


def token_from_environment() -> str:
    return os.environ.get("RAYKB_TOKEN", "").strip()


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
