"""How hard to search an index."""

from typing import NamedTuple

TUNED_K = 200


class SearchParams(NamedTuple):
    """Which index to search, and how hard, for the default vote's k."""

    index_name: str
    lists: int
    candidates: int

    def for_k(self, k: int) -> tuple[int, int]:
        # The nearest few need as many lists as 200 do. Many more reach into other classes.
        lists = round(self.lists * max(1, k / TUNED_K) ** 1.5)
        return lists, round(self.candidates * (k + 60) / (TUNED_K + 60))
