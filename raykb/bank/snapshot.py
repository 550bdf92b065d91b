"""One version of a bank, for reading."""

import copy
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import lance
import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank import addresses, damage, format_1, schema, settings
from raykb.bank.settings import BankSettings
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.errors import RaykbError, StorageError
from raykb.io import s3, storage

T = TypeVar("T")

ROW = "_rowaddr"  # Lance's name for a fragment's id and an offset in it, packed in 64 bits.


def storage_options(address: str) -> dict[str, str]:
    return s3.lance_options(storage.bucket(address)) if storage.is_s3(address) else {}


def with_retries(
    address: str, action: Callable[[], T], explain: Callable[[str], None] = lambda message: None
) -> T:
    """As `storage.with_retries`, for Lance, which raises some I/O errors as other types.

    `explain` gets a message that points to a damaged file, and may raise a clearer error.
    """

    def attempt() -> T:
        try:
            return action()
        except (OSError, ValueError, RuntimeError) as error:
            if damage.SIGNS.search(str(error)):
                explain(str(error))
                raise StorageError(f"Can't use {address}: {storage.describe(error)}") from None
            if "LanceError(IO)" not in str(error) and "Generic S3 error" not in str(error):
                raise
            raise OSError(error) from None

    return storage.with_retries(address, attempt)


def _dataset_at(address: str) -> lance.LanceDataset | None:
    uri = addresses.for_lance(address)

    def attempt() -> lance.LanceDataset | None:
        try:
            options = storage_options(address)
            # Lance would otherwise fill a gigabyte with the page tables of files it has read.
            return lance.dataset(uri, storage_options=options, metadata_cache_size_bytes=2**26)
        except ValueError as error:
            if "was not found" in str(error):
                return None
            raise

    if not storage.is_s3(address) and not os.path.isdir(address):
        return None
    return with_retries(address, attempt, functools.partial(damage.check_manifest, address))


