import itertools

import pytest

from raykb.execution import pools
from raykb.execution.placement import Node
from raykb.execution.pool_scaler import Pace, PoolScaler, capacity_to_request
from raykb.execution.pools import Pools


def node(name="a", cpus=8, gpus=0, **others):
    free = {"free_cpus": cpus, "free_gpus": gpus} | others
    return Node(cpus, gpus, free_memory=0, id=name, **free)


def plan(nodes, has_model=True):
    return Pools.plan(nodes, weight=10**6, weight_bytes=150_000, has_model=has_model)


def scaler(nodes, tasks=1000):
    return PoolScaler(plan(nodes), nodes, tasks, steps=[], timings=None)


@pytest.mark.parametrize(
    ("gpus", "pace", "expected"),
    [
        (2, Pace(seconds_left=200, busy_readers=8, busy_encoders=2), []),
        (2, Pace(seconds_left=450, busy_readers=1, busy_encoders=2), [{"GPU": 1}] * 3),
        (2, Pace(seconds_left=10**5, busy_readers=1, busy_encoders=2), [{"GPU": 1}] * 4),
        (2, Pace(seconds_left=10**5, busy_readers=8, busy_encoders=1), [{"CPU": 1}] * 16),
        (2, Pace(seconds_left=10**5, busy_readers=1, busy_encoders=1), []),
        (0, Pace(seconds_left=10**5, busy_readers=1, busy_encoders=4), [{"CPU": 1}] * 16),
    ],
    ids=["nearly done", "one more", "doubling", "decoding lags", "storage lags", "no GPUs"],
)
def test_a_job_asks_for_more_of_what_holds_it_back(gpus, pace, expected):
    nodes = [node(gpus=gpus)]
    assert capacity_to_request(plan(nodes), nodes, pace) == expected


def test_a_job_of_vectors_and_a_gpu_that_torch_cannot_use_mean_no_gpus():
    assert plan([node(gpus=1)]).uses_gpus
    assert not plan([node(gpus=1)], has_model=False).uses_gpus
    assert not plan([node(unusable_gpus=1)]).uses_gpus


def test_no_more_encoders_start_than_have_work_and_room():
    assert scaler([node(gpus=4)]).encoders() == 4
    assert scaler([node(gpus=4)], tasks=2).encoders() == 2
    assert scaler([node(gpus=4, free_gpus=2.8)]).encoders() == 3
    assert scaler([node(gpus=4, free_gpus=0)]).encoders() == 1


def test_encoders_go_to_the_nodes_by_their_cores():
    small, large = "a" * 56, "b" * 56
    sizing = scaler([node(small, cpus=4), node(large, cpus=12)])
    places = [sizing.place_encoder()["scheduling_strategy"] for _ in range(sizing.encoders())]
    assert sorted(each.node_id for each in places) == [small] * 4 + [large] * 12


def test_a_node_full_of_ray_datas_work_has_room_for_a_plain_task():
    def units(cpus):
        return round(cpus * 10_000)

    for cpus, shards in itertools.product((1, 2, 3, 4), range(4)):
        room = units(cpus) - shards * units(pools.SHARD_CPU)
        for busy in range(room // units(pools.BUSY_CPU) + 1):
            light, left = divmod(room - busy * units(pools.BUSY_CPU), units(pools.LIGHT_CPU))
            assert left >= units(pools.CALL_CPU), (cpus, shards, busy, light)
