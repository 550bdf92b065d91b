"""`raykb describe`: its options and its output."""

import difflib
import shlex
from typing import Annotated

from typer import Argument

import raykb
from raykb.cli import options, printing


def describe(
    bank: options.BankPath,
    label: Annotated[str, Argument(help="A class of the bank, or a new one.")],
    text: Annotated[str, Argument(help='What its images show. "" drops the description.')],
    json: options.Json = False,
) -> None:
    """Give a class better words than its label, or make a class that has no image yet."""
    opened = raykb.Bank(bank)
    edited = opened.describe(label, text)
    if json:
        return printing.as_json(edited.to_dict())
    if not edited.changed:
        return print(f"Nothing to change in version {edited.version}.")
    labels, label = opened.info()["labels"], label.strip()
    if label in labels:
        done = "is described" if text.strip() else "is no longer described"
    else:
        done = "is a class with no image yet, only these words" if text.strip() else "is gone"
    print(f"Version {edited.version}: {printing.printable(label)} {done}.")
    if text.strip() and label not in labels:
        for close in difflib.get_close_matches(label, labels, n=1, cutoff=0.75):
            print(f"Did you mean the class {close!r}?")
    printing.note(f"To undo: raykb restore {shlex.quote(bank)} {edited.previous}")
