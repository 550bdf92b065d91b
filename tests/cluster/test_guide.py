"""The commands of docs/cluster.md, run as they stand there, on the clothing photos."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from raykb import encoders
from tests.cluster.traffic import traffic
from tests.processes import client_for, wait_until

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
START, SUBMIT, REINDEX, *_ = re.findall(
    r"(?s)```sh\n(.*?)```", (ROOT / "docs/cluster.md").read_text()
)
PREAMBLE = "\n".join(SUBMIT.splitlines()[:2]) + "\n"
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def checkout(weed, data, tmp_path_factory):
    """A folder like the checkout with the user's photos in it, and the local cluster running."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(data / "clothing", folder / "photos")
    for name in ("cluster", "jobs", "raykb"):
        shutil.copytree(ROOT / name, folder / name)
    command = ["bash", "-c", f"exec {START}"]
    environment = os.environ | ENVIRONMENT
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as script:
        try:
            assert script.stdout.readline().startswith(b"Ready")
            yield folder
        finally:
            script.terminate()


def shell(folder, script):
    return subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def settings(checkout):
    return dict(re.findall(r"export (\w+)=(.*)", (checkout / ".cluster/env").read_text()))


@pytest.fixture(scope="module")
def submitted(checkout):
    done = shell(checkout, SUBMIT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_jobs_give_the_results_of_a_local_run(submitted, settings, clothing, data):
    files = fs.S3FileSystem(
        access_key=settings["AWS_ACCESS_KEY_ID"],
        secret_key=settings["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=settings["AWS_ENDPOINT_URL"],
        region=settings["AWS_REGION"],
    )
    rows = pq.read_table("raykb/answers.parquet", filesystem=files).to_pylist()
    local = clothing.classify(data / "clothing/test")
    for row, answer in zip(rows, local, strict=True):
        assert (Path(row["uri"]).name, row["label"]) == (Path(answer.uri).name, answer.label)
        assert [n["id"] for n in row["neighbors"]] == [n.id for n in answer.neighbors]
    assert settings["AWS_SECRET_ACCESS_KEY"] not in submitted


def test_a_healthy_jobs_log_has_no_error_or_warning(submitted):
    assert not re.findall(r".*(?:max_restarts|ERROR|WARNING|Warning|\.cc:).*", submitted)


def test_a_job_runs_the_shipped_code_and_fails_loudly(submitted, checkout):
    failed = shell(
        checkout, PREAMBLE + "$submit python eval.py s3://raykb/shop --report report.html"
    )
    assert failed.returncode != 0
    assert "report.html would be written to the Ray job's working folder" in failed.stdout
    where = shell(checkout, PREAMBLE + "$submit python -m pydoc raykb.limits")
    assert "py_modules_files" in where.stdout


def is_ready(client):
    try:
        return client.get("/readyz").is_success
    except httpx.ConnectError:
        return False


def test_a_reindex_under_load_fails_no_request_and_mixes_no_encoders(submitted, checkout, settings):
    stored = next((checkout / "photos/train/hat").iterdir())
    files = {"image": stored.read_bytes()}
    with client_for(8000, settings["RAYKB_TOKEN"]) as client:
        wait_until(lambda: is_ready(client), pause=1)
        assert client.get("/v1/bank").json()["encoder"] == encoders.DEFAULT
        with traffic(
            lambda: client.post("/v1/classify?k=1", files=files), 2, pause=0.5
        ) as responses:
            done = shell(checkout, PREAMBLE + REINDEX)
            assert done.returncode == 0, done.stdout
            wait_until(lambda: "resnet18" in client.get("/v1/bank").json()["encoder"], pause=0.5)
            moved = len(responses)
            wait_until(lambda: len(responses) > moved + 10)

    assert {response.status_code for response in responses} == {200}
    answers = [response.json()["predictions"][0] for response in responses]
    assert len({answer["version"] for answer in answers}) > 1
    # Both encoders give 512 numbers. Only a query and a bank of the same one meet at distance 0.
    assert max(answer["neighbors"][0]["distance"] for answer in answers) < 1e-4
