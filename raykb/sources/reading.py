"""Reading the bytes of listed files, and the rows of listed archives."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from raykb.io import storage
from raykb.records import Location, Record
from raykb.sources import parquet, webdataset
from raykb.sources.listing import SourceOptions


def read_files(records: Sequence[Record]) -> Iterator[Record]:
    """Fills in `data`, except where a record has its id, its content or an error already."""

    def read(record: Record) -> Record:
        is_unread = record.data is None and record.vector is None
        if is_unread and not record.error and not record.id:
            record.data = storage.read(record.location.uri)
        return record

    if not storage.is_s3(records[0].location.uri):
        yield from map(read, records)
        return
    with ThreadPoolExecutor(8) as pool:  # An object store answers slowly, but many at once.
        yield from pool.map(read, records)


def read_archive(
    archive: Location, pieces: Sequence[int], options: SourceOptions
) -> Iterator[Record]:
    """The records in some pieces of an archive. The last of each piece says how many it had."""
    if storage.suffix(archive.uri) == ".parquet":
        contents = parquet.read(archive, pieces, options)
    else:
        contents = iter([webdataset.read(archive, options)])
    for records in contents:
        previous, size = None, 0
        for record in records:
            if previous:
                yield previous
            previous, size = record, size + 1
        if previous:
            previous.piece_size = size
            yield previous
