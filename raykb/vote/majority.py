"""The vote of Nakata et al.: each of the k nearest samples counts once."""

from collections import Counter
from collections.abc import Sequence


def majority(labels: Sequence[str]) -> list[tuple[str, float]]:
    """Labels with their share of the votes, the winner first. `labels` come nearest first."""
    # most_common keeps first appearance among equals, so a tie goes to the nearest member.
    return [(label, votes / len(labels)) for label, votes in Counter(labels).most_common()]
