"""Commands that ask a bank for answers."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Exit, Option

import raykb
from raykb.cli import options, printing
from raykb.cli.printing import printable


def demo(
    folder: Annotated[
        str | None, Argument(help="Your own class folders.  [default: handwritten digits]")
    ] = None,
    out: Annotated[str, Option(help="The folder for the bank and the report.")] = "raykb-demo",
    json: options.Json = False,
) -> None:
    """Build a small bank, classify held-out images, and show the evidence."""
    with printing.progress() as progress:
        result = raykb.demo(folder, out=out, progress=progress)
    if json:
        return printing.as_json(result)
    print("Stored {samples} images, then classified {count} others.".format(**result))
    print(f"Accuracy: {result['accuracy']:.1%}")
    print(f"Evidence: {result['report']}")
    paths = (shlex.quote(_short(result[name])) for name in ("bank", "example"))
    print("Try next: raykb classify {} {}".format(*paths))


def _short(address: str) -> str:
    return address.removeprefix(os.getcwd() + os.sep)


def classify(
    bank: options.BankPath,
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Images, folders, manifests, tars or Parquet."),
    ],
    k: options.K = None,
    vote: options.Vote = None,
    evidence: Annotated[
        int | None, Option(help="How many neighbors an answer lists.  [default: 10]")
    ] = None,
    class_names: options.ClassNames = None,
    prompts: options.Prompts = None,
    shards: options.Shards = None,
    exact: options.Exact = False,
    at: options.At = None,
    out: options.Answers = None,
    report: options.Report = None,
    path_column: options.PathColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Label images, each with the stored images behind its answer."""
    with printing.progress() as progress:
        opened = raykb.Bank(bank, engine=engine, ray_address=address, progress=progress)
        answers = opened.classify_each(
            sources,
            k=k,
            vote=vote,
            evidence=evidence,
            class_names=class_names,
            prompts=prompts,
            shards=shards,
            exact=exact,
            at=at,
            out=out,
            report=report,
            path_column=path_column,
            images=images,
        )
        print_answers(answers, json, out, report)


def print_answers(
    answers: Iterable[raykb.Answer | raykb.Failure],
    json: bool,
    out: str | None,
    report: str | None = None,
    uncalibrated: str = printing.UNCALIBRATED,
) -> None:
    answered = failed = unsure = 0
    for answer in answers:
        if json:
            printing.as_json(answer.to_dict())
        elif not out:
            if not answered + failed:
                print(f"{'Label':20}  Confidence  Image")
            print(_line(answer))
        answered += isinstance(answer, raykb.Answer)
        failed += isinstance(answer, raykb.Failure)
        unsure += isinstance(answer, raykb.Answer) and answer.confidence is None
    if unsure:
        printing.note(uncalibrated)
    for file in filter(None, (out, report)):
        printing.note(f"Wrote {file}")
    if failed:
        printing.note(f"{failed:,} of {answered + failed:,} queries could not be read.")
    if not answered:
        raise Exit(1)


def _line(answer: raykb.Answer | raykb.Failure) -> str:
    uri = printable(_short(answer.uri))
    if isinstance(answer, raykb.Failure):
        return f"{'(error)':20}  {'':10}  {uri}: {printable(answer.error)}"
    label = f"unknown ({answer.label}?)" if answer.unknown else answer.label
    return f"{printable(label):20}  {printing.percent(answer.confidence, 0):>10}  {uri}"


def serve(
    bank: options.BankPath,
    shards: options.Shards = None,
    at: options.At = None,
    replicas: Annotated[int, Option(help="Copies of each shard.")] = 1,
    encoders: Annotated[
        int | None, Option(help="Copies of the encoder.  [default: as --replicas]")
    ] = None,
    log_answers: Annotated[
        str | None, Option(metavar="PATH", help="Keep each answer, in a file or an S3 folder.")
    ] = None,
    host: Annotated[str, Option(help="The interface to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Show the web page and answer over HTTP, until interrupted."""

    def announce(server: dict[str, Any]) -> None:
        display.close()
        if json:
            printing.as_json(server)
        else:
            print("Serving {samples:,} samples. The page: {page}".format(**server))
            print(f"Token: {server['token'] or 'from RAYKB_TOKEN'}")
        sys.stdout.flush()

    with contextlib.ExitStack() as display:
        progress = display.enter_context(printing.progress())
        raykb.Bank(bank, ray_address=address, progress=progress).serve(
            shards=shards,
            at=at,
            replicas=replicas,
            encoders=encoders,
            log_answers=log_answers,
            host=host,
            port=port,
            on_ready=announce,
        )
