"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from raykb.errors import RaykbError

BankPath = Annotated[str, Argument(metavar="BANK", help="A local path or s3://bucket/name.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Engine = Annotated[
    str, Option(metavar="auto|local|ray", help="Work in this process or on Ray; auto goes by size.")
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join, like RAY_ADDRESS.")
]
Label = Annotated[str | None, Option(help="Give every image this label.")]
LabelDepth = Annotated[
    int | None, Option(help="Keep only the first N levels of each label, as in a/b/c.")
]
PathColumn = Annotated[str | None, Option(help="A table's column of images or their paths.")]
LabelColumn = Annotated[
    str | None, Option(help="A table's column of labels, or 'folder' for the names of folders.")
]
Images = Annotated[
    str | None,
    Option(metavar="FOLDER", help="Where a manifest's files are, if it gives bare names or ids."),
]
LabelSeparator = Annotated[
    str | None, Option(help="The character between several right labels in one cell.")
]
Answers = Annotated[
    str | None, Option(metavar="FILE", help="Write answers to .parquet, .csv or .jsonl.")
]
K = Annotated[
    int | None, Option("-k", help="How many neighbors vote.  [default: 200; 10 for majority]")
]
Vote = Annotated[
    str | None,
    Option(metavar="ridge|majority|zero-shot", help="How the label is decided.  [default: ridge]"),
]
ClassNames = Annotated[
    str | None, Option(metavar="FILE", help="For zero-shot: a name, or label,name, on each line.")
]
Prompts = Annotated[
    str | None, Option(metavar="FILE", help="For zero-shot: a sentence with {} on each line.")
]
Shards = Annotated[int | None, Option(help="Split the bank N ways.  [default: by its size]")]
At = Annotated[
    str | None, Option(metavar="VERSION|TAG", help="Use that version.  [default: the latest]")
]
DryRun = Annotated[bool, Option("--dry-run", help="Count, but write nothing.")]
Exact = Annotated[bool, Option("--exact", help="Ignore the bank's index.")]
Precision = Annotated[
    str | None,
    Option(metavar="float|fast", help="Of the encoder; fast for a new bank with the default one."),
]
Report = Annotated[
    str | None, Option(metavar="FILE.html", help="Write a page of queries beside their neighbors.")
]
Fit = Annotated[
    str | None,
    Option(
        metavar="crop|pad|squash",
        help="How images get the encoder's shape; by default as its weights were published.",
    ),
]
CommitEvery = Annotated[
    float, Option(metavar="SECONDS", help="The most work that a killed run can lose.")
]
Samples = Annotated[list[str] | None, Argument(metavar="ID|URI", show_default=False)]
OfClass = Annotated[str | None, Option(help="The samples of this class.")]
Where = Annotated[
    list[str] | None, Option(metavar="COLUMN=VALUE", help="The samples with this in their meta.")
]


def conditions(where: list[str] | None) -> dict[str, str]:
    """Parses the values of --where into the value that each column must have."""
    wanted: dict[str, str] = {}
    for condition in where or ():
        column, equals, value = (part.strip() for part in condition.partition("="))
        if not equals or wanted.setdefault(column, value) != value:
            raise RaykbError(f"--where takes COLUMN=VALUE, once for a column, not {condition!r}.")
    return wanted


Timings = Annotated[bool, Option("--timings", help="Print the time that each step took.")]
