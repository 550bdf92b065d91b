"""`raykb classify`: its options and its output."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Exit, Option

import raykb
from raykb.cli import options, printing
from raykb.cli.printing import printable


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
    out: Annotated[
        str | None,
        Option(
            metavar="FILE|FOLDER/",
            help="Write answers to .parquet, .csv or .jsonl, or have the workers write a folder.",
        ),
    ] = None,
    report: options.Report = None,
    path_column: options.PathColumn = None,
    images: options.Images = None,
    engine: options.Engine = "auto",
    address: options.Address = None,
    timings: options.Timings = False,
    json: options.Json = False,
) -> None:
    """Label images, each with the stored images behind its answer."""
    question: dict[str, Any] = {
        "k": k,
        "vote": vote,
        "evidence": evidence,
        "class_names": class_names,
        "prompts": prompts,
        "shards": shards,
        "exact": exact,
        "at": at,
        "path_column": path_column,
        "images": images,
    }
    with printing.job(bank, engine, address, timings) as opened:
        if not (out and out.endswith("/")):
            answers = opened.classify_each(sources, out=out, report=report, **question)
            return print_answers(answers, json=json, out=out, report=report)
        if report is not None:
            raise raykb.RaykbError(
                "--report needs the answers here. Drop it, or name a file in --out."
            )
        result = opened.classify_to_folder(sources, out, **question)
    if json:
        printing.as_json(result.to_dict())
    remark = printing.UNCALIBRATED if result.without_confidence else None
    _finish(result.answered, result.failed, [out], remark)


def print_answers(
    answers: Iterable[raykb.Answer | raykb.Failure],
    *,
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
    _finish(answered, failed, [out, report], uncalibrated if unsure else None)


def _finish(answered: int, failed: int, outputs: Iterable[str | None], remark: str | None) -> None:
    if remark:
        printing.note(remark)
    for output in filter(None, outputs):
        printing.note(f"Wrote {output}")
    if failed:
        printing.note(f"{failed:,} of {answered + failed:,} queries could not be read.")
    if not answered:
        raise Exit(1)


def _line(answer: raykb.Answer | raykb.Failure) -> str:
    uri = printable(printing.short_path(answer.uri))
    if isinstance(answer, raykb.Failure):
        return f"{'(error)':20}  {'':10}  {uri}: {printable(answer.error)}"
    label = f"unknown ({answer.label}?)" if answer.unknown else answer.label
    return f"{printable(label):20}  {printing.percent(answer.confidence, 0):>10}  {uri}"
