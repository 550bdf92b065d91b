"""WebDataset: tar shards in which the files of a sample share a name."""

import functools
import itertools
import json
import os
import tarfile
from collections.abc import Iterator
from typing import IO, Any, cast

from raykb import images, limits, storage
from raykb.errors import RaykbError
from raykb.records import MEMBER, Location, Record
from raykb.sources.columns import Columns
from raykb.sources.listing import Archive, Reading, archive_stamp, checked_record

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_LABEL_FILES = (".cls", ".cls2", ".class", ".label")

_Member = tuple[str, int, bytes]  # Its name, its size, and its bytes if they are of any use.


def archive(file: storage.Entry, source: str, reading: Reading) -> Archive:
    stamp = archive_stamp(MEMBER, file, source, reading)
    piece = functools.partial(_read, Location(source, file.address, stamp), reading)
    return Archive(file.address, stamp, [piece], 1 + file.size // 50_000)


def _read(shard: Location, reading: Reading) -> Iterator[Record]:
    samples = itertools.groupby(_members(shard.uri), key=lambda member: _key(member[0]))
    return (each for _, files in samples for each in _sample(shard, list(files), reading))


def _key(name: str) -> tuple[str, str]:
    folder, file = os.path.split(name)
    return folder, file.partition(".")[0]


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def _members(address: str) -> Iterator[_Member]:
    file = cast(IO[bytes], storage.Reader(address))
    try:
        with tarfile.open(fileobj=file, mode="r|*", bufsize=2**20, tarinfo=_StrictHeader) as tar:
            for member in tar:
                name = os.path.normpath(member.name)
                if not member.isfile() or any(map(storage.is_hidden, name.split("/"))):
                    continue
                content = tar.extractfile(member) if member.size <= limits.FILE_BYTES else None
                yield name, member.size, content.read() if content else b""
    except (tarfile.TarError, EOFError) as error:
        raise RaykbError(f"{address} is not a whole tar file ({error}). Copy it again.") from None
    finally:
        file.close()


def _sample(shard: Location, files: list[_Member], reading: Reading) -> Iterator[Record]:
    pictures = [file for file in files if storage.suffix(file[0]) in images.SUFFIXES]
    if not pictures:
        return
    where = pictures[0][0]
    try:
        fields = _fields(files)
    except (ValueError, TypeError):
        raise RaykbError(f"{shard.uri}, {where}: its .cls or .json file can't be read.") from None
    if reading.reads_labels and not fields:
        raise RaykbError(
            f"{shard.uri}, {where}: no .cls or .json file beside it gives a label. "
            "Unpack a tar of class folders, or give --label."
        )
    found = Columns.find(f"{shard.uri}, {where}", list(fields), reading, needs_path=False)
    label, meta = found.label_of(fields, where), found.meta_of(fields)
    for name, size, data in pictures:
        location = shard._replace(uri=f"{shard.uri}#{name}", label=label, meta=meta)
        yield checked_record(location, size, data)


def _fields(files: list[_Member]) -> dict[str, Any]:
    by_suffix = {storage.suffix(name): data for name, _, data in files}
    fields = dict(json.loads(by_suffix.get(".json", "{}"), parse_int=str, parse_float=str))
    for suffix in _LABEL_FILES:
        if suffix in by_suffix:
            fields["label"] = by_suffix[suffix].decode("utf-8-sig")
    return fields
