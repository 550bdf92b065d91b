"""Lists folders, manifests, tar shards and Parquet files as records, each with its label."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import Record
from raykb.sources import folder, manifest, parquet, webdataset
from raykb.sources.folder_tables import FOLDER_NAMES
from raykb.sources.listing import Archive, SourceOptions, file_record
from raykb.sources.manifest import Manifest
from raykb.sources.walking import is_image, walk
from raykb.sources.webdataset import may_be_misread, reads_as_before
from raykb.sources.whole_numbers import with_whole_numbers

__all__ = [
    "Archive",
    "SourceOptions",
    "check_options",
    "every_image",
    "is_archive",
    "is_manifest",
    "listing",
    "locate",
    "may_be_misread",
    "reads_as_before",
    "refuse_unused_options",
    "with_whole_numbers",
]

# The options of `SourceOptions` that only some sources have a use for.
_USES = {
    "path_column": "a table's column of paths or images, or a picture of a tar shard's samples",
    "label_column": "a column of a table, or a field of a tar shard's samples",
    "images": "the folder of the files that a manifest lists",
}


def locate(given: Iterable[str | os.PathLike[str]]) -> list[storage.Entry]:
    """Checks that every source exists, before any work starts."""
    entries = []
    for address in map(storage.resolve, given):
        entry = storage.find(address)
        if not entry:
            raise RaykbError(f"There is no file or folder {address}.")
        entries.append(entry)
    return entries


def check_options(entries: Sequence[storage.Entry], options: SourceOptions) -> None:
    """Refuses an option that none of a command's sources has a use for."""

    def is_used(option: str) -> bool:
        return any(_uses(entry, option, options) for entry in entries)

    names = ", ".join(entry.address for entry in entries[:3]) or "the queries"
    refuse_unused_options(options, is_used, names)


def refuse_unused_options(
    options: SourceOptions, is_used: Callable[[str], bool], source_names: str
) -> None:
    """`is_used` takes the name of an option, and says whether a source has a use for it."""
    if options.images:
        found = storage.find(options.images)
        if not found or not found.is_folder:
            raise RaykbError(f"--images needs a folder, and there is none at {options.images}.")
    for option, use in _USES.items():
        value = getattr(options, option)
        if value is not None and not is_used(option):
            raise RaykbError(
                f"--{option.replace('_', '-')} names {use}. {value!r} does not apply to "
                f"{source_names}. Drop the option, or name the table as the source."
            )


def listing(
    source: storage.Entry,
    options: SourceOptions,
    passed_over: Counter[str] | None = None,
    children: Sequence[storage.Entry] | None = None,
) -> Iterator[Record | Archive]:
    """What a source holds, without reading an image: unread files, and archives of many.

    Once all is listed, `passed_over` has counted the files of a folder that were not read, by
    their suffix in lower case: ".dcm", or "" for none. Hidden files and a system's own don't count.
    `children` limits the listing of a folder to some of its entries.
    """
    if source.is_folder:
        if children is None:
            children = storage.children(source.address)
            folder.refuse_layouts(source.address, children, options)
        counts = Counter[str]() if passed_over is None else passed_over
        yield from _folder(source, children, options, counts)
    elif is_archive(source):
        yield from _archive(source, source.address, options)
    elif storage.suffix(source.address) in manifest.SUFFIXES:
        yield from manifest.listing(manifest.read(source.address, options), source.address, options)
    elif is_image(source) or not options.labelled:
        yield folder.single_file(source, options)
    else:
        raise RaykbError(
            f"{source.address} is not a source. Name a folder, an image, a manifest "
            f"({', '.join(manifest.SUFFIXES)}), a .parquet file or a .tar shard."
        )


def every_image(file: storage.Entry) -> Iterator[bytes]:
    """The bytes of every picture in an archive, in whichever column or field it is."""
    return (parquet if _is_parquet(file) else webdataset).every_picture(file.address)


def is_manifest(source: storage.Entry) -> bool:
    """True if the source may name files that are not under its own address."""
    suffix = "" if source.is_folder else storage.suffix(source.address)
    return suffix in manifest.SUFFIXES or (suffix == ".parquet" and parquet.may_list_paths(source))


def is_archive(file: storage.Entry) -> bool:
    return _is_tar(file) or _is_parquet(file)


def _is_tar(file: storage.Entry) -> bool:
    return not file.is_folder and file.name.lower().endswith(webdataset.SUFFIXES)


def _is_parquet(file: storage.Entry) -> bool:
    return not file.is_folder and storage.suffix(file.address) == ".parquet"


def _uses(source: storage.Entry, option: str, options: SourceOptions) -> bool:
    """True if that option of `SourceOptions` bears on the source."""
    if source.is_folder:
        children = storage.children(source.address)
        if not any(is_image(file) for file, _ in walk(source.address)):
            shards = _shards(children, options)
            return any(_uses(shard, option, options) for shard in shards)
        if option == "label_column" and options.label_column == FOLDER_NAMES:
            return True
        parts = folder.parts(source.address, options, children)
        return option != "images" and any(isinstance(part, Manifest) for part in parts)
    if _is_parquet(source):
        return parquet.uses(source, option, options)
    if _is_tar(source) and option == "path_column":
        return webdataset.has_picture_field(source.address, options.path_column or "")
    if _is_tar(source):
        return option == "label_column"
    return storage.suffix(source.address) in manifest.SUFFIXES


def _folder(
    source: storage.Entry,
    children: Sequence[storage.Entry],
    options: SourceOptions,
    passed_over: Counter[str],
) -> Iterator[Record | Archive]:
    """A folder's images, or if it has none its archives."""
    has_images, others = False, Counter[str]()
    for item in folder.listing(source.address, options, children):
        if isinstance(item, Record):
            has_images = True
            yield item
        elif item.is_dangling and (
            _is_tar(item) or storage.suffix(item.address) in ("", ".parquet")
        ):
            yield file_record(source.address, item, "")  # The link may be to a class or a shard.
        else:
            others[storage.suffix(item.address)] += 1
    if not has_images:
        shards = _shards(children, options)
        if options.labelled:
            folder.refuse_split_shards(source.address, shards)
        for shard in shards:
            others[storage.suffix(shard.address)] -= 1
            yield from _archive(shard, source.address, options)
    passed_over.update(+others)


def _shards(files: Sequence[storage.Entry], options: SourceOptions) -> list[storage.Entry]:
    """The archives to read in a folder that has these files and no images."""
    # Beside each tar, img2dataset writes a table of the links that it was made from.
    link_tables = {file.address.rpartition(".t")[0] + ".parquet" for file in files if _is_tar(file)}
    return [
        file
        for file in files
        if is_archive(file) and not file.is_dangling
        if not (file.address in link_tables and parquet.as_manifest(file, options))
    ]


def _archive(
    file: storage.Entry, source: str, options: SourceOptions
) -> Iterator[Record | Archive]:
    if _is_parquet(file):
        yield from parquet.listing(file, source, options)
    else:
        yield webdataset.archive(file, source, options)
