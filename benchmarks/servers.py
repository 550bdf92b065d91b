"""Starting a server for a benchmark, and talking to it."""

import contextlib
import os
import secrets
import socket
import subprocess

import httpx

from benchmarks.harness import RAYKB


@contextlib.contextmanager
def started(*command):
    """A client of a command that takes its port last, and prints a line when it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex(16)
    with subprocess.Popen(
        map(str, (*command, port)),
        env=os.environ | {"RAYKB_TOKEN": token},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            assert server.stdout.readline(), "the server did not start"
            settings = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=600, **settings
            ) as client:
                yield client
        finally:
            server.terminate()


def served(bank, shards=2):
    return started(*RAYKB, "serve", bank, "--shards", shards, "--json", "--port")


def ask(client, method, path, **request):
    return client.request(method, path, **request).raise_for_status().json()
