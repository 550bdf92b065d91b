"""What the server tells Prometheus, through the metrics port of its Ray node."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from ray.util.metrics import Counter, Gauge, Histogram

from raykb.shards.parts import ShardStatus

_SECONDS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]


class RayMetrics:
    def __init__(self) -> None:
        self._requests = Counter("raykb_requests", "Requests answered.", ("route", "status"))
        self._stages = Histogram("raykb_stage_seconds", "Time by stage.", _SECONDS, ("stage",))
        self._version = Gauge("raykb_bank_version", "The version that answers come from.")
        self._behind = Gauge("raykb_bank_behind", "1 while the server can't follow its bank.")
        self._rows = Gauge("raykb_shard_rows", "Samples in each shard.", ("shard",))

    def count_request(self, route: str, status: int) -> None:
        self._requests.inc(tags={"route": route, "status": str(status)})

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._stages.observe(time.perf_counter() - start, {"stage": stage})

    def set_served(self, version: int, shards: Sequence[ShardStatus], *, is_behind: bool) -> None:
        self._version.set(version)
        self._behind.set(int(is_behind))
        for number, shard in enumerate(shards):
            self._rows.set(shard.labels.total(), {"shard": str(number)})
