"""Starting and deleting Serve applications, several at once."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import serve

from raykb.errors import RaykbError

START_SECONDS = 900


def start(apps: dict[str, Any]) -> list[Any]:
    """Runs applications under their names, without routes. Returns their handles once all run."""
    targets = [serve.RunTarget(app, name, route_prefix=None) for name, app in apps.items()]
    handles: list[Any] = serve.run_many(targets, wait_for_applications_running=False)
    deadline = time.monotonic() + START_SECONDS
    while True:
        known = serve.status().applications
        waiting = [known[name] for name in apps if known[name].status != "RUNNING"]
        if not waiting:
            return handles
        failed = [app for app in waiting if app.status == "DEPLOY_FAILED"]
        if failed or time.monotonic() > deadline:
            delete(apps)
            [deployment] = (failed or waiting)[0].deployments.values()
            raise RaykbError(f"A replica did not start: {cause_of(deployment.message)}")
        time.sleep(0.2)


def delete(names: Iterable[str]) -> None:
    """Returns once all of them have stopped."""
    with ThreadPoolExecutor(32) as pool:  # Serve waits a second or more for each.
        list(pool.map(serve.delete, names))


def cause_of(error: object) -> str:
    """From another process's traceback, raykb's own message, or else the last line."""
    _, is_ours, rest = str(error).rpartition("raykb.errors.")
    return rest.partition(": ")[2].strip() if is_ours else str(error).strip().rpartition("\n")[2]
