"""How hard to search an index."""

from typing import NamedTuple

TUNED_K = 200


class SearchParams(NamedTuple):
    """Which index to search, and how hard, for the default vote's k."""

    index_name: str
    lists: int  # How many of the index's lists are read for a query.
    candidates: int  # How many samples from those are scored exactly.

    def for_k(self, k: int) -> tuple[int, int]:
        """The lists and the candidates for another k."""
        # A small k needs as many lists as 200 does. A large one reaches into other classes.
        lists = round(self.lists * max(1, k / TUNED_K) ** 1.5)
        return lists, round(self.candidates * (k + 60) / (TUNED_K + 60))
