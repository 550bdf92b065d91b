"""WebDataset: tar shards in which the files of a sample share a name."""

import contextlib
import itertools
import os
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import limits
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import MEMBER, Location, Record
from raykb.sources import tar_samples
from raykb.sources.columns import IMAGE_NAMES, Columns, is_side_picture, matches, parse_json
from raykb.sources.listing import Archive, SourceOptions, archive_location, checked_record
from raykb.sources.tar_samples import LABEL_SUFFIXES, TarSample, is_picture

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_FIELD_SUFFIXES = (*LABEL_SUFFIXES, ".json", ".txt")
_USUAL_SAMPLE_BYTES = 50_000
_FIRST_MEMBERS = 32  # Enough to see which fields a shard's samples have.
# Every shard's stamp ends in this. One without it is from release 0.1.0, which mixed up names with
# several dots.
_REVISION = "-2"


class _Member(NamedTuple):
    name: str
    size: int
    is_link: bool
    data: bytes  # Empty unless it was asked for.


def archive(file: storage.Entry, source: str, options: SourceOptions) -> Archive:
    """The shard as a listing gives it, without opening it."""
    earlier = archive_location(MEMBER, file, source, options)
    shard = earlier._replace(stamp=earlier.stamp + _REVISION)
    likely_samples = 1 + file.size // _USUAL_SAMPLE_BYTES
    return Archive(shard, {0: likely_samples}, earlier_stamp=earlier.stamp)


def may_be_misread(locations: pa.Table) -> np.ndarray:
    """For each location, whether release 0.1.0 took it from a shard and may have got it wrong."""
    is_old = pc.and_not(
        pc.equal(locations["kind"], MEMBER), pc.ends_with(locations["stamp"], _REVISION)
    )
    suspects = np.flatnonzero(is_old)
    found = np.zeros(len(locations), bool)
    old = locations.select(["uri", "label"]).take(suspects)
    for number, uri, label in zip(suspects, *old.to_pydict().values(), strict=True):
        name = re.split(r"(?i)\.(?:tar|gz|tgz)#", uri, maxsplit=1)[1:]
        found[number] = bool(name) and (_has_several_dots(name[0]) or label.endswith(".0"))
    return found


def reads_as_before(address: str) -> bool:
    """True if the shard's first files are of the plain kind that release 0.1.0 read rightly."""
    names = [member.name for member in _first_members(address)]
    labels = (*LABEL_SUFFIXES, ".json")
    return all(len(sample.pictures) == 1 for sample in tar_samples.group(names)) and not any(
        _has_several_dots(name) for name in names if name.lower().endswith(labels)
    )


def has_picture_field(address: str, wanted: str) -> bool:
    names = [member.name for member in _first_members(address)]
    return any(_named(list(sample.pictures), wanted) for sample in tar_samples.group(names))


def every_picture(address: str) -> Iterator[bytes]:
    members = _members(address, lambda _, name: is_picture(name))
    return (member.data for member in members if member.data)


def _has_several_dots(name: str) -> bool:
    return os.path.basename(name).count(".") > 1


def _first_members(address: str) -> list[_Member]:
    with contextlib.closing(_members(address, lambda *_: False)) as members:
        return list(itertools.islice(members, _FIRST_MEMBERS))


def read(shard: Location, options: SourceOptions) -> Iterator[Record]:
    # A label may come long after its picture. So one pass takes the labels, and one the pictures.
    locations = _locations(shard, options)
    for position, member in enumerate(_members(shard.uri, lambda at, _: at in locations)):
        location = locations.get(position)
        if not location:
            continue
        record = checked_record(location, member.size, member.data)
        if member.is_link:
            reason = "it is only a link; pack it with tar --dereference --hard-dereference"
            record = Record(record.location, error=reason)
        yield record


def _locations(shard: Location, options: SourceOptions) -> dict[int, Location]:
    """For each sample, the position of its picture in the tar, and what is said of it."""

    def gives_fields(_: int, name: str) -> bool:
        named = options.label_column and name.lower().endswith("." + options.label_column.lower())
        return not is_picture(name) and bool(named or name.lower().endswith(_FIELD_SUFFIXES))

    members = list(_members(shard.uri, gives_fields))
    samples = list(tar_samples.group([member.name for member in members]))
    # The option may be meant for another source of the same command.
    wanted = options.path_column
    if wanted and not any(_named(list(sample.pictures), wanted) for sample in samples):
        wanted = None
    locations = {}
    for sample in samples:
        place = f"{shard.uri}, {members[min(sample.pictures.values())].name}"
        position = sample.pictures[_picture_field(place, list(sample.pictures), wanted)]
        fields = _fields(place, sample, members, options)
        columns = Columns.find(place, list(fields), options, needs_path=False)
        locations[position] = shard._replace(
            uri=f"{shard.uri}#{members[position].name}",
            label=columns.label_of(fields, "its label file"),
            meta=columns.meta_of(fields),
        )
    return locations