class Snapshot:
    """Reads give today's columns, whichever format the version is stored in."""

    def __init__(self, address: str, dataset: lance.LanceDataset, root: str) -> None:
        """`root` holds Lance's own files. It differs from the address only in `_find_split`."""
        stored_format = (dataset.schema.metadata or {}).get(schema.FORMAT_KEY)
        if stored_format is None:
            raise RaykbError(f"{address} is a Lance dataset, but not a bank. Choose another path.")
        if int(stored_format) > schema.FORMAT:
            raise RaykbError(f"{address} was written by a newer raykb. Upgrade raykb to open it.")
        self.address = address
        self.root = root
        self.dataset = dataset
        self.version: int = dataset.version
        self.format = int(stored_format)
        self.vector: pa.Field = (
            format_1.vector_field(dataset.schema)
            if self.format == 1
            else dataset.schema.field(schema.VECTOR_COLUMN)
        )
        self.fingerprint = Fingerprint.from_json(self.vector.metadata[FINGERPRINT_KEY])

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens the version for itself, with its own credentials."""
        return _reopened, (self.address, self.version)

    @classmethod
    def find(cls, address: str) -> "Snapshot | None":
        if (dataset := _dataset_at(address)) is not None:
            return cls(address, dataset, address)
        return cls._find_split(address)

    @classmethod
    def _find_split(cls, address: str) -> "Snapshot | None":
        """A bank on S3 whose Lance files raykb 0.1 put at another address than the rest."""
        root = addresses.read_as_url(address)
        if root is None or (dataset := _dataset_at(root)) is None:
            return None
        metadata = dataset.schema.metadata or {}
        if schema.FORMAT_KEY not in metadata or addresses.EXACT_KEY in metadata:
            return None
        if storage.find(f"{address}/_index") or storage.find(f"{address}/_purged"):
            return cls(address, dataset, root)
        raise RaykbError(
            f"raykb 0.1 stored a bank named {address} at {root}, and there is a bank there. "
            f"If you mean that one, call it {root}. Name a new one without #, ? or %."
        )

    @classmethod
    def open(cls, address: str) -> "Snapshot":
        if snapshot := cls.find(address):
            return snapshot
        raise RaykbError(f"There is no bank at {address}. Make one with: raykb add BANK SOURCE")

    @property
    def origin(self) -> bytes:
        """Tells this bank from an earlier one that was deleted at the same address."""
        return bytes(self.dataset.schema.metadata[schema.ORIGIN_KEY])

    def at(self, version: int) -> "Snapshot":
        if version == self.version:
            return self
        return self.followed_by(self.io(lambda: self.dataset.checkout_version(version)))

    def followed_by(self, dataset: lance.LanceDataset) -> "Snapshot":
        """Another version of the same bank."""
        return Snapshot(self.address, dataset, self.root)

    def latest(self) -> "Snapshot":
        return self.at(self.io(lambda: self.dataset.latest_version))

    def unshared(self) -> lance.LanceDataset:
        """A copy for calls on tags and transactions, which fail while another thread uses it."""
        return copy.copy(self.dataset)

    def io(self, action: Callable[[], T]) -> T:
        """Runs a Lance call. It retries passing trouble, and names a file that is damaged."""
        return with_retries(self.address, action, functools.partial(damage.explain, self))

    @functools.cached_property
    def fragments(self) -> list[lance.LanceFragment]:
        """The fragments that hold samples."""
        return [each for each in self.dataset.get_fragments() if self.holds_samples(each)]

    @functools.cached_property
    def notes(self) -> list[lance.LanceFragment]:
        """The other fragments. Their rows are of samples that are removed or away."""
        return [each for each in self.dataset.get_fragments() if not self.holds_samples(each)]

    def holds_samples(self, fragment: lance.LanceFragment) -> bool:
        """A fragment of notes has no file for the thumbnails. Staged vectors have no notes."""
        if not (thumbnail := self.dataset.lance_schema.field("thumbnail")):
            return True
        return any(thumbnail.id() in file.fields for file in fragment.metadata.files)

    @functools.cached_property
    def field_ids(self) -> tuple[int, ...]:
        """Lance's numbers for the columns. A data file suits only versions that have the same."""
        return tuple(field.id() for field in self.dataset.lance_schema.fields())

    @functools.cached_property
    def settings(self) -> BankSettings:
        if self.format == 1:
            return self.io(lambda: format_1.read_settings(self.notes, self.fingerprint))
        if not (path := settings.path_in(self.dataset.schema)):
            return BankSettings()
        try:
            return settings.read(f"{self.root}/{path}")
        except (StorageError, OSError, ValueError) as error:
            damage.check_files(self, {path: "is damaged"} if isinstance(error, ValueError) else {})
            raise

    def count(self) -> int:
        return sum(fragment.metadata.num_rows for fragment in self.fragments)

    def require_samples(self, least: int = 1) -> None:
        if (count := self.count()) < least:
            raise RaykbError(f"{self.address} holds {count} samples. Add some with: raykb add")

    def read(self, fragment: lance.LanceFragment, columns: Sequence[str], **part: Any) -> pa.Table:
        """Columns of a fragment, with ROW. `part` may give an `offset` and a `limit`."""

        def read_stored(names: list[str]) -> pa.Table:
            return self.io(lambda: fragment.to_table(columns=names, with_row_address=True, **part))

        if self.format == 1:
            return format_1.read(
                read_stored, columns, may_be_notes=not self.holds_samples(fragment)
            )
        return read_stored(list(columns))

    def scan(self, columns: Sequence[str], notes: bool = False) -> Iterator[pa.Table]:
        for fragment in self.fragments + (self.notes if notes else []):
            yield self.read(fragment, columns)

    def ids_of_notes(self, wanted: pc.Expression) -> list[str]:
        """`wanted` may test the label, the decision and is_away."""
        tables = (self.read(each, ["id", "label", "decision", "is_away"]) for each in self.notes)
        return [id_ for table in tables for id_ in table.filter(wanted)["id"].to_pylist()]

    def take(self, rows: Iterable[int], columns: Sequence[str]) -> pa.Table:
        """Columns of those rows, with ROW, in the bank's order."""
        where = f"{ROW} IN ({','.join(map(str, rows))})"

        def read_stored(names: list[str]) -> pa.Table:
            return self.io(
                lambda: self.dataset.to_table(columns=names, filter=where, with_row_address=True)
            )

        if self.format == 1:
            return format_1.read(read_stored, columns, may_be_notes=True)
        return read_stored(list(columns))

    def info(self) -> dict[str, Any]:
        index = vars(self.settings.index) if self.settings.index else None
        return self.summary(count_labels(self.scan(["label"]))) | {"index": index}

    def summary(self, labels: Counter[str]) -> dict[str, Any]:
        descriptions = {
            label: each.text
            for label, each in sorted(self.settings.descriptions.items())
            if each.awaits_images or labels[label]
        }
        return {
            "version": self.version,
            "samples": labels.total(),
            "labels": dict(sorted(labels.items())),
            "descriptions": descriptions,
            "encoder": self.fingerprint.name,
            "fingerprint": dataclasses.asdict(self.fingerprint),
        }


def _reopened(address: str, version: int) -> Snapshot:
    return Snapshot.open(address).at(version)


def count_labels(tables: Iterable[pa.Table | pa.RecordBatch]) -> Counter[str]:
    labels: Counter[str] = Counter()
    for table in tables:
        counts = pc.value_counts(table["label"])
        labels.update(dict(zip(*(column.to_pylist() for column in counts.flatten()), strict=True)))
    return labels


def shown(table: pa.Table) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The uri and meta that answers show for each sample: those of its first location."""
    uris, metas = [], []
    for lists in table["locations"].chunks:
        firsts = lists.offsets[:-1]  # pc.list_element would copy every field, not just these two.
        uris.append(lists.values.field("uri").take(firsts))
        metas.append(lists.values.field("meta").take(firsts))
    return pa.chunked_array(uris, pa.string()), pa.chunked_array(metas, pa.string())


def file_of(fragment: lance.LanceFragment, dataset: lance.LanceDataset, column: str) -> str:
    """The data file that holds a column. Files never change, so equal names mean equal values."""
    field = dataset.lance_schema.field(column)
    while field.children():
        field = field.children()[0]
    return next(str(file.path) for file in fragment.metadata.files if field.id() in file.fields)
