"""Clients that keep asking a server on this machine while a test does things to it."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from pyarrow import fs


def upload(s3, folder, prefix):
    fs.copy_files(str(folder), f"raykb/{prefix}", destination_filesystem=s3.files)
    return f"s3://raykb/{prefix}"


@contextlib.contextmanager
def traffic(ask, clients=3, pause=0.05, seconds=400):
    """The growing list of what `ask` returned. An exception in a client fails the test."""
    responses, stop, deadline = [], threading.Event(), time.monotonic() + seconds

    def keep_asking():
        while not stop.wait(pause) and time.monotonic() < deadline:
            responses.append(ask())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(keep_asking) for _ in range(clients)]
        try:
            yield responses
        finally:
            stop.set()
    for client in running:
        client.result()


def replicas_on(node, name):
    """The processes of a node that are replicas of the Serve application with that name in it."""
    found = []
    for process in node.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "ServeReplica" in (title := " ".join(process.cmdline())) and name in title:
                found.append(process)
    return found
