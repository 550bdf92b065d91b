"""A bank's past: listing, naming and restoring its versions."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import lance
import pyarrow as pa
import pyarrow.compute as pc

from raykb import limits
from raykb.bank import commits, damage
from raykb.bank.commits import Command
from raykb.bank.schema import FACTS
from raykb.bank.snapshot import ROW, Snapshot
from raykb.errors import DamagedError, NotFoundError, RaykbError, StorageError
from raykb.results import Result

Version = int | str  # A number, or a tag.

_READ_TOGETHER = 32


@dataclass(frozen=True)
class HistoryEntry(Result):
    """One command, at the last version that shows the bank as it left it."""

    version: int
    time: str
    description: str
    samples: int
    tags: list[str]


def numbers(bank: Snapshot) -> list[int]:
    return sorted(each["version"] for each in bank.io(bank.unshared().version_refs))


def tags(bank: Snapshot) -> dict[str, int]:
    return {
        name: tag["version"] for name, tag in sorted(bank.io(bank.unshared().tags.list).items())
    }


def is_number(version: Version) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", str(version)))


def find(bank: Snapshot, version: Version | None) -> Snapshot:
    """That version of the bank, or without one the same snapshot."""
    if version is None:
        return bank
    if not is_number(version):
        if version not in (known := tags(bank)):
            others = f"Its tags are: {', '.join(known)}" if known else "Make one with: raykb tag"
            raise NotFoundError(f"The bank has no tag {version!r}. {others}")
        return bank.at(known[str(version)])
    if int(version) != bank.version and int(version) not in numbers(bank):
        why = "was purged" if 0 < int(version) < bank.version else "does not exist"
        raise NotFoundError(f"Version {version} {why}. List the versions with: raykb history")
    return bank.at(int(version))


def time_of(bank: Snapshot) -> datetime.datetime:
    local: datetime.datetime = bank.dataset.get_version()["timestamp"]
    return local.astimezone(datetime.UTC)


def command_of(bank: Snapshot) -> Command:
    if bank.version == 1:
        return Command("create", "create")
    written = commits.transaction_of(bank).transaction_properties or {}
    return Command(written.get(commits.DESCRIPTION_KEY, ""), written.get(commits.COMMAND_KEY, ""))


def _latest_first(bank: Snapshot) -> Iterator[tuple[Snapshot, Command]]:
    def read(number: int) -> tuple[Snapshot, Command]:
        return (past := bank.at(number)), command_of(past)

    waiting = [number for number in numbers(bank) if number <= bank.version][::-1]
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(waiting), _READ_TOGETHER):
            yield from pool.map(read, waiting[start : start + _READ_TOGETHER])


def _commits_with_tidying(bank: Snapshot) -> Iterator[tuple[list[Snapshot], Command]]:
    """Each commit that changed something, with the tidying that followed it, latest first."""
    same_state: list[Snapshot] = []
    for past, command in _latest_first(bank):
        if same_state and same_state[-1].version != past.version + 1:  # A purge took those between.
            yield same_state, Command("tidy up", str(past.version))
            same_state = []
        same_state.append(past)
        if command != commits.TIDYING:
            yield same_state, command
            same_state = []
    if same_state:
        yield same_state, Command("tidy up", "first")


def same_samples(bank: Snapshot) -> list[int]:
    """This version, and the earlier ones that differ from it only by tidying."""
    return [each.version for each in next(_commits_with_tidying(bank))[0]]


def history(bank: Snapshot, limit: int | None = None) -> list[HistoryEntry]:
    """Latest first. A tag in the middle of a command gets an entry too."""
    limits.check_positive(limit=limit)
    named, seen, entries = tags(bank), set(), list[HistoryEntry]()
    for same_state, command in _commits_with_tidying(bank):
        own = [name for name, number in named.items() if number in {e.version for e in same_state}]
        if own or command.id not in seen:
            time = time_of(same_state[-1]).isoformat(timespec="seconds")
            entries.append(
                HistoryEntry(
                    same_state[0].version, time, command.description, same_state[0].count(), own
                )
            )
        seen.add(command.id)
        if len(entries) == limit:
            break
    return entries


def change_tag(
    bank: Snapshot, name: str, version: Version | None, *, delete: bool
) -> dict[str, int | str]:
    """Sets or drops a tag, and says which version it names or named."""
    if delete and version is not None:
        raise RaykbError("--delete drops the tag wherever it is. Leave out the version.")
    tagged = find(bank, name if delete else version)
    if delete:
        untag(tagged, name)
    else:
        tag(tagged, name)
    return {"tag": name, "version": tagged.version}


def tag(bank: Snapshot, name: str) -> None:
    """Gives that version the name, taking it from any other."""
    if is_number(name) or not re.fullmatch(r"(?!.*\.\.|.*\.lock$)\w([\w.-]{0,98}[\w-])?", name):
        raise RaykbError(
            f"{name!r} can't be a tag. Use up to 100 letters, digits, -, _ and inner dots, "
            "but not digits alone."
        )
    own = bank.unshared().tags
    bank.io(lambda: (own.update if name in own.list() else own.create)(name, bank.version))


def untag(bank: Snapshot, name: str) -> None:
    bank.io(lambda: name in bank.unshared().tags.list() and bank.unshared().tags.delete(name))


def count_differing(one: Snapshot, other: Snapshot) -> int:
    """The samples that only one of two versions has, or that they label differently.

    What is damaged in `other` counts as absent, since restoring `one` is the way back from that.
    """
    damage.check_files(one)

    def labels(bank: Snapshot, beside: Snapshot) -> pa.Table:
        shared = {repr(each.metadata) for each in beside.fragments}
        own = (each for each in bank.fragments if repr(each.metadata) not in shared)
        tables = []
        for fragment in own:
            with contextlib.suppress(DamagedError) if bank is other else contextlib.nullcontext():
                tables.append(bank.read(fragment, ["id", "label"]).drop_columns(ROW))
        return pa.concat_tables(tables or [FACTS.empty_table().select(["id", "label"])])

    both = labels(one, other).join(
        labels(other, one), "id", join_type="full outer", right_suffix="2"
    )
    return len(both) - len(both.filter(pc.field("label") == pc.field("label2")))


def restore(past: Snapshot) -> Snapshot:
    """A new version that equals an old one, encoder and all."""
    restored = _restore(past, Command(f"restore version {past.version}"))
    # If the old version is still listed now, a running purge will see the new one and spare its
    # files. If it is not, they may be gone already.
    if past.version not in numbers(restored):
        _restore(restored.at(restored.version - 1), Command("undo a restore that a purge overtook"))
        raise StorageError(f"Version {past.version} was purged just now, so it was not restored.")
    return restored


def _restore(past: Snapshot, command: Command) -> Snapshot:
    operation = lance.LanceOperation.Restore(past.version)
    while not (restored := commits.commit(past.latest(), command, operation)):
        pass
    return restored
