"""How a caller wants the vote to be held."""

from dataclasses import dataclass

from raykb import limits
from raykb.errors import RaykbError

RIDGE, MAJORITY, ZERO_SHOT = "ridge", "majority", "zero-shot"
_USUAL_K = {RIDGE: 200, MAJORITY: 10, ZERO_SHOT: 1}
_USUAL_EVIDENCE = 10


@dataclass(frozen=True)
class VoteOptions:
    vote: str
    k: int  # How many neighbors vote.
    evidence: int  # How many of them an answer lists.
    auditing: bool = False

    @classmethod
    def of(
        cls, vote: str | None = None, k: int | None = None, evidence: int | None = None
    ) -> "VoteOptions":
        vote = vote or RIDGE
        if vote not in _USUAL_K:
            raise RaykbError(f"There is no vote {vote!r}. Choose from: {', '.join(_USUAL_K)}.")
        if vote == ZERO_SHOT and (k not in (None, _USUAL_K[vote]) or evidence):
            raise RaykbError("A zero-shot vote has no neighbors. Drop -k and --evidence.")
        limits.check_k(k := _USUAL_K[vote] if k is None else k)
        if evidence is None:
            evidence = k if vote == MAJORITY else _USUAL_EVIDENCE
        elif evidence < 0:
            raise RaykbError(f"--evidence must be 0 or more, not {evidence}.")
        # No sample is behind a zero-shot answer. Its one neighbor only tells of near-duplicates.
        return cls(vote, 1, 0) if vote == ZERO_SHOT else cls(vote, k, min(evidence, k))
