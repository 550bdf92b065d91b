"""Values in Ray's object store, and Ray's errors as raykb's."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray

from raykb.errors import LostWorkError, OutdatedError, RaykbError
from raykb.execution import nodes

_DEATHS = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.LocalRayletDiedError,
)


@dataclass(frozen=True)
class RayRef:
    object_ref: Any

    def get(self) -> Any:
        with explaining():
            return ray.get(self.object_ref)

    def is_ready(self, within_seconds: float = 0) -> bool:
        ready, _ = ray.wait([self.object_ref], timeout=within_seconds, fetch_local=False)
        return bool(ready)


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Lets a worker's own error through as it was raised, and puts any other in one line."""
    try:
        yield
    except ray.exceptions.RayError as error:
        cause: BaseException = error
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        if isinstance(cause, ray.exceptions.RaySystemError):  # Such as from unpickling a snapshot.
            cause = cause.client_exc
        if isinstance(cause, RaykbError | OutdatedError):
            raise cause from None
        last_line = str(error).strip().splitlines()[-1]
        kind = LostWorkError if _is_lost_work(cause) else RaykbError
        raise kind(f"The job failed on Ray: {last_line}\nRay's logs have the details.") from error


def _is_lost_work(cause: BaseException) -> bool:
    if isinstance(cause, ray.exceptions.ObjectLostError):
        return True
    # A process that died while all nodes live has crashed, and would crash again.
    return isinstance(cause, _DEATHS) and nodes.has_lost_one()
