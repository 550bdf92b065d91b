"""The `import_path` of a Serve config is `raykb.serving.router:application`."""

from typing import Any

from raykb.io import storage
from raykb.serving.deployments import router
from raykb.serving.settings import Settings


def application(arguments: dict[str, Any]) -> Any:
    """Builds the server for `serve deploy` and KubeRay. The arguments are those of `Settings`."""
    addresses: dict[str, Any] = {
        name: storage.resolve(arguments[name])
        for name in ("bank", "log_answers")
        if arguments.get(name)
    }
    # Both send traffic as soon as the router has started, so its start waits for the shards.
    return router.bind(Settings(**arguments | addresses), tokens=None, wait_for_shards=True)
