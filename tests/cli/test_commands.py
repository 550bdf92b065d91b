import json
import re

import pytest

from raykb.cli import main
from tests.makers import picture, put


@pytest.fixture
def raykb(capsys, tmp_path, monkeypatch):
    """Runs a command line in a scratch folder. Gives its exit status or message, and its output."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, capsys.readouterr().out

    return run


def test_the_main_job_in_json(raykb, photos, tiny):
    added = json.loads(raykb(f"add shop photos --encoder {tiny} --json")[1])
    assert added.keys() >= {"version", "unchanged", "overridden", "pruned", "conflicts", "rejected"}
    info = json.loads(raykb("info shop --json")[1])
    assert (info["samples"], info["labels"]["red"], info["encoder"]) == (added["added"], 4, tiny)

    lines = raykb("classify shop photos/red -k 3 --json")[1].splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["red"] * 4
    neighbor = json.loads(lines[0])["neighbors"][0]
    assert list(neighbor) == ["id", "uri", "meta", "label", "distance", "weight"]
    assert json.loads(raykb("eval shop photos -k 3 --json")[1])["accuracy"] == 1
    assert json.loads(raykb("export shop all.parquet --json")[1])["samples"] == 12


def test_mending_from_the_command_line(raykb, filled, tmp_path):
    def result(line):
        return json.loads(raykb(f"{line} --json")[1])

    raykb("tag bank clean")
    assert (
        raykb("relabel bank photos/red/0000.png --to blue")[1]
        == "Version 3: 1 sample relabelled.\n"
    )
    assert result("remove bank --where label=green --dry-run")["changed"] == 4
    assert result("audit bank --out audit.csv")["flagged"] == 1
    sheet = tmp_path / "audit.csv"
    sheet.write_text(sheet.read_text().replace(",true,,", ",true,accept,"))
    assert result("review bank audit.csv")["changed"] == 1
    assert result("info bank")["labels"] == result("info bank --at clean")["labels"]
    assert (result("restore bank 3")["version"], result("index bank")["indexed"]) == (5, 0)
    assert "review: accept 1" in raykb("history bank")[1]
    assert "repeat with --yes" in raykb("purge bank")[0]
    assert result("purge bank --yes")["tags_dropped"] == ["clean"]
    assert [each["description"] for each in result("history bank")["history"]] == ["purge"]


def test_tables_name_classes_rejections_and_conflicts(raykb, photos, tiny):
    put(photos / "red/broken.jpg", b"<html>")
    put(photos / "[bold]\x1b/copy.png", picture("red", 0))
    status, output = raykb(f"add shop photos --encoder {tiny}")
    assert status == 0
    assert "[bold]\\x1b" in output
    assert "broken.jpg  not an image" in output
    assert output.endswith("Version 2: 12 added, 1 conflicts, 1 rejected.\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info nowhere", "There is no bank at"),
        ("classify nowhere photos", "There is no bank at"),
        ("serve nowhere", "There is no bank at"),
        ("remove nowhere --label red", "There is no bank at"),
        ("remove bank --where supplier", "COLUMN=VALUE"),
        ("review bank nowhere.csv", "nowhere.csv"),
        ("audit bank --out audit.xlsx", "should end in .csv"),
        ("add new photos --precision int4", "There is no precision"),
        ("add bank nowhere", "There is no file or folder"),
        ("add new empty", "Found no usable image in"),
        ("classify bank empty", "Found no image in"),
        ("add photos photos", "exists and is not a bank"),
        ("add new photos --encoder clip", "There is no encoder 'clip'"),
        ("add new photos --fit stretch", "There is no fit"),
        ("add new https://example.com/a.jpg", "Download the files first"),
        ("classify bank photos --vote loudest", "There is no vote"),
        ("classify bank photos --out answers.xlsx", "Can't tell the format"),
        ("eval bank photos --engine ray --address 127.0.0.1:1", "No Ray cluster answers"),
    ],
)
def test_a_mistake_gets_a_short_message(raykb, filled, tmp_path, line, message):
    (tmp_path / "empty").mkdir()
    said, output = raykb(line)
    assert message in said
    assert said.count("\n") <= 1
    assert output == ""
    assert not (tmp_path / "new").exists()


def test_the_demo_splits_the_users_folders(raykb, photos, tmp_path):
    result = json.loads(raykb("demo photos --json")[1])
    assert (result["samples"], result["count"]) == (9, 3)
    assert (tmp_path / "raykb-demo/report.html").read_text().count("<article") == 3


def test_a_job_reports_its_time_by_step(photos, tiny, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["add", f"{tmp_path}/shop", str(photos), "--encoder", tiny, "--timings", "--json"])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["added"] == 12
    steps = dict(re.findall(r"(?m)^ +([0-9.]+)  (encode)$", printed.err))
    assert [float(seconds) > 0 for seconds in steps] == [True]
