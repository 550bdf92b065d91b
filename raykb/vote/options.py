"""How a caller wants the vote to be held."""

from dataclasses import dataclass

from raykb import limits
from raykb.errors import RaykbError

RIDGE, MAJORITY, ZERO_SHOT = "ridge", "majority", "zero-shot"
_DEFAULT_K = {RIDGE: 200, MAJORITY: 10, ZERO_SHOT: 1}
_DEFAULT_EVIDENCE = 10


@dataclass(frozen=True)
class VoteOptions:
    vote: str
    k: int  # How many neighbors vote.
    evidence: int  # How many of them an answer lists.
    auditing: bool = False  # Whether stored labels are themselves in doubt.

    @classmethod
    def of(
        cls, vote: str | None = None, k: int | None = None, evidence: int | None = None
    ) -> "VoteOptions":
        """Checks what a user asked for, and fills in the defaults."""
        vote = vote or RIDGE
        if vote not in _DEFAULT_K:
            raise RaykbError(f"There is no vote {vote!r}. Choose from: {', '.join(_DEFAULT_K)}.")
        if vote == ZERO_SHOT and (k not in (None, _DEFAULT_K[vote]) or evidence):
            raise RaykbError("A zero-shot vote has no neighbors. Drop -k and --evidence.")
        if k is None:
            k = _DEFAULT_K[vote]
        limits.check_k(k)
        if evidence is None:
            evidence = k if vote == MAJORITY else _DEFAULT_EVIDENCE
        elif evidence < 0:
            raise RaykbError(f"--evidence must be 0 or more, not {evidence}.")
        if vote == ZERO_SHOT:
            # No sample is behind its answer. The one neighbor only shows near-duplicates.
            return cls(vote, k=1, evidence=0)
        return cls(vote, k, evidence=min(evidence, k))
