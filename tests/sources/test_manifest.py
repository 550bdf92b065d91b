import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raykb import RaykbError, sources
from tests.makers import put

CLEAN = "path,label,shop\nin/a.jpg,007,Köln\nin/b.jpg,NA,\nin/c.jpg,1.10,x y\n"
EXPECTED = [("a.jpg", "007", "Köln"), ("b.jpg", "NA", ""), ("c.jpg", "1.10", "x y")]


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        put(tmp_path / f"in/{name}.jpg", b"x")

    def read(content, name="list.csv", **options):
        file = put(tmp_path / name, content) if content else tmp_path / name
        [entry] = sources.locate([file])
        return [
            record.error or (Path(where.uri).name, where.label, *json.loads(where.meta).values())
            for record in sources.listing(entry, sources.SourceOptions(**options))
            for where in [record.location]
        ]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label", "File Name,CLASS"),
        "Spring catalogue, all shops\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == EXPECTED


def test_json_lines_keep_numbers_as_written(read):
    lines = '{"Image": "in/a.jpg", "label": 1.10}\n\n{"Image": "in/b.jpg", "label": "NA"}\n'
    assert read(lines, "list.jsonl") == [("a.jpg", "1.10"), ("b.jpg", "NA")]


def test_parquet_may_list_paths(read, tmp_path):
    table = pa.table({"file": [str(tmp_path / "in/a.jpg")], "label": [7], "shop": ["Köln"]})
    pq.write_table(table, tmp_path / "list.parquet")
    assert read(None, "list.parquet") == [("a.jpg", "7", "Köln")]


def test_columns_can_be_named(read):
    found = read("foto,art,label\nin/a.jpg,Hut,x\n", path_column="Foto", label_column="art")
    assert found == [("a.jpg", "Hut", "x")]


def test_a_missing_file_shifts_no_other_row(read):
    found = read(CLEAN.replace("b.jpg", "gone.jpg"))
    assert found == [EXPECTED[0], "the file is missing", EXPECTED[2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("foto,label\nin/a.jpg,x\n", "no path column among: foto, label.*--path-column"),
        ("path,class,category\nin/a.jpg,x,y\n", "several label columns: class, category"),
        (CLEAN + "https://example.com/d.jpg,x,\n", "line 5: .*Download the files first"),
        (CLEAN + "in/a.jpg,,\n", "line 5: the label is empty"),
        (CLEAN + "in/a.jpg,hat, red,Köln\n", "line 5: more cells than the header"),
        (CLEAN.replace("007", '"007'), "line 2: .*quotation marks"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(RaykbError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("first", "second"),
    [('"big', '12"'), ('"big', "small"), ('"Big" hat', '"'), ('"big', '"small')],
)
def test_a_quotation_mark_in_a_tsv_joins_no_rows(read, first, second):
    content = f"path\tlabel\tnote\nin/a.jpg\tx\t{first}\nin/b.jpg\ty\t{second}\n"
    assert read(content, "list.tsv") == [("a.jpg", "x", first), ("b.jpg", "y", second)]


def test_a_tsv_from_a_spreadsheet_keeps_its_quoted_cells(read):
    content = 'path\tlabel\tnote\nin/a.jpg\t"12"" pan"\t"one\ntwo"\n"in/b.jpg"\ty\t"a\tb"\n'
    assert read(content, "list.tsv") == [("a.jpg", '12" pan', "one\ntwo"), ("b.jpg", "y", "a\tb")]


def test_a_whole_number_in_json_is_one_however_it_is_written(read):
    lines = '{"file": "in/a.jpg", "label": 10.0}\n{"file": "in/b.jpg", "label": "10.0"}\n'
    assert read(lines, "list.jsonl") == [("a.jpg", "10"), ("b.jpg", "10.0")]
