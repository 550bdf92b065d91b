"""What a spreadsheet makes of a label when it opens a CSV file and saves it again."""

import math
import re

from raykb.records import clean_label

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(rf"(?i)(?=.*\d)(?:[-/.: ,\d]|{_MONTH}|[ap]m){{2,30}}")


def _number(text: str) -> float | None:
    found = re.fullmatch(r"([-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?) ?(%?)", text)
    return float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else None


def same_value(label: str, cell: str) -> bool:
    """True if the cell is the label in another notation.

    That is `007` as `7`, `true` as `TRUE`, or either with the apostrophe that keeps it text.
    """
    if clean_label(cell.removeprefix("'")) in (label, label.removeprefix("'")):
        return True
    if label.lower() in ("true", "false"):
        return label.lower() == cell.lower()
    one, other = _number(label), _number(cell)
    if one is None or other is None:
        return False
    # A long number keeps six digits when it is shown with an exponent, and otherwise fifteen.
    return math.isclose(one, other, rel_tol=1e-5 if "e" in cell.lower() else 1e-14)


def may_have_become(label: str, cell: str) -> bool:
    """True if a spreadsheet may have turned the label into the cell, even with a loss.

    Besides `same_value`, that is `1-2` as a date, or `猫` as `?` in a file not saved as Unicode.
    """
    is_date = _DATE.fullmatch(label) and _number(label) is None and _DATE.fullmatch(cell)
    lost = "?" in cell and label.encode("ascii", "replace").decode() == cell
    return same_value(label, cell) or bool(is_date) or lost
