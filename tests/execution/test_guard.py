"""The settings that keep a local Ray from contacting other hosts. No Ray is started here."""

import os
from pathlib import Path

import pytest
import ray
from ray._common.usage import usage_lib

from raykb.execution import runtime


def test_ray_starts_with_settings_under_which_it_asks_no_other_host(tmp_path, monkeypatch):
    class InspectedError(Exception):
        pass

    def inspect(address, **options):
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
        assert not usage_lib.usage_stats_enabled()
        assert usage_lib._usage_stats_report_url().startswith("http://127.0.0.1:")
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert (address, options["include_dashboard"]) == ("local", False)
        raise InspectedError

    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: pytest.fail("asked"))
    monkeypatch.setattr(ray, "init", inspect)
    with pytest.raises(InspectedError), runtime.connected():
        pass
    assert Path.home() == tmp_path
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()
