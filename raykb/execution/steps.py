"""A step maps Arrow batches to Arrow batches. The same steps run in this process and on Ray."""

import contextlib
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa


class Step:
    """One stage of a pipeline. It must pickle, and is timed under its class's name."""

    least_rows = 1  # Smaller batches are joined before the step gets them, where there are more.

    def __call__(self, batch: pa.Table) -> Iterable[pa.Table]:
        raise NotImplementedError


class ModelStep(Step):
    """A step that holds a model, and so runs in a process that lasts for the whole job."""

    def start(self, threads: int | None) -> None:
        """Called once in that process, before the first batch."""
        raise NotImplementedError


class Timings:
    """The seconds that a job spent in each step, added up over all of its workers."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for name, spent in seconds.items():
                self._seconds[name] += spent

    def seconds(self) -> dict[str, float]:
        return dict(self._seconds)

    @contextlib.contextmanager
    def of(self, work: Any) -> Iterator[None]:
        """Times a block under the name of a step or function, or under a text."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add({name_of(work): time.perf_counter() - start})


def name_of(work: Any) -> str:
    if isinstance(work, str):
        return work
    work = getattr(work, "func", work)  # Of a `functools.partial`.
    name = getattr(work, "__name__", type(work).__name__)
    return " ".join(re.findall("[A-Z]?[a-z]+", name)).lower()


def apply(
    steps: Sequence[Step], batches: Iterable[pa.Table], timings: Timings
) -> Iterator[pa.Table]:
    """Passes the batches through each step in turn, one batch at a time."""
    for step in steps:
        batches = _through(step, batches, timings)
    return iter(batches)


def split_at_model(steps: Sequence[Step]) -> tuple[list[Step], ModelStep | None, list[Step]]:
    """The steps before the one that holds a model, that step if there is one, and those after."""
    for number, step in enumerate(steps):
        if isinstance(step, ModelStep):
            return list(steps[:number]), step, list(steps[number + 1 :])
    return list(steps), None, []


def _through(step: Step, batches: Iterable[pa.Table], timings: Timings) -> Iterator[pa.Table]:
    for batch in _joined(batches, step.least_rows):
        with timings.of(step):
            outputs = iter(step(batch))
        while True:
            with timings.of(step):
                output = next(outputs, None)
            if output is None:
                break
            yield output


def _joined(batches: Iterable[pa.Table], least_rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for batch in filter(len, batches):
        waiting.append(batch)
        if sum(map(len, waiting)) >= least_rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
