"""Jobs on a cluster whose nodes come and go. The GPUs are stand-ins."""

import contextlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pyarrow.parquet as pq
import pytest
import ray
from ray._private.ray_constants import AUTOSCALER_RESOURCE_REQUEST_CHANNEL
from ray.experimental.internal_kv import _internal_kv_get

import raykb
from benchmarks.scaling import StandIns
from cluster.local import Cluster
from raykb.execution import pool_scaler, ray_private, runtime, waiting
from raykb.execution.engines import Engines
from tests.makers import class_folders, random_vectors, samples, vector_file
from tests.processes import run, wait_until


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, {}) as cluster:
        cluster.start_head()
        yield cluster


@contextlib.contextmanager
def joined(cluster):
    """This process as a driver on the cluster."""
    with (
        mock.patch.dict(os.environ, cluster.environment),
        ray_private.rereading_settings(),
        runtime.connected(),
    ):
        yield


def requested_capacity():
    """The bundles that the autoscaler is to make room for, read from where it reads them."""
    return json.loads(_internal_kv_get(AUTOSCALER_RESOURCE_REQUEST_CHANNEL) or "[]")


@contextlib.contextmanager
def demands():
    """A list that gathers all that the autoscaler is asked for: pending work, and capacity."""
    seen, stopped = [], threading.Event()

    def gather():
        while not stopped.wait(0.5):
            seen.extend(ray_private.pending_reservations() + requested_capacity())

    with ThreadPoolExecutor(1) as pool:
        gathering = pool.submit(gather)
        try:
            yield seen
        finally:
            stopped.set()
        gathering.result()


def bank_with_stages(address):
    stages = []
    return raykb.Bank(address, progress=lambda stage, *_: stages.append(stage)), stages


def in_background(job, *arguments, **options):
    """A future. Its thread does not keep a failed test waiting for a job that is stuck."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(job, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def test_a_job_waits_for_a_node_and_for_what_others_hold(cluster, tmp_path, photos, tiny):
    stand_ins = StandIns(cluster, tmp_path, seconds_an_image=0.01)
    bank, stages = bank_with_stages(tmp_path / "bank")
    with joined(cluster):
        adding = in_background(
            bank.add, vector_file(tmp_path / "v.parquet", random_vectors(9)), encoder="none"
        )
        wait_until(lambda: waiting.FOR_A_NODE in stages)
        assert [list(each) for each in wait_until(ray_private.pending_reservations)] == [["CPU"]]
        stand_ins.add_node()
        assert adding.result(120).added == 9

        class Hog:
            def start(self):
                pass

        hogs = [
            ray.remote(num_cpus=0, num_gpus=1)(Hog).remote(),
            ray.remote(num_cpus=1)(Hog).remote(),
        ]
        ray.get([hog.start.remote() for hog in hogs])
        bank, stages = bank_with_stages(tmp_path / "photo-bank")
        adding = in_background(bank.add, photos, encoder=tiny)
        for reason in (waiting.FOR_A_CPU, waiting.FOR_A_GPU):
            wait_until(lambda reason=reason: reason in stages or adding.done())
            assert not adding.done(), adding.result()
            ray.kill(hogs.pop())
        assert adding.result(120).added == 12


@pytest.mark.slow
def test_only_a_long_job_asks_for_nodes_and_those_that_join_get_work(
    cluster, tmp_path, tiny, monkeypatch
):
    monkeypatch.setattr(pool_scaler, "_MEASURING_SECONDS", 8)
    stand_ins = StandIns(cluster, tmp_path, seconds_an_image=0.05)
    stand_ins.add_node()
    cluster.add_node(gpus=1, within=("env", "CUDA_VISIBLE_DEVICES=no-such-card"))
    bank = raykb.Bank(tmp_path / "bank")
    few = class_folders(tmp_path / "few", each=150)
    with joined(cluster):
        with demands() as asked:
            assert bank.add(few, encoder=tiny).added == 450
        assert requested_capacity() == []
        assert not [each for each in asked if each in ({"CPU": 1}, {"GPU": 1})]
        # The second node's GPU is of no use to torch, so the first one encoded everything.
        assert stand_ins.images() == 450
        assert all(batch["has_gpu"] for batch in stand_ins.batches())
        with demands() as asked:
            assert bank.add(few).added == 0
        assert not [each for each in asked if "GPU" in each]

        monkeypatch.setattr(pool_scaler, "_SECONDS_WORTH_A_NODE", 10)
        stand_ins.forget()
        adding = in_background(bank.add, class_folders(tmp_path / "many", 500, first_seed=1000))
        assert wait_until(requested_capacity, 70, pause=1) == [{"GPU": 1}] * 3
        stand_ins.add_node()
        assert adding.result(200).added == 1500
        assert len({batch["node"] for batch in stand_ins.batches()}) == 2
        wait_until(lambda: not requested_capacity(), 30)


def test_a_call_gets_its_nodes_cores_but_not_its_gpu(cluster, tmp_path):
    def threads():
        import torch

        return torch.get_num_threads()

    def has_gpu():
        from raykb import encoders

        return encoders.has_gpu()

    StandIns(cluster, tmp_path, seconds_an_image=0).add_node(cpus=2)
    with joined(cluster), Engines("ray").start([]) as executor:
        assert executor.submit(threads).get() == 2
        assert [count for _, count in executor.map(lambda _: threads(), range(3))] == [1, 1, 1]
        assert not executor.submit(has_gpu).get()
        assert ray.get(ray.remote(num_gpus=1)(has_gpu).remote())


@pytest.mark.slow
def test_classify_outlasts_a_dead_node_and_a_healthy_job_prints_no_warning(cluster, tmp_path, tiny):
    stand_ins = StandIns(cluster, tmp_path, seconds_an_image=0.03)
    nodes = [stand_ins.add_node() for _ in range(2)]
    bank, out = tmp_path / "bank", tmp_path / "answers.parquet"
    few = class_folders(tmp_path / "few", each=10)
    added = run("add", bank, few, "--encoder", tiny, **cluster.environment)
    assert added.returncode == 0
    assert not re.search(r"(?i)error|warn|restart|\.cc:", added.stdout + added.stderr)
    assert len(samples(raykb.Bank(bank))) == 30

    stand_ins.forget()
    many = class_folders(tmp_path / "many", each=300)
    classifying = in_background(run, "classify", bank, many, "--out", out, **cluster.environment)
    wait_until(lambda: len({batch["node"] for batch in stand_ins.batches()}) == 2)
    nodes[0].kill()
    assert stand_ins.images() < 900
    assert classifying.result().returncode == 0, classifying.result().stderr
    assert sorted(pq.read_table(out)["uri"].to_pylist()) == sorted(map(str, many.glob("*/*")))
