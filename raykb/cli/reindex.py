"""`raykb reindex`: its options and its output."""

from typing import Annotated, Any, cast

from typer import Option

from raykb.cli import options, printing
from raykb.errors import MissingOriginalsError


def reindex(
    bank: options.BankPath,
    encoder: Annotated[str, Option(help="The model to switch to.")],
    precision: options.Precision = None,
    fit: options.Fit = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Drop samples whose original is missing or changed.")
    ] = False,
    commit_every: options.CommitEvery = 60,
    engine: options.Engine = "auto",
    address: options.Address = None,
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Encode the originals with another encoder, then switch to it. Safe to repeat."""
    try:
        with printing.job(bank, engine, address, timings) as opened:
            done = opened.reindex(
                encoder,
                precision=precision,
                fit=cast(Any, fit),
                drop_missing=drop_missing,
                commit_every=commit_every,
            )
    except MissingOriginalsError as error:
        if json:
            printing.as_json({"missing": error.missing})
        else:
            printing.table(["Original", "Is"], ((m["uri"], m["reason"]) for m in error.missing))
        raise
    if json:
        return printing.as_json(done.to_dict())
    print(
        f"Version {done.version} uses {done.encoder}: "
        f"{done.encoded:,} encoded, {len(done.dropped):,} dropped."
    )
