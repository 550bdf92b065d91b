"""Running raykb as its users do, in processes of its own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil

RAYKB = [sys.executable, "-m", "raykb"]
TOKEN, READ_TOKEN = "token-for-tests", "read-token-for-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(pause)
    return result


def memory_of(process, figure):
    """Bytes, as Linux counts them: VmRSS is what a process holds now, and VmHWM its peak."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(figure))


def reset_peak(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def run(*arguments, timeout=400, **environment):
    command = [*RAYKB, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=timeout
    )


def result_of(*arguments, **environment):
    done = run(*arguments, "--json", **environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Started(subprocess.Popen):
    """A command in a session of its own, whose descendants can be found after it has gone."""

    def __init__(self, *arguments, **environment):
        self.mark = uuid.uuid4().hex
        super().__init__(
            [*RAYKB, *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            # Ray's workers would overwrite their environment with their title.
            env=os.environ | environment | {"STARTED_BY": self.mark, "SPT_NOENV": "1"},
            start_new_session=True,
            # A shell's background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    def family(self):
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("STARTED_BY") == self.mark]

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)
        return self.wait(90)

    def __exit__(self, *details):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        super().__exit__(*details)


def client_for(port, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False
    )


@contextlib.contextmanager
def serving(bank, *options, **environment):
    """An HTTP client of `raykb serve`, which must stop cleanly afterwards."""
    port = free_port()
    environment = {"RAYKB_TOKEN": TOKEN, "RAYKB_READ_TOKEN": READ_TOKEN} | environment
    with Started("serve", bank, "--port", port, "--json", *options, **environment) as server:
        assert json.loads(server.stdout.readline())["url"] == f"http://127.0.0.1:{port}"
        try:
            with client_for(port) as client:
                client.server = server
                yield client
        finally:
            status = server.press_ctrl_c()
        assert (status, server.family()) == (0, [])
