"""A training set flipped left to right, for the paper's Table 3."""

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import ExifTags, Image, ImageOps

from raykb import ids, sources
from raykb.batches import batched
from raykb.errors import UnusableError
from raykb.io import images, storage
from raykb.pipelines.queries import GivenQueries
from raykb.pipelines.query_job import read_here
from raykb.progress import Progress
from raykb.sources.walking import walk

_LISTING_KEY = b"source listing"
_JPEG_START, _EXIF_MARKER = b"\xff\xd8", b"\xff\xe1"
# For each EXIF orientation, the one that shows its mirror image.
_MIRRORED = {1: 2, 2: 1, 3: 4, 4: 3, 5: 6, 6: 5, 7: 8, 8: 7}


def write(source: Path, target: Path, progress: Progress) -> None:
    """Writes the source's mirror images to Parquet, unless it is unchanged since the last time."""
    listing = _listing_digest(source)
    if target.exists() and pq.read_schema(target).metadata[_LISTING_KEY] == listing:
        return
    schema = pa.schema({"image": pa.binary(), "label": pa.string()}, {_LISTING_KEY: listing})
    with storage.replacing(str(target)) as path, pq.ParquetWriter(path, schema) as writer:
        done = 0
        for rows in batched(_mirrored_rows(source), 256):
            writer.write_table(pa.Table.from_pylist(rows, schema))
            done += len(rows)
            progress("Mirroring", done)


def mirrored(data: bytes) -> bytes:
    """An image file that decodes to exactly the mirror image of this one."""
    if not data.startswith(_JPEG_START):
        png = io.BytesIO()
        ImageOps.mirror(images.decode(data)).save(png, "PNG", compress_level=1)
        return png.getvalue()
    # Compressing a JPEG again would change its pixels, and a PNG of it is several times as large.
    # So it gets a new EXIF segment, ahead of any that it has, with the mirrored orientation.
    orientation = Image.open(io.BytesIO(data)).getexif().get(ExifTags.Base.Orientation, 1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = _MIRRORED.get(orientation, _MIRRORED[1])
    segment = exif.tobytes()
    length = (len(segment) + 2).to_bytes(2, "big")
    return _JPEG_START + _EXIF_MARKER + length + segment + data.removeprefix(_JPEG_START)


def _listing_digest(source: Path) -> bytes:
    """Changes when a file of the source is added, removed or rewritten."""
    [entry] = sources.locate([source])
    files = [file for file, _ in walk(entry.address)] if entry.is_folder else [entry]
    return ids.of(repr(files).encode()).encode()


def _mirrored_rows(source: Path) -> Iterator[dict[str, bytes | str]]:
    for record in read_here(GivenQueries.of([source], sources.SourceOptions(), None)):
        if record.data is None:
            continue
        try:
            yield {"image": mirrored(record.data), "label": record.location.label}
        except (UnusableError, OSError, Image.DecompressionBombError):
            continue  # The bank of the originals rejects this file too.
