"""Keeps an output from overwriting anything but an earlier output of the same kind."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.sources.walking import is_image, walk


@dataclass(frozen=True)
class OutputKind:
    name: str  # Completes the message "FILE exists, and is no earlier …".
    suffixes: tuple[str, ...]  # Empty if any will do.
    recognises: Callable[[str], bool]  # Whether the file at an address, never empty, is one.


def check(
    given: str | os.PathLike[str],
    kind: OutputKind,
    *,
    inputs: Iterable[object] = (),
    bank: Snapshot | None = None,
) -> str:
    """Returns the address of an output, or raises an error if writing there would lose something.

    Args:
        given: The path that the user gave.
        kind: What is to be written there.
        inputs: What the job reads. Anything but a path is ignored.
        bank: The bank that the job uses, whose sources are protected too.
    """
    address = storage.resolve(given)
    if kind.suffixes and storage.suffix(address) not in kind.suffixes:
        raise RaykbError(
            f"Can't tell the format of {address}. It should end in {' or '.join(kind.suffixes)}."
        )
    storage.check_lasting(address)
    existing = storage.find(address)
    _check_outside_banks(address)
    if not existing:
        return address
    if existing.is_folder:
        raise RaykbError(f"{address} is a folder. Name the file to write.")

    paths = {storage.resolve(each) for each in inputs if isinstance(each, str | os.PathLike)}
    for whose, sources in (("", paths), (" of the bank", _sources_of(bank) if bank else ())):
        if source := next((each for each in sources if _reads(each, address)), None):
            raise RaykbError(
                f"Writing {address} would overwrite the source {source}{whose}. Name another file."
            )
    if existing.size and not kind.recognises(address):
        raise RaykbError(
            f"{address} exists, and is no earlier {kind.name}. Name another file, or delete it."
        )
    return address


def check_folder(given: str | os.PathLike[str], *, inputs: Iterable[str]) -> str:
    """The address of a folder for output, if it is outside all banks and is no source."""
    address = storage.resolve(given)
    storage.check_lasting(address)
    if _is_bank(address):
        raise RaykbError(f"{address} is a bank. Name a place beside it.")
    _check_outside_banks(address)
    if storage.find(address) and any(_is_same(source, address) for source in inputs):
        raise RaykbError(f"{address} is a source of this job. Name another folder.")
    return address


def first_bytes(address: str, count: int) -> bytes:
    with contextlib.closing(storage.Reader(address)) as file:
        return file.read(count)


def parquet_schema(address: str) -> pa.Schema:
    """The file's schema, or an empty one if it is not Parquet."""
    with contextlib.closing(storage.Reader(address)) as file:
        try:
            return pq.read_schema(file)
        except (pa.ArrowException, OSError):
            return pa.schema([])


def _check_outside_banks(address: str) -> None:
    """Refuses a path in a bank, where it might replace a bank's file and would escape purges."""
    folder = address if storage.is_s3(address) else os.path.realpath(address)
    while (folder := folder.rpartition("/")[0]) not in ("", "s3:/"):
        if _is_bank(folder):
            raise RaykbError(f"{address} is inside the bank {folder}. Name a place beside it.")


def _is_bank(folder: str) -> bool:
    try:
        return bool(storage.find(f"{folder}/_versions") and Snapshot.find(folder))
    except RaykbError:  # The credentials may not allow a look at this part of the bucket.
        return False


def _sources_of(bank: Snapshot) -> Iterator[str]:
    """The sources of this version's samples, and of the latest version's."""
    latest = bank.latest()
    for version in [bank] if latest is bank else [bank, latest]:
        for table in version.scan(["locations"], notes=True):
            locations = table["locations"].combine_chunks().flatten()
            yield from locations.field("source").unique().to_pylist()


def _reads(source: str, file: str) -> bool:
    """True if the source is that file, or a folder of shards of which it is one."""
    if _is_same(source, file):
        return True
    if storage.suffix(file) != ".parquet":
        return False
    if storage.is_s3(source):
        holds_it = file.rpartition("/")[0].rstrip("/") == source
    else:
        holds_it = os.path.isdir(source) and any(
            _is_same(os.path.join(source, name), file)
            for name in storage.with_retries(source, lambda: os.listdir(source))
            if storage.suffix(name) == ".parquet"
        )
    return holds_it and not any(is_image(each) for each, _ in walk(source))


def _is_same(one: str, other: str) -> bool:
    """True for one file, which on a disk may have links and several spellings of its path."""
    if storage.is_s3(one) or storage.is_s3(other):
        return one == other
    return os.path.exists(one) and os.path.samefile(one, other)
