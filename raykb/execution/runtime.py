"""Joining a Ray cluster, or starting a private one for the length of a job."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray

from raykb.errors import RaykbError
from raykb.execution import ray_private
from raykb.io import storage

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_PATHS_TRIED = 1 + 100  # The bank and the first sources. Each node tries them one by one.
_started_here = False


def local_settings(home: str) -> dict[str, str]:
    """The environment in which a Ray head contacts no other host, and suits a small machine."""
    return {
        "HOME": home,  # See `shadow_home`.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # It reports once that it is disabled.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this means: stay on loopback.
        "RAY_AUTH_MODE": "token",  # Some ports listen on every interface all the same.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A worker that reserved no GPU sees none.
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # Busy cores miss the default of 5.
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.25",  # At its usual 0.1 it takes 5% of a core.
        # After its usual second, a reader that waits for the encoders would be ended, and starting
        # the next ones would take a fifth of two cores.
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
    }


@contextlib.contextmanager
def shadow_home() -> Iterator[str]:
    """A home folder that links to all of the user's, and has one file more.

    A Ray head asks the clouds' metadata addresses where it runs unless ray_bootstrap_config.yaml
    is in its home. Workers inherit that home, and still need ~/.aws and the model caches.
    """
    real = Path.home()
    with tempfile.TemporaryDirectory(prefix="raykb-home-") as shadow:
        Path(shadow, "ray_bootstrap_config.yaml").write_text("{}")
        with contextlib.suppress(OSError):  # A service account may have no home to write in.
            (real / ".cache").mkdir(exist_ok=True)
        for entry in real.iterdir() if real.is_dir() else ():
            if not (link := Path(shadow, entry.name)).exists():
                link.symlink_to(entry)
        yield shadow


@contextlib.contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    if ray.is_initialized():
        yield
    elif address := address or os.environ.get("RAY_ADDRESS"):
        with _unobtrusive(), _joined(address):
            yield
    else:
        with _unobtrusive(), _local():
            yield


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    _check_reachable(address)
    # Inside a Ray job the job's own runtime environment ships the code.
    inside_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    code = None if inside_job else {"py_modules": [os.path.dirname(os.path.dirname(__file__))]}
    try:
        with _quiet_core():
            ray.init(address, runtime_env=code, **_QUIET)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise RaykbError(f"Can't join the Ray cluster at {address}: {cause}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _quiet_core() -> Iterator[None]:
    """Around `ray.init`, this makes Ray's C++ code print only what is fatal from then on.

    It would print an error for every restartable pool of Ray Data: that a restart fails if the
    actors' arguments are lost. They can't be, as the driver holds them.
    """
    name = "RAY_BACKEND_LOG_LEVEL"
    level = {name: os.environ.get(name, "fatal")}
    with mock.patch.dict(os.environ, level), tempfile.TemporaryFile() as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            printed.seek(0)
            # Ray announces the level itself, and only that line is left out.
            os.write(2, b"".join(line for line in printed if name.encode() not in line))


def _check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    if "://" in address:
        raise RaykbError(
            f"{address} is not a Ray head's HOST:PORT. "
            "From outside the cluster, send a job with: ray job submit"
        )
    host, _, port = address.rpartition(":")
    if port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise RaykbError(
                f"No Ray cluster answers at {address} ({error}). Check --address or RAY_ADDRESS."
            ) from None


@contextlib.contextmanager
def _local() -> Iterator[None]:
    global _started_here
    me = psutil.Process()
    earlier = set(me.children())
    started: set[psutil.Process] | None = None
    with shadow_home() as home, ray_private.rereading_settings():
        try:
            with mock.patch.dict(os.environ, local_settings(home)):
                ray.init("local", include_dashboard=False, **_QUIET)
            started, _started_here = set(me.children()) - earlier, True
            yield
        finally:
            _started_here = False
            _stop(set(me.children()) - earlier if started is None else started)


def _stop(started: set[psutil.Process]) -> None:
    """Shuts Ray down, and waits for the workers and agents that it leaves to notice."""
    processes = set(started)
    for process in started:
        with contextlib.suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)


@contextlib.contextmanager
def _unobtrusive() -> Iterator[None]:
    """Keeps Ray's remarks off the user's terminal, and its hands off the process's signals."""
    # Ray forks only to start programs, and its advice on tuning is not for our users.
    warnings.filterwarnings("ignore", "lance is not fork-safe")
    warnings.filterwarnings("ignore", module=r"ray\.data\.")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with ray_private.hiding_cluster_events():
            yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def is_private() -> bool:
    return _started_here


def _trouble_with(addresses: list[str]) -> str | None:
    for address in addresses:
        try:
            if not storage.find(address):
                return f"can't see {address}"
        except RaykbError as error:
            return f"failed: {error}"
    return None


def _something_inside(address: str) -> str | None:
    """Where a shared disk is not mounted, its folder may well be there, but empty."""
    if storage.is_s3(address):
        return None
    with contextlib.suppress(OSError), os.scandir(address) as entries:
        # Hidden files may be another writer's, and gone in a moment.
        lasting = (e for e in entries if not e.name.startswith(".") and (e.is_dir() or e.is_file()))
        return next((entry.path for entry in lasting), None)
    return None


def check_visible(addresses: Iterable[str]) -> None:
    """Refuses paths that exist here but not on every node that will do work."""
    if is_private():
        return
    tried = list(addresses)[:_PATHS_TRIED]
    look = ray.remote(num_cpus=0)(_trouble_with)
    addresses = [*tried, *filter(None, map(_something_inside, tried))]
    looks: dict[str, Any] = {
        node["NodeManagerAddress"] + " (" + node["NodeID"][:8] + ")": look.options(
            scheduling_strategy=ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                node["NodeID"],
                soft=True,  # A node that has just died need see nothing.
            )
        ).remote(addresses)
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    for node, answer in looks.items():
        if trouble := ray.get(answer):
            raise RaykbError(
                f"The cluster's node {node} {trouble}\nEvery node needs the same files: "
                "put them on S3 or a shared disk, give each node access, or use --engine local."
            )
