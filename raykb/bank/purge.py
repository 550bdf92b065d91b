"""Erasing removed samples and old versions for good, while others read and write.

The files of a killed writer look like those of a live one. So a purge lists the files first, and
then commits an empty version, the fence. Any writer that wrote a listed file loses its race against
the fence, sees that the purge mark has changed, and writes the file again. Whatever was listed and
is in no remaining version can then be deleted.
"""

import bisect
import datetime
import functools
import re
from dataclasses import dataclass, replace

import numpy as np

from raykb.bank import commits, index, settings, traces, versions
from raykb.bank.commits import Command
from raykb.bank.compaction import rewrite
from raykb.bank.migration import migrated
from raykb.bank.purge_mark import change_mark
from raykb.bank.rows import RowIndex
from raykb.bank.snapshot import ROW, Snapshot, file_of
from raykb.bank.switch import STAGING
from raykb.errors import RaykbError, StorageError
from raykb.io import storage
from raykb.progress import Progress, silent
from raykb.results import Result

_FOLDERS = ("data", "_deletions", "_transactions", settings.FOLDER)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class PurgeResult(Result):
    version: int
    erased: int  # How many removed samples.
    versions_dropped: int
    versions_kept: int  # Earlier ones, which may still hold removed samples.
    tags_dropped: list[str]


def _duration(text: str) -> datetime.timedelta:
    found = re.fullmatch(r"([0-9]{1,4}) ?([smhdw])", text.strip().lower())
    if not found:
        raise RaykbError(f"--keep takes a time such as 30d, 12h or 2w, not {text!r}.")
    return datetime.timedelta(**{_UNITS[found[2]]: int(found[1])})


def purge(
    bank: Snapshot, yes: bool, spare: str | None, dry_run: bool, progress: Progress = silent
) -> PurgeResult:
    keep = None if spare is None else _duration(spare)
    numbers, tags = versions.numbers(bank), versions.tags(bank)
    # A tag on the current samples moves to the purged version, so a server on that tag goes on.
    current = versions.same_samples(bank)
    moving = [name for name, number in tags.items() if number in current and keep is None]
    dropping = [name for name in tags if name not in moving and keep is None]
    recent = _recent_versions(bank, numbers, keep)
    kept = {*recent, *tags.values()} if keep is not None else set()
    unerased = traces.unerased(bank)
    result = PurgeResult(bank.version, len(unerased), len(numbers) - len(kept), len(kept), dropping)
    if dry_run:
        return result
    if not yes:
        named = f" with the tags {', '.join(dropping)}" if dropping else ""
        raise RaykbError(
            f"This would erase {result.erased:,} removed samples and {result.versions_dropped:,} "
            f"old versions{named}, for good. To go ahead, repeat with --yes."
        )

    progress("Erasing")
    traces.erase(migrated(bank))
    bank = _without_dead_rows(bank.latest(), progress)
    for staged in _unfinished_reindexes(bank):
        staged = _without_dead_rows(_without_departed_samples(staged, bank), progress)
        staged_fence, staged_files = _commit_fence(staged, bank.address)
        _delete_unused(staged_fence, staged_files, before=None)
    fence, files = _commit_fence(bank, bank.address)
    # If another writer came between, the tags are dropped: they were not given to its work.
    if set(current).isdisjoint(versions.same_samples(fence.at(fence.version - 1))):
        moving, dropping = [], dropping + moving
    for name in moving:
        versions.tag(fence, name)
    for name in dropping:
        versions.untag(fence, name)
    _delete_unused(fence, files, before=min(recent, default=None))
    return replace(result, version=fence.version, tags_dropped=dropping)


def _recent_versions(
    bank: Snapshot, numbers: list[int], keep: datetime.timedelta | None
) -> list[int]:
    if keep is None:
        return []
    since = datetime.datetime.now(datetime.UTC) - keep
    first = bisect.bisect_left(numbers, since, key=lambda n: versions.time_of(bank.at(n)))
    return numbers[first:]


