from types import SimpleNamespace

import pytest

import raykb
from tests.makers import class_folders
from tests.processes import serving, wait_until


@pytest.fixture(scope="session")
def server(tmp_path_factory, tiny):
    """One for all these tests, as it takes a while to start."""
    folder = tmp_path_factory.mktemp("served")
    bank = raykb.Bank(folder / "shop", engine="local")
    version = bank.add(class_folders(folder / "photos"), encoder=tiny).version
    with serving(bank.address, "--shards", 2, "--log-answers", folder / "log.jsonl") as client:
        yield SimpleNamespace(bank=bank, client=client, folder=folder, first=version)


@pytest.fixture
def served(server):
    """The server's bank, with four pictures each of red, green and blue."""
    if server.bank.info()["version"] != server.first:
        server.first = server.bank.restore(server.first).version
        wait_until(lambda: server.client.get("/v1/bank").json()["version"] == server.first)
    return server.bank


@pytest.fixture
def client(server, served):
    return server.client
