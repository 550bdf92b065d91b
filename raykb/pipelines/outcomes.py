"""Outcomes as Arrow tables, the form in which they leave the workers."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from raykb import batches
from raykb.io import answer_files
from raykb.pipelines.classifier import Outcome
from raykb.records import parse_meta
from raykb.vote.answer import Answer, Failure, Neighbor

_DETAILS = pa.schema(
    {
        "rows": pa.list_(pa.uint64()),
        "has_duplicate": pa.bool_(),
        "is_repeat": pa.bool_(),
        "lacks_kin": pa.bool_(),
    }
)


def to_table(outcomes: Sequence[Outcome], details: bool) -> pa.Table:
    """The columns of a file of answers, and with `details` those that `eval` and reports need."""
    table = answer_files.to_table([outcome.answer.to_dict() for outcome in outcomes])
    if not details:
        return table
    for field in _DETAILS:
        values = [getattr(outcome, field.name) for outcome in outcomes]
        table = table.append_column(field, pa.array(values, field.type))
    queries = batches.to_table([outcome.query for outcome in outcomes])
    return table.append_column("query", queries.to_struct_array())


def answers_in(table: pa.Table) -> list[Answer | Failure]:
    return list(map(_answer, table.select(answer_files.COLUMNS).to_pylist()))


def outcomes_in(table: pa.Table) -> Iterator[Outcome]:
    """Of a table that has its details."""
    queries = batches.to_records(pa.Table.from_struct_array(table["query"]))
    rows = map(tuple, table["rows"].to_pylist())
    flags = (table[name].to_pylist() for name in _DETAILS.names[1:])
    return map(Outcome, answers_in(table), queries, rows, *flags)


def _answer(row: dict[str, Any]) -> Answer | Failure:
    error = row.pop("error")
    if error is not None:
        return Failure(row["uri"], error)
    for each in (row, *row["neighbors"]):
        each["meta"] = parse_meta(each["meta"])
    row["neighbors"] = [Neighbor(**neighbor) for neighbor in row["neighbors"]]
    for name in ("scores", "name_scores"):
        row[name] = json.loads(row[name])
    return Answer(**row)
