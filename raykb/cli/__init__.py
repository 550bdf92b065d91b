"""The command line: it parses arguments and prints, and leaves the work to `raykb.Bank`."""

import os
import sys
from collections.abc import Sequence

import typer

from raykb.cli import building, querying
from raykb.errors import RaykbError

app = typer.Typer(
    help="Classify images by looking them up in a bank of labelled ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    querying.demo,
    building.add,
    querying.classify,
    querying.eval,
    building.info,
    building.export,
    building.reindex,
    querying.serve,
):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    # Lance and the model hub would warn, at length, of things that raykb handles or reports.
    os.environ.setdefault("LANCE_LOG", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app(arguments, prog_name="raykb")
    except RaykbError as error:
        sys.exit(str(error))
