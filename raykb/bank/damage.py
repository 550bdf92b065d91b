"""Which file of a bank is missing or damaged, and the way back. Lance seldom says which."""

import contextlib
import json
import posixpath
import re
import shlex
from typing import TYPE_CHECKING

import lance

from raykb.bank import settings
from raykb.errors import DamagedError, StorageError
from raykb.io import storage

if TYPE_CHECKING:
    from raykb.bank.snapshot import Snapshot

# How Lance fails on a file that is gone, cut short or overwritten. Trying again would not help.
SIGNS = re.compile(
    "Not found: |fill whole buffer|Invalid range|416 Range Not Satisfiable|corrupt file"
    r"|returned \d+ bytes, expected|LanceError\(Arrow\).*(deletion|refs)\.rs"
)
_CORRUPT = re.compile(r"corrupt file .*?/((?:data|_versions)/[^/]+\.(?:lance|manifest)):")
_FROM_BACKUP = "Put it back from a backup"


def check_manifest(root: str, message: str) -> None:
    """Raises if Lance's message is about the file that describes a version."""
    if (named := _CORRUPT.search(message)) and named[1].endswith(".manifest"):
        raise DamagedError(
            f"{root}/{named[1]} is damaged. {_FROM_BACKUP}, "
            "or move it out of the bank, which loses that one version."
        ) from None


def explain(bank: "Snapshot", message: str) -> None:
    """Raises an error that names the file behind Lance's message, if there is one."""
    check_manifest(bank.root, message)
    if "refs.rs" in message:
        _check_tags(bank)
    faults = {}
    if named := _CORRUPT.search(message):
        faults[named[1]] = "is damaged"
    if "deletion.rs" in message:
        unreadable = (
            each for each in bank.dataset.get_fragments() if not _has_readable_deletions(each)
        )
        faults |= {each.deletion_file(): "is damaged" for each in unreadable}
    check_files(bank, faults)


def check_files(bank: "Snapshot", known: dict[str, str] | None = None) -> None:
    """Raises unless all files of that version are there, at their full size.

    `known` says what is wrong with some files, by their path in the bank.
    """
    sizes = {
        entry.address.removeprefix(f"{bank.root}/"): entry.size
        for folder in ("data", "_deletions", settings.FOLDER)
        if storage.find(f"{bank.root}/{folder}")
        for entry in storage.children(f"{bank.root}/{folder}")
    }
    if not (faults := _faults(bank, sizes, known or {})):
        return
    numbers = sorted((each["version"] for each in bank.unshared().version_refs()), reverse=True)
    if bank.version not in numbers:
        raise DamagedError(f"Version {bank.version} was purged just now. Try again.") from None

    way_back = "No version does without it, so otherwise add the sources to a new bank."
    for version in map(bank.at, numbers):
        if not _faults(version, sizes, known or {}):
            way_back = _way_back(version, is_latest=version.version == numbers[0])
            break
    (file, fault), *others = faults.items()
    more = f", and {len(others):,} more of the bank's files are not whole" if others else ""
    raise DamagedError(f"{bank.root}/{file} {fault}{more}. {_FROM_BACKUP}. {way_back}") from None


def in_index(bank: str, file: str) -> DamagedError:
    return DamagedError(
        f"{file} is missing or damaged. Build the index again with: raykb index {shlex.quote(bank)}"
    )


def _way_back(whole: "Snapshot", is_latest: bool) -> str:
    if is_latest:
        return f"The latest version, {whole.version}, does without it."
    return (
        f"Or go back to the last whole version, which has {whole.count():,} samples, and repeat "
        f"the later adds and edits: raykb restore {shlex.quote(whole.address)} {whole.version}"
    )


def _faults(version: "Snapshot", sizes: dict[str, int], known: dict[str, str]) -> dict[str, str]:
    """What is wrong with each file of that version that is not whole."""
    wanted: dict[str, int | None] = {}
    for fragment in version.dataset.get_fragments():
        wanted |= {f"data/{file.path}": file.file_size_bytes for file in fragment.metadata.files}
        if deletions := fragment.deletion_file():
            wanted[deletions] = None
    if settings_path := settings.path_in(version.dataset.schema):
        wanted[settings_path] = None
        with contextlib.suppress(StorageError, OSError, ValueError):  # Then that is the fault.
            wanted |= dict.fromkeys(settings.files_of(version.root, version.dataset.schema))
    faults = {}
    for path, size in wanted.items():
        if path not in sizes:
            faults[path] = "is missing"
        elif size and sizes[path] != size:
            faults[path] = f"has {sizes[path]:,} bytes in place of {size:,}"
        elif path in known:
            faults[path] = known[path]
    return faults


def _has_readable_deletions(fragment: lance.LanceFragment) -> bool:
    """True if its file of deleted rows can be read. Listing the rows needs no other file."""
    try:
        fragment.to_table(columns=[], with_row_address=True)
    except (OSError, ValueError):
        return False
    return True


def _check_tags(bank: "Snapshot") -> None:
    for file in storage.files_under(f"{bank.root}/_refs/tags"):
        try:
            json.loads(storage.read(file))
        except ValueError:
            raise DamagedError(
                f"{file} is damaged. {_FROM_BACKUP}, or move it out of the bank, which loses "
                f"the tag {posixpath.basename(file).removesuffix('.json')}."
            ) from None
