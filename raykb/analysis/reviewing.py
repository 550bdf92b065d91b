"""`review`: applying the decisions in an audit's file, and noticing those that still wait."""

from raykb.analysis import sheet
from raykb.bank.snapshot import Snapshot
from raykb.edits.editor import Editor, EditResult
from raykb.edits.review import Decision
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.io.storage import PathLike


def review(address: str, editor: Editor, file: PathLike, *, dry_run: bool) -> EditResult:
    return editor.review(_decisions(address, storage.resolve(file)), dry_run=dry_run)


def check_applied(address: str, file: str) -> None:
    """Refuses to let a new audit overwrite a person's work."""
    existing = storage.find(file)
    if not existing or not existing.size:
        return
    try:
        decisions = _decisions(address, file)
        tried = Editor(address).review(decisions, dry_run=True)
        # If all would be skipped, they are likely about another bank.
        is_waiting = bool(tried.changed) or 0 < len(decisions) == len(tried.skipped)
    except RaykbError:
        is_waiting = True
    if is_waiting:
        raise RaykbError(
            f"{file} has decisions that were not applied. "
            "Apply them with raykb review, or name another file."
        )


def _decisions(address: str, file: str) -> list[Decision]:
    return sheet.read(file, Snapshot.open(address).info()["labels"])
