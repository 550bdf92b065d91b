"""Which columns of a table hold the path and the label."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raykb.errors import RaykbError
from raykb.records import OR, meta_text
from raykb.sources.listing import Reading

# The first of each is taken whenever it is there. Two of the others are ambiguous.
PATH_NAMES = [
    "path",
    "filepath",
    "filename",
    "file",
    "uri",
    "url",
    "image",
    "img",
    "imagepath",
    "imgpath",
    "imagefile",
    "imagename",
    "imageurl",
]
LABEL_NAMES = [
    "label",
    "labels",
    "labelname",
    "class",
    "classname",
    "category",
    "categoryname",
    "target",
]


def plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def matches(header: Sequence[str], usual: Sequence[str], chosen: str | None) -> list[str]:
    if chosen in header:
        return [name for name in header if name == chosen]
    names = usual if chosen is None else [plain(chosen)]
    found = [name for name in header if plain(name) in names]
    return [name for name in found if plain(name) == names[0]] or found


def _pick(file: str, header: Sequence[str], role: str, found: Sequence[str]) -> str:
    if len(found) == 1:
        return found[0]
    problem = f"several {role} columns" if found else f"no {role} column among"
    names = ", ".join(found or header)[:300]
    raise RaykbError(f"{file} has {problem}: {names}. Name one with --{role}-column.")


def text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


@dataclass(frozen=True)
class Columns:
    file: str
    path: str | None
    label: str | None
    reading: Reading

    @classmethod
    def find(
        cls, file: str, header: Sequence[str], reading: Reading, needs_path: bool = True
    ) -> "Columns":
        path = label = None
        if needs_path:
            path = _pick(file, header, "path", matches(header, PATH_NAMES, reading.path_column))
        if reading.reads_labels:
            label = _pick(file, header, "label", matches(header, LABEL_NAMES, reading.label_column))
        return cls(file, path, label, reading)

    def label_of(self, row: Mapping[str, Any], where: str) -> str:
        value = row.get(self.label) if self.label else None
        if isinstance(value, list) and self.reading.several:
            value = OR.join(map(text, value))
        elif isinstance(value, list | dict):
            raise RaykbError(f"{self.file}, {where}: a sample has one label, not {text(value)}.")
        label = self.reading.label_from(text(value))
        if self.reading.labelled and not label:
            raise RaykbError(
                f"{self.file}, {where}: the label is empty. Fill it in or drop the row."
            )
        return label

    def meta_of(self, row: Mapping[str, Any]) -> str:
        others = (name for name in row if name and name not in (self.path, self.label))
        return meta_text({name: text(row[name]) for name in others})
