"""Running a command as its user would, and what that cost."""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

RAYKB = [sys.executable, "-m", "raykb"]


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # Of the command's own process, without those that it starts.
    output: str

    @property
    def result(self):
        return json.loads(self.output)


def run(*command, **environment):
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(map(str, command), stdout=output, env=os.environ | environment)
        while process.poll() is None:
            peak = max(peak, peak_memory(process.pid))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"{command} failed")
        output.seek(0)
        return Run(seconds, peak, output.read())


def peak_memory(pid):
    """The kernel's high-water mark of resident memory, so Linux only."""
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) * 1024 for line in status if "VmHWM" in line), 0)
