import pytest

from raykb import RaykbError
from raykb.execution.placement import Node, plan

GB = 10**9


def nodes(*gigabytes):
    return [Node(cpus=8, gpus=0, free_memory=each * GB) for each in gigabytes]


def test_a_small_bank_gets_one_shard_and_a_large_one_uses_every_node():
    assert plan(GB // 100, nodes(8, 8, 8), None).shards == 1
    assert plan(4 * GB, nodes(8, 8, 8), None).shards == 3


def test_uneven_nodes_get_smaller_shards():
    layout = plan(8 * GB, nodes(9.4, 4.2), None)
    assert (layout.shards, layout.memory <= 4.2 * GB, layout.holds(8 * GB)) == (3, True, True)


def test_replicas_cannot_share_the_one_large_node():
    with pytest.raises(RaykbError, match="does not fit"):
        plan(4 * GB, nodes(100, 1), None, replicas=2)


def test_a_bank_that_cannot_fit_is_refused_with_the_numbers():
    with pytest.raises(RaykbError, match=r"4\.00 GB .* 3\.30 GB each, .* 2\.00, 2\.00 GB free"):
        plan(4 * GB, nodes(2, 2), None)
