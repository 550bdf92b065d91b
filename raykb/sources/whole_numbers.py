"""Sources read the number 1.0 as the label `1`, but a bank may know that class as `1.0`."""

import re
from collections.abc import Iterable, Mapping

_WHOLE = re.compile(r"-?[0-9]+(\.0+)?")


def with_whole_numbers(renames: Mapping[str, str], classes: Iterable[str]) -> dict[str, str]:
    """Adds that `1`, with no rename or class of its own, goes wherever the bank's `1.0` goes."""
    known = {*filter(_WHOLE.fullmatch, renames), *filter(_WHOLE.fullmatch, classes)}
    followed = {
        whole: renames.get(label, label)
        for label in sorted(known, reverse=True)
        if (whole := label.partition(".")[0]) not in known
    }
    return followed | dict(renames)
