"""Results for standard output, and progress for standard error."""

import contextlib
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console

import raykb
from raykb.progress import Progress

if TYPE_CHECKING:
    from raykb.bank.similar_labels import SimilarLabel
    from raykb.edits.editor import EditResult

_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
_LOG_SECONDS = 15
UNCALIBRATED = (
    "No confidence is given: that takes two classes, and 50 samples in classes with two or more "
    "different images. A class without an image never has one."
)


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}%}"


def as_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, ensure_ascii=False))


def printable(text: object) -> str:
    """Escapes control characters, so that a label or file name can't restyle the terminal."""
    return re.sub(_CONTROL, lambda found: repr(found[0])[1:-1], str(text))


def pastable(command: str) -> str:
    """Writes a quoted command's control characters in the $'…' form that a shell reads back."""

    def escaped(found: re.Match[str]) -> str:
        return "'$'" + "".join(f"\\x{byte:02x}" for byte in found[0].encode()) + "''"

    return re.sub(_CONTROL, escaped, command)


def short_path(address: str) -> str:
    """Leaves the current folder off the start of a path."""
    return address.removeprefix(os.getcwd() + os.sep)


def note(text: str) -> None:
    """Prints a remark to standard error, apart from the results."""
    print(text, file=sys.stderr)


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    numbers: int = 0,
    most: int = 30,
    rest: str = "--json",
) -> None:
    """Prints aligned columns.

    Args:
        header: The names of the columns.
        rows: The cells of each row.
        numbers: How many of the last columns align right.
        most: The most rows to print. JSON output is never cut.
        rest: The option or file that lists the rows which were cut.
    """
    rows = list(rows)
    lines = [[printable(cell) for cell in row] for row in (header, *rows[:most])]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for number, (cell, width) in enumerate(zip(line, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            cells.append(gap + cell if number >= len(header) - numbers else cell + gap)
        print("  ".join(cells).rstrip())
    if len(rows) > most:
        print(f"… and {len(rows) - most:,} more; {rest} lists them all")


def label_counts(labels: dict[str, int], heading: str) -> None:
    rows = ((label, f"{count:,}") for label, count in sorted(labels.items()))
    table(["Label", heading], rows, numbers=1)


def rejections(rejected: Sequence[dict[str, str]]) -> None:
    if rejected:
        print()
        table(["Rejected", "Reason"], ((each["uri"], each["reason"]) for each in rejected))


def similar_labels(found: Sequence["SimilarLabel"], most: int = 30) -> None:
    for each in found[:most]:
        print(f"\nThe new label {each.label!r} looks like {each.like!r}. If they are one class:")
        print(f"  {pastable(each.command)}")
    if len(found) > most:
        print(f"… and {len(found) - most:,} more; --json lists them all")


def edit_result(edited: "EditResult", *, verb: str, bank: str, dry_run: bool, json: bool) -> None:
    """Prints what an edit changed, and the command that undoes it."""
    if json:
        return as_json(edited.to_dict())
    if edited.skipped:
        rows = ((each.row, each.id, each.reason) for each in edited.skipped)
        table(["Skipped", "Sample", "Because"], rows)
        print()
    count = f"{edited.changed:,} sample{'' if edited.changed == 1 else 's'}"
    if dry_run:
        print(f"Dry run, nothing written: {count} would be {verb}.")
    elif edited.version == edited.previous:
        print(f"Nothing to change in version {edited.version}.")
    else:
        print(f"Version {edited.version}: {count} {verb}.")
        note(f"To undo: raykb restore {shlex.quote(bank)} {edited.previous}")
    similar_labels(edited.similar_labels)


def _count(done: int, total: int | None) -> str:
    if total:
        return f"{done:,} of {total:,}"
    return f"{done:,}" if done else ""


class _ProgressLog:
    """Progress as occasional lines, for a log file."""

    def __init__(self) -> None:
        self._next_line_at = time.monotonic() + _LOG_SECONDS
        self._finished_stage = ""

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        has_just_ended = done != 0 and done == total and stage != self._finished_stage
        if has_just_ended or time.monotonic() > self._next_line_at:
            note(f"{stage} {_count(done, total)}")
            self._next_line_at = time.monotonic() + _LOG_SECONDS
            self._finished_stage = stage if has_just_ended else self._finished_stage


class _ProgressBar:
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._stage = ""
        self._task = display.add_task("", visible=False)

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if stage != self._stage:
            self._display.remove_task(self._task)
            self._stage, self._task = stage, self._display.add_task(stage, total=total, count="")
        self._display.update(self._task, completed=done, total=total, count=_count(done, total))


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    """Yields a progress callback: a bar on a terminal, or else occasional lines."""
    if not sys.stderr.isatty():
        yield _ProgressLog()
        return
    columns = "{task.description}", bars.BarColumn(), "{task.fields[count]}"
    with bars.Progress(
        *columns,
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as display:
        yield _ProgressBar(display)


@contextlib.contextmanager
def job(bank: str, engine: str, address: str | None, timings: bool) -> Iterator["raykb.Bank"]:
    """A bank whose job shows its progress, and at the end its timings if they are wanted."""
    with progress() as display:
        opened = raykb.Bank(bank, engine=engine, ray_address=address, progress=display)
        yield opened
    if timings:
        note("Seconds by step, added up over the workers:")
        for step, seconds in opened.timings.items():
            note(f"{seconds:10.2f}  {step}")
