"""Sources read the number 1.0 as the label `1`, but a bank may know that class as `1.0`."""

import re
from collections.abc import Iterable, Mapping

_WHOLE = re.compile(r"-?[0-9]+(\.0+)?")


def with_whole_numbers(renames: Mapping[str, str], classes: Iterable[str]) -> dict[str, str]:
    """The renames, with one more for each such `1` that has no class or rename of its own."""
    known = {*filter(_WHOLE.fullmatch, renames), *filter(_WHOLE.fullmatch, classes)}
    followed = {}
    for label in sorted(known, reverse=True):
        whole = label.partition(".")[0]
        if whole not in known:
            followed[whole] = renames.get(label, label)
    return followed | dict(renames)
