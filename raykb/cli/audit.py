"""`raykb audit`: its options and its output."""

import shlex
from typing import Annotated

from typer import Option

from raykb.cli import options, printing


def audit(
    bank: options.BankPath,
    out: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write the findings, to fill in for review.")
    ] = None,
    all: Annotated[bool, Option("--all", help="List every sample, not only the flagged.")] = False,
    shards: options.Shards = None,
    exact: options.Exact = False,
    at: options.At = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Find the labels that are probably wrong, the worst first."""
    with printing.job(bank, engine, address, timings) as opened:
        audited = opened.audit(out, all=all, shards=shards, exact=exact, at=at)
    if json:
        counts = {name: getattr(audited, name) for name in ("version", "samples", "flagged")}
        return printing.as_json(counts | {"file": out} if out else audited.to_dict())
    if audited.findings:
        rows = ((e.uri, e.label, e.suggested, f"{e.score:.2f}") for e in audited.findings)
        rest = out or "--json"
        printing.table(
            ["Sample", "Label", "Suggested", "Score"], rows, numbers=1, most=15, rest=rest
        )
        print()
    print(f"{audited.flagged:,} of {audited.samples:,} samples are flagged.")
    if out:
        command = shlex.join(["raykb", "review", bank, out])
        printing.note(f"Write accept, keep or remove in the decision column, then run: {command}")
