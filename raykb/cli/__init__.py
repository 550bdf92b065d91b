"""The command line: it parses arguments and prints, and leaves the work to `raykb.Bank`."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import cast

import typer

from raykb.cli import (
    add,
    audit,
    classify,
    compare,
    continual,
    demo,
    describe,
    eval,
    export,
    history,
    index,
    info,
    patches,
    purge,
    reindex,
    relabel,
    remove,
    restore,
    review,
    serve,
    tag,
)
from raykb.cli.strict_command import StrictCommand
from raykb.errors import NO_ROOM, RaykbError, no_room


def _application() -> typer.Typer:
    return typer.Typer(
        help="Classify images by looking them up in a bank of labelled ones.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


app = _application()
for command in (
    demo.demo,
    add.add,
    classify.classify,
    eval.eval,
    compare.compare,
    continual.continual,
    info.info,
    export.export,
    relabel.relabel,
    remove.remove,
    describe.describe,
    audit.audit,
    review.review,
    history.history,
    restore.restore,
    tag.tag,
    purge.purge,
    index.index,
    reindex.reindex,
    serve.serve,
):
    app.command(cls=StrictCommand)(command)
_patches = _application()
app.add_typer(_patches, name="patches", help="Classify by patches, with no pretrained model.")
for subcommand in (patches.fit, patches.eval, patches.classify, patches.explain):
    _patches.command(cls=StrictCommand)(subcommand)


def main(arguments: Sequence[str] | None = None) -> None:
    _run(lambda: app(arguments, prog_name="raykb"))


def run_alone(command: Callable[..., None]) -> None:
    """Runs a script's own command, with the parsing and the error messages of `raykb`."""
    application = _application()
    application.command(cls=StrictCommand)(command)
    _run(application)


def _run(application: Callable[[], object]) -> None:
    # Lance and the model hub would warn, at length, of things that raykb handles or reports.
    os.environ.setdefault("LANCE_LOG", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        try:
            application()
        finally:
            sys.stdout.flush()
    except RaykbError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        # What is left in the buffer would fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(str(no_room(error.filename or "the output or a temporary file", error)))
