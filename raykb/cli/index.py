"""`raykb index`: its options and its output."""

from typing import Annotated

from typer import Option

from raykb.cli import options, printing


def index(
    bank: options.BankPath,
    recall: Annotated[
        float | None, Option(help="The share of the true neighbors to find.  [default: 0.97]")
    ] = None,
    drop: Annotated[bool, Option("--drop", help="Go back to exact search.")] = False,
    shards: options.Shards = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Build the approximate index, which then follows every add and edit."""
    with printing.job(bank, engine, address, timings) as opened:
        done = opened.index(recall=recall, shards=shards, drop=drop)
    if json:
        return printing.as_json(done.to_dict())
    if done.indexed:
        print(
            f"Version {done.version}: {done.indexed:,} of {done.samples:,} samples are indexed. "
            f"Search finds {done.recall:.1%} of the true neighbors."
        )
    else:
        why = "" if drop else ": the bank is too small to need one"
        print(f"Version {done.version} has no index{why}.")
