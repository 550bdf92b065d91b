"""Runs a Ray head, worker nodes and a SeaweedFS S3 server on this machine, until interrupted."""

import argparse
import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from pyarrow import fs

from raykb.execution.runtime import local_settings, shadow_home

BUCKET = "raykb"
# Each node has a loopback address of its own. Ray would swap 127.0.0.1 for the network's address.
_HEAD = "127.0.0.2"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Service:
    """A program with all that it starts, logging to a file."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command,
                env=os.environ | environment | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + 180
        while text not in self.log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"It did not start. {self.log} ends:\n{self.log.read_text()[-2000:]}"
                )
            time.sleep(0.1)

    def family(self) -> list[psutil.Process]:
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self) -> None:
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class S3:
    """SeaweedFS on loopback, with its telemetry off and keys of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._service: Service | None = None
        names = "master", "volume", "filer", "s3"
        flags = [f"{name}.port{kind}" for name in names for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self) -> None:
        if not (weed := shutil.which("weed")):
            sys.exit("SeaweedFS's `weed` is not on the PATH. conda-forge has it as seaweedfs.")
        key, secret = (
            self.environment[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        )
        identity = {
            "name": "raykb",
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3").mkdir(mode=0o700, exist_ok=True)
        (config := self._folder / "s3/s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(weed, "server", f"-dir={config.parent}", f"-s3.config={config}"),
            *"-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none".split(),
            *"-filer -s3 -s3.port.iceberg=0 -s3.iam=false -volume.preStopSeconds=0".split(),
            *"-master.volumeSizeLimitMB=1024 -volume.max=64".split(),
            *(f"-{flag}={port}" for flag, port in self._ports.items()),
        ]
        self._service = Service(command, {}, self._folder / "s3.log")
        self._service.wait_for("Start Seaweed S3 API Server")
        self.files = fs.S3FileSystem(
            access_key=key,
            secret_key=secret,
            region=self.environment["AWS_REGION"],
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=8),
        )
        self.files.create_dir(BUCKET)

    def stop(self) -> None:
        if self._service:
            self._service.kill()


class Cluster(contextlib.ExitStack):
    """A head without CPUs, as in production, so that all work lands on the nodes added."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        super().__init__()
        self._folder = folder
        self._count = 0
        # Short, because Ray keeps sockets there.
        self._temporary = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray-")))
        port, dashboard, self.metrics_port = free_ports(3)
        self._head_ports = f"--port={port}", f"--dashboard-port={dashboard}"
        self._settings = local_settings(self.enter_context(shadow_home())) | environment
        self.address = f"{_HEAD}:{port}"
        # What a shell needs to use the cluster.
        self.environment = environment | {
            "RAY_ADDRESS": self.address,
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            "RAY_DASHBOARD_ADDRESS": f"http://127.0.0.1:{dashboard}",
            **{name: value for name, value in self._settings.items() if name.startswith("RAY_")},
        }

    def start_head(self) -> Service:
        head = "--head", "--num-cpus=0", "--dashboard-host=127.0.0.1"
        return self._start(*head, *self._head_ports, f"--metrics-export-port={self.metrics_port}")

    def add_node(
        self,
        cpus: int = 1,
        gigabytes: float = 4,
        within: tuple[str, ...] = (),
        gpus: int | None = None,
    ) -> Service:
        """The numbers are what the node declares to Ray. `within` is a command to run it under."""
        resources = [f"--num-cpus={cpus}", f"--memory={int(gigabytes * 1e9)}"]
        if gpus is not None:  # Otherwise Ray counts the machine's.
            resources.append(f"--num-gpus={gpus}")
        return self._start(f"--address={self.address}", *resources, within=within)

    def log_files(self) -> list[Path]:
        """Ray's own, of all nodes."""
        folders = self._temporary.glob("*/session_latest/logs")
        return [file for folder in folders for file in folder.rglob("*") if file.is_file()]

    def _start(self, *options: str, within: tuple[str, ...] = ()) -> Service:
        self._count += 1
        command = [
            *within,
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *options),
            f"--node-ip-address=127.0.0.{1 + self._count}",
            # Nodes that shared one would replace a job's working folder under its driver.
            f"--temp-dir={self._temporary / str(self._count)}",
            *("--min-worker-port=0", "--max-worker-port=0"),
            f"--dashboard-agent-listen-port={free_ports(1)[0]}",
            f"--object-store-memory={2**30}",
        ]
        may_join = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int("--head" not in options))}
        node = Service(command, self._settings | may_join, self._folder / f"node-{self._count}.log")
        self.callback(node.kill)
        node.wait_for("Ray runtime started")
        return node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument(
        "--memory", type=float, default=4, help="GB that each declares (default: 4)"
    )
    parser.add_argument(
        "--folder", type=Path, default=".cluster", help="for S3's data and the logs"
    )
    parser.add_argument("--upload", type=Path, help=f"a folder to copy to s3://{BUCKET}/ITS-NAME")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    s3 = S3(folder)
    token = {"RAYKB_TOKEN": os.environ.get("RAYKB_TOKEN") or secrets.token_hex(24)}
    with contextlib.suppress(KeyboardInterrupt), Cluster(folder, s3.environment | token) as cluster:
        cluster.callback(s3.stop)
        s3.start()
        if upload := arguments.upload:
            target = f"{BUCKET}/{upload.resolve().name}"
            fs.copy_files(str(upload.resolve()), target, destination_filesystem=s3.files)
        cluster.start_head()
        for _ in range(arguments.workers):
            cluster.add_node(max(1, (os.cpu_count() or 1) // arguments.workers), arguments.memory)
        (settings := folder / "env").touch(mode=0o600)
        lines = (
            f"export {name}={shlex.quote(value)}\n" for name, value in cluster.environment.items()
        )
        settings.write_text("".join(lines))
        print(f"Ready; Ctrl-C stops it. In another shell: source {settings}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
