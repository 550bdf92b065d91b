"""`raykb export`: its options and its output."""

from typing import Annotated

from typer import Argument

import raykb
from raykb.cli import options, printing


def export(
    bank: options.BankPath,
    file: Annotated[str, Argument(metavar="FILE.parquet")],
    at: options.At = None,
    json: options.Json = False,
) -> None:
    """Write the samples' ids, uris, labels, meta and vectors to Parquet."""
    written = raykb.Bank(bank).export(file, at=at)
    if json:
        return printing.as_json(written)
    print("Wrote {samples:,} samples of version {version} to {file}".format(**written))
