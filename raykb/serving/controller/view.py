"""What is being served at one moment."""

from collections import Counter
from dataclasses import dataclass

from raykb.bank.snapshot import Snapshot
from raykb.errors import UnavailableError
from raykb.serving.fleet import Fleet
from raykb.shards.parts import ShardStatus
from raykb.vote.voter import Voter


@dataclass(frozen=True)
class View:
    """One version of the bank, and the fleet that holds it. An answer comes from a single view."""

    bank: Snapshot
    fleet: Fleet
    shards: list[ShardStatus]
    labels: Counter[str]  # The number of samples in each class.
    default_voter: Voter | None  # Not calibrated. None if the bank is empty.

    @property
    def voter(self) -> Voter:
        if not self.default_voter:
            raise UnavailableError("The bank holds no samples.")
        return self.default_voter
