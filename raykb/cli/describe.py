"""`raykb describe`: its options and its output."""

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
    done = "described" if text.strip() else "no longer described"
    print(f"Version {edited.version}: {printing.printable(label)} is {done}.")
    if text.strip() and label.strip() not in opened.info()["labels"]:
        print("It has no image yet, so only these words can make it the answer.")
