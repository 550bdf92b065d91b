import os
import shutil

import pytest

from cluster.local import S3, Cluster


@pytest.fixture(scope="session")
def weed():
    if not shutil.which("weed") and not os.environ.get("CI"):
        pytest.skip("SeaweedFS is not installed")


@pytest.fixture(scope="module")
def s3(weed, tmp_path_factory):
    """A real S3 server, and this process's environment pointed at it."""
    server = S3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    """A head without workers."""
    with Cluster(tmp_path_factory.mktemp("cluster"), s3.environment) as cluster:
        cluster.head = cluster.start_head()
        yield cluster
