"""A caller's `ray.data.Dataset`, on its way in or out. Importing this does not import Ray."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Ref

if TYPE_CHECKING:
    from ray.data import Dataset as Dataset


def is_dataset(value: object) -> bool:
    # Whoever has a data set has imported Ray Data.
    kind = getattr(sys.modules.get("ray.data"), "Dataset", None)
    return kind is not None and isinstance(value, kind)


def check_callers_ray(engines: Engines) -> None:
    """A data set's blocks live in a Ray, which must be there before the job and after it."""
    if engines.choice == "local":
        raise RaykbError(
            'A ray.data.Dataset lives on Ray, and engine="local" works in this process. '
            "Open the bank without that engine."
        )
    if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        raise RaykbError(
            "A ray.data.Dataset needs a Ray that outlives this call, and one that raykb starts or "
            "joins ends with it. Call ray.init() first."
        )


def execute(dataset: "Dataset") -> list[Ref[Any]]:
    """Runs the data set under its own settings. Its blocks stay in Ray's object store."""
    from raykb.execution.ray_refs import RayRef

    bundles = dataset.materialize().iter_internal_ref_bundles()
    return [RayRef(block) for bundle in bundles for block in bundle.block_refs]


def metadata_of(dataset: "Dataset") -> dict[bytes, bytes]:
    """What its Parquet files say of their columns, if Ray knows that without running it.

    Ray leaves this out of the blocks.
    """
    try:
        schema = dataset.schema(fetch_if_missing=False)
    except pa.ArrowException:  # Its blocks differ in their types, so it is not straight from files.
        schema = None
    return getattr(schema and schema.base_schema, "metadata", None) or {}


def as_arrow(block: Any) -> pa.Table:
    """A block is an Arrow table or a pandas data frame."""
    from ray.data.block import BlockAccessor

    return BlockAccessor.for_block(block).to_arrow()


def from_tables(tables: Sequence[Ref[pa.Table]], schema: pa.Schema) -> "Dataset":
    """A data set whose blocks are those tables, where they are. Without any, it has that schema."""
    import ray.data

    from raykb.execution.ray_refs import RayRef

    blocks = [table.object_ref for table in tables if isinstance(table, RayRef)]
    assert len(blocks) == len(tables)
    return ray.data.from_arrow_refs(blocks) if blocks else ray.data.from_arrow(schema.empty_table())
