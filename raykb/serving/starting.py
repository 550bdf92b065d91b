"""`serve`: checks what can be checked without Ray, and then starts the server."""

import os
from collections.abc import Callable
from typing import Any

from raykb.analysis import output_kinds, overwriting
from raykb.bank.snapshot import Snapshot
from raykb.io import storage
from raykb.progress import Progress
from raykb.serving.settings import Settings


def start(
    bank: Snapshot,
    settings: Settings,
    progress: Progress,
    *,
    host: str,
    port: int,
    ray_address: str | None,
    on_ready: Callable[[dict[str, Any]], None],
) -> None:
    from raykb.serving.deployments.server import serve  # Imports Ray.

    log = settings.log_answers
    if log and not storage.is_s3(log):  # On S3 each write makes a new file.
        file = os.path.join(log, "answers.jsonl") if os.path.isdir(log) else log
        overwriting.check(file, output_kinds.LOG, bank=bank)
    progress("Starting the server")
    serve(settings, host, port, ray_address, on_ready)
