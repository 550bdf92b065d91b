"""Finding a bank's bursts among a random part of its samples.

The part is chosen by id, so the result follows from what the bank holds, and not from its history
or its shards. docs/accuracy.md has the method, and the distances that these limits were set by.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from raykb.search.bursts import Burst, Bursts, distances
from raykb.shards.sharded_bank import Probe, ShardedBank

_PROBES, _ROUNDS = 4096, 4
_MANY_REPEATS = 0.05  # As a share of the probes.
# A chain is set apart if its longest link is within this share of the way to the rest of its class.
_GAP = 0.7
MOST_OUTLIERS = 4  # Distances to this few samples are not relied on: they may be mislabelled.
# Any other sample joins a burst if it is within this many longest links of one of its anchors.
_REACH = 1.5


class _Limit(NamedTuple):
    """How long a link between two samples may be. It must be within both of these."""

    distance: float
    share: float  # Of the distance to other classes.

    def admits(self, links: np.ndarray, to_classes: np.ndarray) -> np.ndarray:
        return np.asarray(links <= np.minimum(self.distance, self.share * to_classes))


_LONGEST_LINK = _Limit(distance=0.05, share=0.3)
# Limits on a chain's mean link. Frames of real clips are within the first. The second is looser,
# and some distinct images are within it too.
_VERY_SHORT, _SHORT = _Limit(distance=0.012, share=0.1), _Limit(distance=0.02, share=0.15)


def find_bursts(sharded: ShardedBank) -> Bursts:
    """Looks among the probes. If many were repeats, it looks again among the remaining samples."""
    bursts = Bursts()
    for _ in range(_ROUNDS):
        probes = sharded.distinct(bursts).probes(_PROBES)
        known = {burst.representative for burst in bursts.each}
        found = list(_bursts_among(probes, known))
        are_many = sum(size - 1 for _, size in found) > _MANY_REPEATS * len(probes)
        # Nearly every bank has a few pairs. They do no harm, and looking out for them takes time.
        bursts = Bursts((*bursts.each, *(burst for burst, size in found if are_many or size > 2)))
        if not are_many or len(probes) < _PROBES:
            break
    return bursts


def _bursts_among(probes: Sequence[Probe], known: set[str]) -> Iterator[tuple[Burst, int]]:
    """Each new burst, and how many of the probes it has."""
    vectors = np.array([probe.vector for probe in probes])
    classes = defaultdict(list)
    for number, probe in enumerate(probes):
        classes[probe.label].append(number)
    for label, numbers in classes.items():
        members = np.array([number for number in numbers if probes[number].id not in known])
        if len(members) < 2:
            continue
        pairwise = distances(vectors[members], vectors[members])
        has_near_copy = (pairwise <= _LONGEST_LINK.distance).sum(axis=1) > 1
        if not has_near_copy.any():
            continue
        to_others = np.zeros(len(members))
        if len(classes) > 1:
            close = vectors[members[has_near_copy]]
            to_others[has_near_copy] = _distance_to_other_classes(close, vectors, numbers)
        else:
            to_others = np.median(pairwise, axis=1)
        for chain, link in _chains(pairwise, to_others):
            anchors = members[chain[_cover(pairwise[np.ix_(chain, chain)], link)]]
            yield Burst(label, probes[anchors[0]].id, vectors[anchors], _REACH * link), len(chain)


def _distance_to_other_classes(some: np.ndarray, vectors: np.ndarray, own: list[int]) -> np.ndarray:
    """From each of `some` to the nearest of `vectors` that is not in `own`, past the outliers."""
    pairwise = np.delete(distances(some, vectors), own, axis=1)
    rank = min(MOST_OUTLIERS, pairwise.shape[1] - 1)
    return np.partition(pairwise, rank, axis=1)[:, rank]


def _chains(pairwise: np.ndarray, to_others: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The members of each of one class's bursts, and its longest link.

    Single linkage joins samples into ever larger groups. The largest that qualify are the bursts.
    """
    count = len(pairwise)
    joins = linkage(squareform(pairwise, checks=False), "single")
    # Groups below `count` are single samples, and group `count + n` is made by join n.
    parts = joins[:, :2].astype(int).tolist()
    longest, sizes = joins[:, 2], joins[:, 3]
    link_sums, to_others_sums = [0.0] * count, to_others.tolist()
    to_rest = np.full(2 * count - 1, np.inf)
    for (left, right), link in zip(parts, longest.tolist(), strict=True):
        link_sums.append(link_sums[left] + link_sums[right] + link)
        to_others_sums.append(to_others_sums[left] + to_others_sums[right])
        to_rest[left] = to_rest[right] = link

    to_classes, mean = to_others_sums[count:] / sizes, link_sums[count:] / (sizes - 1)
    # A gap to a few outliers, or to nothing, says little unless the links are short too.
    gap_counts = (count - sizes > MOST_OUTLIERS) | _SHORT.admits(mean, to_classes)
    is_set_apart = gap_counts & (longest <= _GAP * to_rest[count:])
    qualifies = _LONGEST_LINK.admits(longest, to_classes)
    qualifies &= _VERY_SHORT.admits(mean, to_classes) | is_set_apart

    largest = np.full(2 * count - 1, -1)  # For each group, the join that made its burst.
    for join in reversed(range(count - 1)):
        if largest[count + join] < 0 and qualifies[join]:
            largest[count + join] = join
        largest[parts[join]] = largest[count + join]
    for join in np.unique(largest[largest >= 0]):
        yield np.flatnonzero(largest[:count] == join), float(longest[join])


def _cover(pairwise: np.ndarray, radius: float) -> list[int]:
    """A few samples, from the first on, such that every other is within the radius of one."""
    chosen, uncovered = [], np.ones(len(pairwise), bool)
    while uncovered.any():
        chosen.append(int(uncovered.argmax()))
        uncovered &= pairwise[chosen[-1]] > radius
    return chosen