def _without_dead_rows(bank: Snapshot, progress: Progress) -> Snapshot:
    """Rewrites the fragments whose files hold deleted rows, or the earlier values of a column."""
    # An edit puts a column's new values in a further file, and leaves the old ones in the first.
    edited = [e for e in bank.fragments if e.deletion_file() or len(e.metadata.files) > 1]
    outdated = edited + bank.notes
    files = {file_of(fragment, bank.dataset, "id") for fragment in outdated}
    while left := [
        each for each in bank.dataset.get_fragments() if file_of(each, bank.dataset, "id") in files
    ]:
        progress("Rewriting", len(files) - len(left), len(files))
        bank = (rewrite(bank, left[:1]) or bank).latest()
    return bank


def _unfinished_reindexes(bank: Snapshot) -> list[Snapshot]:
    """The staged vectors of each reindex that was abandoned or is still running."""
    folders = filter(storage.find, {f"{bank.address}/{STAGING}", f"{bank.root}/{STAGING}"})
    entries = [entry for folder in folders for entry in storage.children(folder)]
    return [staged for entry in entries if (staged := Snapshot.find(entry.address))]


def _without_departed_samples(staged: Snapshot, bank: Snapshot) -> Snapshot:
    """Deletes the staged vectors of samples that the bank no longer has."""
    known, notes = RowIndex(), [note.fragment_id for note in bank.notes]
    while True:
        updated, removed = [], []
        for fragment in staged.fragments:
            table = staged.read(fragment, ["id"])
            rows, held = known.locate(bank, table["id"].to_pylist())
            held[held] = ~np.isin(rows >> 32, notes)
            if not held.any():
                removed.append(fragment.fragment_id)
            elif not held.all():
                offsets = (table[ROW].to_numpy()[~held] & 0xFFFFFFFF).tolist()
                updated.append(staged.io(functools.partial(fragment.delete_rows, offsets)))
        changes = {"updated_fragments": updated, "removed_fragment_ids": removed}
        if cleared := commits.update(staged, commits.TIDYING, **changes):
            return cleared
        staged = staged.latest()


def _commit_fence(dataset: Snapshot, bank: str) -> tuple[Snapshot, list[str]]:
    """The fence, and the files that existed before it. No later commit can newly use those."""
    folders = [f"{dataset.address}/{index.FOLDER}", *(f"{dataset.root}/{n}" for n in _FOLDERS)]
    files = [file for folder in folders for file in storage.files_under(folder)]
    # A manifest has another name until it is committed, and its description may name a class.
    manifests = storage.files_under(f"{dataset.root}/_versions")
    files += [file for file in manifests if not file.endswith((".manifest", ".json"))]
    marked = {bank, dataset.address}
    for address in marked:
        change_mark(address)
    while not (fence := commits.update(dataset.latest(), Command("purge"))):
        pass
    for address in marked:  # Again, for readers that opened an old version since the first mark.
        change_mark(address)
    return fence, files


def _delete_unused(fence: Snapshot, files: list[str], before: int | None) -> None:
    """Drops the untagged versions below `before` or the fence, then the unused ones of `files`."""
    first = before or fence.version
    if storage.is_s3(fence.root):
        # Lance spares all versions from this hint on, and only updates it on a disk. A bank that
        # was copied from one has brought it along.
        storage.delete_files([f"{fence.root}/_versions/latest_version_hint.json"])
    expire = functools.partial(fence.unshared().expire_versions, error_if_tagged_old_versions=False)
    fence.io(lambda: expire(before_version=first))
    if {n for n in versions.numbers(fence) if n < first} - set(versions.tags(fence).values()):
        raise StorageError(f"Some old versions of {fence.address} are left. Repeat the purge.")
    used = commits.files_in_use(fence)
    if any(file.startswith(f"{fence.address}/{index.FOLDER}/") for file in files):
        used |= index.files_in_use(map(fence.at, versions.numbers(fence)), used)
    if any(file.startswith(f"{fence.root}/{settings.FOLDER}/") for file in files):
        for number in versions.numbers(fence):
            paths = settings.files_of(fence.root, fence.at(number).dataset.schema)
            used |= {f"{fence.root}/{path}" for path in paths}
    storage.delete_files(set(files) - used)
