"""What a pipeline may ask of the place where it runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.steps import Step, Timings
from raykb.shards.sharded_bank import ShardedBank

Item = TypeVar("Item")
Value = TypeVar("Value")
Summary = TypeVar("Summary")
Held = TypeVar("Held", covariant=True)

# The column of a work list that says how much work each row is, counted in images to encode.
WEIGHT = "weight"


class Ref(Protocol[Held]):
    """A value that may still be in the making, or on another node. Passing a ref moves no data."""

    def get(self) -> Held:
        """Waits for the value, and brings it to this process."""

    def is_ready(self, within_seconds: float = 0) -> bool: ...


@dataclass(frozen=True)
class LocalRef(Generic[Value]):
    value: Value

    def get(self) -> Value:
        return self.value

    def is_ready(self, within_seconds: float = 0) -> bool:
        return True


class WorkList(NamedTuple):
    """A table with a row for each thing to read, which the executor cuts into tasks."""

    table: Ref[pa.Table]
    rows: int
    weight: float  # The sum of its column WEIGHT.


class Batch(NamedTuple):
    """What the last step gave, left where it was made."""

    table: Ref[pa.Table]
    rows: int


class UntilFailure(Generic[Item]):
    """Iterates until the items end or fail, so that the work in hand can be finished first."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = items
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[Item]:
        try:
            yield from self._items
        except (RaykbError, KeyboardInterrupt) as error:
            self._failure = error

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


class Executor(Protocol):
    """Functions, steps and items must pickle. A function may run twice if its node is lost."""

    timings: Timings

    @property
    def workers(self) -> int:
        """How many tasks can run at once."""

    def run(
        self,
        work: Sequence[WorkList],
        steps: Sequence[Step],
        weight_bytes: int,
        *,
        ordered: bool = False,
    ) -> Iterator[Batch]:
        """Streams the rows of the work lists through the steps.

        `weight_bytes` is the memory that one unit of WEIGHT takes between the steps.
        """

    def share(self, value: Value) -> Ref[Value]:
        """Makes a value readable by all workers, with one copy for each node."""

    def submit(self, function: Callable[[], Value], near: Sequence[Ref[object]] = ()) -> Ref[Value]:
        """Calls a function on a worker, once the values of `near` exist and on their node."""

    def map(
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        near: Callable[[Item], Sequence[Ref[object]]] = lambda item: (),
    ) -> Iterator[tuple[Item, Value]]:
        """Calls a function on workers for each item, a few at a time, and yields them in order.

        If `items` fails or is interrupted, the calls that are under way are yielded first.
        """

    def spread(
        self, function: Callable[[Item], tuple[Value, Summary]], items: Sequence[Item]
    ) -> list[tuple[Ref[Value], Ref[Summary]]]:
        """Starts a call for each item, and returns at once. Each gives a value and its summary."""

    def sharded(self, bank: Snapshot, shards: int | None) -> ShardedBank:
        """That version, in shards that last as long as the executor."""
