"""`serve`: runs the router until interrupted, then takes everything down."""

import contextlib
import errno
import ipaddress
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray import serve as ray_serve

from raykb.errors import RaykbError
from raykb.execution import runtime
from raykb.serving.deployments import router
from raykb.serving.deployments.options import QUIET_LOGS
from raykb.serving.http import answer_log
from raykb.serving.settings import Settings, Tokens, token_from_environment

_NAME = "raykb"


def serve(
    settings: Settings,
    host: str,
    port: int,
    ray_address: str | None,
    on_ready: Callable[[dict[str, Any]], None],
) -> None:
    _check_port(host, port, joins_cluster=bool(ray_address or os.environ.get("RAY_ADDRESS")))
    if settings.log_answers:
        answer_log.check_writable(settings.log_answers)
    new_token = None if token_from_environment() else secrets.token_urlsafe(24)
    with contextlib.suppress(KeyboardInterrupt), runtime.connected(ray_address):
        _stop_on_sigterm()
        runtime.check_visible([settings.bank])
        with _proxy(host, port):
            tokens = Tokens.of(new_token or token_from_environment())
            app = router.bind(settings, tokens=tokens, wait_for_shards=False)
            loaded = ray_serve.run(app, name=_NAME).loaded.remote().result()
            if isinstance(loaded, RaykbError):
                raise loaded
            # A browser keeps what follows # to itself, so the token reaches no log.
            page = _url(host, port) + (f"/#token={new_token}" if new_token else "/")
            on_ready(loaded | {"url": _url(host, port), "page": page, "token": new_token})
            while True:
                time.sleep(3600)


def _check_port(host: str, port: int, *, joins_cluster: bool) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if joins_cluster and error.errno == errno.EADDRNOTAVAIL:
            return  # It is the head that listens, and that may be another machine.
        cause = str(error.strerror).partition(" (while")[0]
        raise RaykbError(
            f"Can't listen on {host} port {port}: {cause}. Choose another --port or --host."
        ) from None


def _url(host: str, port: int) -> str:
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _stop_on_sigterm() -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextlib.contextmanager
def _proxy(host: str, port: int) -> Iterator[None]:
    """Runs Serve's HTTP proxy on the head, and shuts Serve down afterwards."""
    if ray_serve.status().applications:
        raise RaykbError(
            "This cluster already runs Ray Serve, which has one port for all its applications. "
            "Add raykb to its Serve config, or stop it with: serve shutdown"
        )
    logging.getLogger("ray.serve").disabled = True
    ray_serve.shutdown()  # An idle Serve would keep its old host and port.
    try:
        ray_serve.start("HeadOnly", {"host": host, "port": port}, logging_config=QUIET_LOGS)
    except (RuntimeError, ray.exceptions.RayError) as error:
        ray_serve.shutdown()
        cause = str(error).strip().rpartition("\n")[2]
        raise RaykbError(f"Can't listen on {host} port {port} of the Ray head: {cause}") from None
    try:
        yield
    finally:
        # First the router alone, so that it finishes its open requests while the shards still run.
        ray_serve.delete(_NAME)
        ray_serve.shutdown()
