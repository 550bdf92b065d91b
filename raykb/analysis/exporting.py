"""`export`: a bank as a Parquet file, which may overwrite only an earlier export."""

from typing import Any

from raykb.analysis import output_kinds, overwriting
from raykb.bank.export import export
from raykb.bank.snapshot import Snapshot
from raykb.io.storage import PathLike


def export_to(bank: Snapshot, file: PathLike) -> dict[str, Any]:
    address = overwriting.check(file, output_kinds.EXPORT, bank=bank)
    return {"version": bank.version, "samples": export(bank, address), "file": address}
