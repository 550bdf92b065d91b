"""The stored index: a setting in each version, a quantiser, and the codes of each data file."""

import functools
import posixpath
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import lance
import numpy as np

from raykb import vectors
from raykb.bank import damage
from raykb.bank.snapshot import ROW, Snapshot, file_of
from raykb.io import storage
from raykb.search.params import SearchParams

if TYPE_CHECKING:
    from raykb.search.quantiser import Quantiser

FOLDER = "_index"
LEAST_ROWS = 4096  # A smaller fragment is soon merged, and quick to search exactly until then.
_QUANTISER = "quantiser.npz"


def search_params(bank: Snapshot, exact: bool = False) -> SearchParams | None:
    """How to search that version's index, if it has one and it is wanted."""
    if exact or not (setting := bank.settings.index):
        return None
    # Samples added since may be of kinds that the quantiser never saw, and crowd its codes.
    growth = max(1, bank.count() / setting.samples)
    more = min(growth, 2) * max(1, growth / 2) ** 0.25
    return SearchParams(setting.name, round(setting.lists * more), round(setting.candidates * more))


@dataclass(frozen=True)
class Index:
    bank: str
    name: str

    @classmethod
    def of(cls, bank: Snapshot) -> "Index | None":
        return cls(bank.address, setting.name) if (setting := bank.settings.index) else None

    def _address(self, file: str) -> str:
        return f"{self.bank}/{FOLDER}/{self.name}/{file}"

    def _write(self, file: str, data: bytes) -> None:
        with storage.replacing(self._address(file)) as path:
            path.write_bytes(data)

    def create(self, quantiser: "Quantiser") -> None:
        self._write(_QUANTISER, quantiser.to_bytes())

    @property
    def quantiser(self) -> "Quantiser":
        address = self._address(_QUANTISER)
        try:
            return _quantiser(address)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
            raise damage.in_index(self.bank, address) from None

    def store(self, fragments: Sequence[lance.FragmentMetadata], codes: np.ndarray) -> None:
        """For new fragments and the codes of all their rows, before they are committed."""
        for fragment in fragments:
            own, codes = codes[: fragment.physical_rows], codes[fragment.physical_rows :]
            if len(own) >= LEAST_ROWS:
                self._write(f"{fragment.files[0].path}.codes", own.tobytes())

    def missing(self, bank: Snapshot) -> list[lance.LanceFragment]:
        present = {entry.name for entry in storage.children(self._address("")[:-1])}
        large = (each for each in bank.fragments if each.metadata.physical_rows >= LEAST_ROWS)
        return [each for each in large if _codes_file(bank, each) not in present]

    def cover(self, bank: Snapshot, fragment: lance.LanceFragment) -> None:
        table = bank.read(fragment, [bank.vector.name])
        live = self.quantiser.encode(vectors.from_arrow(table[bank.vector.name]))
        codes = np.zeros((fragment.metadata.physical_rows, live.shape[1]), np.uint8)
        codes[table[ROW].to_numpy() & 0xFFFFFFFF] = live
        self._write(_codes_file(bank, fragment), codes.tobytes())

    def codes_of(self, bank: Snapshot, fragment: lance.LanceFragment) -> np.ndarray:
        """Of a fragment's live rows: read if it has them, and otherwise made."""
        if fragment.metadata.physical_rows < LEAST_ROWS:
            return self.quantiser.encode(
                vectors.from_arrow(bank.read(fragment, [bank.vector.name])[0])
            )
        file = file_of(fragment, bank.dataset, bank.vector.name)
        return self.read(file, bank.read(fragment, [])[ROW].to_numpy())

    def read(self, data_file: str, rows: np.ndarray) -> np.ndarray:
        """The codes of some ascending rows of a fragment, reading only their range."""
        size, offsets = self.quantiser.code_size, (rows & 0xFFFFFFFF).astype(int)
        address = self._address(f"{data_file}.codes")
        if not (file := storage.find(address)) or file.size < (offsets[-1] + 1) * size:
            raise damage.in_index(self.bank, address)
        reader = storage.Reader(address)
        reader.seek(int(offsets[0]) * size)
        data = reader.read(int(offsets[-1] + 1 - offsets[0]) * size)
        reader.close()
        return np.frombuffer(data, np.uint8).reshape(-1, size)[offsets - offsets[0]]


@functools.lru_cache(2)
def _quantiser(address: str) -> "Quantiser":
    from raykb.search.quantiser import Quantiser

    if not storage.find(address):
        raise FileNotFoundError(address)
    return Quantiser.from_bytes(storage.read(address))


def _codes_file(bank: Snapshot, fragment: lance.LanceFragment) -> str:
    return f"{file_of(fragment, bank.dataset, bank.vector.name)}.codes"


def files_in_use(versions: Iterable[Snapshot], data_files: Iterable[str]) -> set[str]:
    """The addresses of the index files that go with those versions and their data files."""
    indexes = {index for version in versions if (index := Index.of(version))}
    names = [_QUANTISER, *(f"{posixpath.basename(file)}.codes" for file in data_files)]
    return {index._address(name) for index in indexes for name in names}
