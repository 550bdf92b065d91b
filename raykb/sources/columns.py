"""Which columns of a table hold the path and the label."""

import decimal
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raykb.errors import RaykbError
from raykb.records import OR, meta_text
from raykb.sources.listing import SourceOptions

# In this list and in LABEL_NAMES, the first name wins over all others. The others rank alike.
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
# A table with none of those columns may name its files in one of these. Earlier names win.
_ID_NAMES = (
    "imageid imgid fileid photoid imagefilename imgname fname filepaths filenames paths images "
    "photo picture idcode id"
).split()
# Where a row has several pictures, the sample is the one with such a name.
IMAGE_NAMES = "image img imagebytes jpg jpeg photo picture rgb input".split()
_SIDE_PICTURE = re.compile(
    "(?<![a-z])(mask|seg|segmentation|annotation|label|target|gt|depth|normal|alpha|matte|trimap"
    "|edge|conditioning|thumb|thumbnail|preview)s?(?![a-z])"
)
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
    """A column's name without letter case and separators: File_Name is filename."""
    return re.sub(r"[\s_.-]", "", name).casefold()


def matches(header: Sequence[str], usual: Sequence[str], chosen: str | None) -> list[str]:
    """The columns that have the name which the user chose, or else one of the usual names."""
    if chosen in header:
        return [name for name in header if name == chosen]
    names = usual if chosen is None else [plain(chosen)]
    found = [name for name in header if plain(name) in names]
    return [name for name in found if plain(name) == names[0]] or found


def path_matches(header: Sequence[str], chosen: str | None) -> list[str]:
    """The columns that may name a manifest's files."""
    found = matches(header, PATH_NAMES, chosen)
    if found or chosen is not None:
        return found
    for name in _ID_NAMES:
        if found := matches(header, [name], chosen=None):
            return found
    return []


def is_side_picture(name: str) -> bool:
    """True if a column or field is named like a mask, or another picture that goes with one."""
    return bool(_SIDE_PICTURE.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _pick(file: str, header: Sequence[str], role: str, found: Sequence[str]) -> str:
    """The one column that was found for that role. None or several are an error."""
    if len(found) == 1:
        return found[0]
    problem = f"several {role} columns" if found else f"no {role} column among"
    names = ", ".join(found or header)[:300]
    raise RaykbError(f"{file} has {problem}: {names}. Name one with --{role}-column.")


def text(value: Any) -> str:
    """A cell as it is stored in meta."""
    if value is None:
        return ""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


class _JsonFloat(str):
    """A number with a point or an exponent, as it was written."""


def parse_json(content: str | bytes) -> Any:
    """Numbers stay as they were written: 1.10 is not 1.1."""
    return json.loads(content, parse_int=str, parse_float=_JsonFloat, parse_constant=_JsonFloat)


def name_text(value: Any) -> str:
    """A label or an id as text. Where one is missing, pandas turns 7 into 7.0 and writes NaN."""
    if not isinstance(value, float | decimal.Decimal | _JsonFloat):
        return text(value)
    if isinstance(value, float) and abs(value) < 1e6 and float(np.float32(value)) == value:
        value = np.float32(value)  # From a column of 32 bits, 0.1 comes as 0.10000000149.
    return "" if math.isnan(float(value)) else re.sub(r"\.0+$", "", str(value))


@dataclass(frozen=True)
class Columns:
    """A table's path and label columns. Each method's `where` names the row in messages."""

    file: str
    path: str | None
    label: str | None
    options: SourceOptions

    @classmethod
    def find(
        cls,
        file: str,
        header: Sequence[str],
        options: SourceOptions,
        *,
        needs_path: bool = True,
        path: str | None = None,
    ) -> "Columns":
        label = None
        if needs_path and not path:
            path = _pick(file, header, "path", path_matches(header, options.path_column))
        if options.reads_labels:
            label = _pick(file, header, "label", matches(header, LABEL_NAMES, options.label_column))
        return cls(file, path, label, options)

    def path_of(self, row: Mapping[str, Any], where: str) -> str:
        path = name_text(row.get(self.path or "")).strip()
        if not path or "\0" in path:
            raise RaykbError(f"{self.file}, {where}: there is no path. Fill it in or drop the row.")
        return path if "/" in path else path.replace("\\", "/")  # Written on Windows.

    def label_of(self, row: Mapping[str, Any], where: str) -> str:
        value = row.get(self.label) if self.label else None
        if isinstance(value, list) and self.options.allows_several_labels:
            value = OR.join(map(name_text, value))
        elif isinstance(value, list | dict):
            raise RaykbError(f"{self.file}, {where}: a sample has one label, not {text(value)}.")
        label = self.options.label_from(name_text(value))
        if self.options.labelled and not label:
            raise RaykbError(
                f"{self.file}, {where}: the label is empty. Fill it in or drop the row."
            )
        return label

    def meta_of(self, row: Mapping[str, Any]) -> str:
        others = (name for name in row if name and name not in (self.path, self.label))
        return meta_text({name: text(row[name]) for name in others})
