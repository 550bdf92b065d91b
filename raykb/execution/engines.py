"""Choosing where a job runs: in this process, on a Ray that raykb starts, or on a cluster."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from raykb.errors import RaykbError
from raykb.execution.executor import Executor
from raykb.execution.local import LocalExecutor
from raykb.execution.steps import Timings
from raykb.progress import Progress, silent

ENGINES = ("auto", "local", "ray")
# Starting Ray takes about as long as encoding 200 images on two cores.
_IMAGES_WORTH_RAY = 2000
_VOTES_WORTH_RAY = 100_000


@dataclass(frozen=True)
class Engines:
    choice: str = "auto"
    ray_address: str | None = None
    progress: Progress = silent  # Is told what a job on a cluster waits for.
    local: LocalExecutor = field(default_factory=LocalExecutor)

    def __post_init__(self) -> None:
        if self.choice not in ENGINES:
            raise RaykbError(f"There is no engine {self.choice!r}. Choose {', '.join(ENGINES)}.")
        if self.choice == "local" and self.ray_address:
            raise RaykbError("--engine local joins no cluster. Drop it, or drop --address.")

    def for_a_new_job(self) -> "Engines":
        """The same engines, with the timings of earlier jobs forgotten."""
        self.local.timings = Timings()
        return self

    @contextlib.contextmanager
    def start(self, paths: Iterable[str]) -> Iterator[Executor]:
        """The executor for a job whose size is not known yet: Ray's only if the user chose Ray.

        Its workers must be able to read `paths`.
        """
        with (
            self._on_ray() if self._is_ray_chosen() else contextlib.nullcontext(self.local) as first
        ):
            self._check_visible(first, paths)
            yield first

    @contextlib.contextmanager
    def resized(
        self, first: Executor, paths: Iterable[str], images: int, votes: int = 0
    ) -> Iterator[Executor]:
        """The executor for the rest of a job, now that its size is known.

        It has so many images to encode, and so many votes to hold on vectors that it was given.
        """
        is_large = images >= _IMAGES_WORTH_RAY or votes >= _VOTES_WORTH_RAY
        moves = is_large and first is self.local and self.choice == "auto"
        with self._on_ray() if moves else contextlib.nullcontext(first) as executor:
            self._check_visible(executor, paths)
            yield executor

    def _is_ray_chosen(self) -> bool:
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        named = self.choice == "ray" or self.ray_address or os.environ.get("RAY_ADDRESS")
        return self.choice != "local" and bool(named or running)

    @contextlib.contextmanager
    def _on_ray(self) -> Iterator[Executor]:
        from raykb.execution import runtime
        from raykb.execution.ray_executor import RayExecutor

        with (
            runtime.connected(self.ray_address),
            contextlib.closing(RayExecutor(self.local.timings, self.progress)) as executor,
        ):
            yield executor

    def _check_visible(self, executor: Executor, paths: Iterable[str]) -> None:
        if executor is not self.local:
            from raykb.execution import runtime

            runtime.check_visible(paths)