def _named(fields: Sequence[str], wanted: str) -> list[str]:
    """The fields that an option names, with or without their suffix."""
    return [f for f in fields if wanted.lower() in (f.lower(), f.lower().rpartition(".")[0])]


def _picture_field(place: str, fields: list[str], wanted: str | None) -> str:
    """Which of a sample's pictures is the sample."""
    if wanted:
        found = _named(fields, wanted)
        if not found:
            raise RaykbError(f"{place}: it has no picture {wanted}, only {', '.join(fields)}.")
    elif len(fields) == 1:
        found = fields
    else:
        main = [field for field in fields if not is_side_picture(field)] or fields
        bare = [field for field in main if "." not in field]
        # Of 7.jpg and 7.png, the PNG is the mask, because masks are not saved as JPEG.
        photos = [field for field in bare if field.lower() in ("jpg", "jpeg")]
        usual = [
            field for field in main if matches([field.rpartition(".")[0]], IMAGE_NAMES, chosen=None)
        ]
        found = usual or photos or bare or main
    if len(found) > 1:
        raise RaykbError(
            f"{place}: its sample has several pictures: {', '.join(found[:10])}. "
            "Name one with --path-column."
        )
    return found[0]


def _fields(
    place: str, sample: TarSample, members: Sequence[_Member], options: SourceOptions
) -> dict[str, Any]:
    """The sample as a row of a table: what its .json holds, and its label file as `label`."""
    files = {field.lower(): members[position].data for field, position in sample.others.items()}
    labels = [field for field in files if f".{field}".endswith(LABEL_SUFFIXES)]
    # A plain .cls comes before fields such as coarse.cls.
    labels = [s[1:] for s in LABEL_SUFFIXES if s[1:] in files][-1:] or labels
    chosen = options.label_column
    try:
        fields = _json_fields(files)
        if len(labels) == 1:
            fields["label"] = files[labels[0]].decode("utf-8-sig")
        if chosen and not matches(list(fields), [], chosen):
            for field in _named(list(files), chosen)[:1]:
                fields[chosen] = files[field].decode("utf-8-sig")
    except (ValueError, TypeError):
        raise RaykbError(f"{place}: its .cls or .json file can't be read.") from None
    if options.reads_labels and len(labels) > 1 and not chosen:
        raise RaykbError(
            f"{place}: it has several labels: {', '.join(labels)}. Name one with --label-column."
        )
    if options.reads_labels and not fields:
        raise RaykbError(
            f"{place}: no .cls or .json file beside it gives a label. "
            "Unpack a tar of class folders, or give --label."
        )
    return fields


def _json_fields(files: Mapping[str, bytes]) -> dict[str, Any]:
    """The values in a sample's plain .json, or without one in its fields such as meta.json."""
    if "json" in files:
        return dict(parse_json(files["json"]))
    parsed = {field: parse_json(data) for field, data in files.items() if field.endswith(".json")}
    objects = {field: each for field, each in parsed.items() if isinstance(each, dict)}
    uses = Counter(name for each in objects.values() for name in each)
    return {
        name if uses[name] == 1 else field.removesuffix("json") + name: value
        for field, each in objects.items()
        for name, value in each.items()
    }


class _StrictHeader(tarfile.TarInfo):
    """Raises on a cut or damaged header, which tarfile would take for the archive's end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def _members(address: str, is_wanted: Callable[[int, str], bool]) -> Generator[_Member, None, None]:
    """The visible files in order. `is_wanted` says, by position and name, whose bytes to read."""
    file = cast(IO[bytes], storage.Reader(address))
    positions = itertools.count()
    try:
        with tarfile.open(fileobj=file, mode="r|*", bufsize=2**20, tarinfo=_StrictHeader) as tar:
            for member in tar:
                name, is_link = os.path.normpath(member.name), member.issym() or member.islnk()
                if not (member.isfile() or is_link) or any(map(storage.is_hidden, name.split("/"))):
                    continue
                wanted = is_wanted(next(positions), name) and member.size <= limits.FILE_BYTES
                content = tar.extractfile(member) if wanted and not is_link else None
                yield _Member(name, member.size, is_link, content.read() if content else b"")
    except (tarfile.TarError, EOFError) as error:
        raise RaykbError(f"{address} is not a whole tar file ({error}). Copy it again.") from None
    finally:
        file.close()
