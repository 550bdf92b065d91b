"""The pictures that the tests of sources pack in many ways, and the labels that they should get."""

import pyarrow as pa
import pyarrow.parquet as pq

from raykb import ids
from tests.makers import picture

RED, BLUE = picture("red"), picture("blue")
MASKS = [picture("green", 1), picture("green", 2)]
RIGHT = {ids.of(RED): "red", ids.of(BLUE): "blue"}


def parquet_file(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path
