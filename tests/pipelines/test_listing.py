from collections import Counter
from types import SimpleNamespace

import pytest

from raykb import RaykbError, sources
from raykb.execution.executor import LocalRef
from raykb.pipelines import listing
from raykb.pipelines.listing import PartSummary, PendingPart
from raykb.progress import silent
from raykb.sources import SourceOptions
from raykb.sources.parts import SourcePart, split
from tests.makers import class_folders, picture, put, tar_file


def listed(parts):
    passed_over = Counter()
    items = [item for part in parts for item in part.listing(SourceOptions(), passed_over)]
    return [item.location for item in items], passed_over


@pytest.mark.parametrize("most", [2, 3, 16])
def test_the_parts_together_list_what_the_whole_does(tmp_path, most):
    folders = [class_folders(tmp_path / name) for name in ("one", "two")]
    put(tmp_path / "one/loose.png", picture())
    put(tmp_path / "two/red/deep/scan.dcm", b"other")
    entries = sources.locate(folders)
    parts = split(entries, SourceOptions(), most)
    assert 1 < len(parts) <= most
    assert listed(parts) == listed([SourcePart(entries)])


def test_a_folder_with_a_table_and_sources_that_overlap_are_listed_whole(photos):
    assert len(split(sources.locate([photos, photos / "red"]), SourceOptions(), 16)) == 1
    put(photos / "metadata.csv", "file_name,label\nred/0000.png,rose")
    assert len(split(sources.locate([photos]), SourceOptions(), 16)) == 1


def test_a_folder_of_splits_is_refused_before_it_is_divided(tmp_path):
    class_folders(tmp_path / "train"), class_folders(tmp_path / "test")
    with pytest.raises(RaykbError, match="would become labels"):
        split(sources.locate([tmp_path]), SourceOptions(), 16)


def part(images, is_ready=True, may_come_late=True):
    summary = PartSummary(None, rows=images, images=images)
    ref = SimpleNamespace(get=lambda: summary, is_ready=lambda _: is_ready)
    return PendingPart(LocalRef(None), ref, may_come_late)


@pytest.mark.parametrize(
    ("parts", "images_by_round"),
    [
        ([part(5000), part(1, is_ready=False), part(2)], [5000, 3]),
        ([part(5000), part(1), part(2)], [5003]),
        ([part(5), part(1, is_ready=False)], [6]),
        ([part(5000), part(1, is_ready=False), part(2, may_come_late=False)], [5003]),
    ],
    ids=["slow listing", "quick listing", "little to do", "a manifest may yet stop the job"],
)
def test_work_starts_while_the_listing_goes_on(parts, images_by_round):
    assert [each.images for each in listing.rounds(parts, silent)] == images_by_round


def test_a_subfolders_table_may_not_label_another_folders_files(filled, photos):
    rows = "".join(f"{file.name},red\n" for file in (photos / "red").iterdir())
    put(photos / "red/metadata.csv", f"file_name,label\n{rows}../blue/0000.png,red")
    with pytest.raises(RaykbError, match=r"blue/0000\.png, which is outside its folder"):
        filled.add(photos)


def test_half_an_emoji_in_a_caption_stops_no_job(filled, photos):
    row = '{"path": "red/0000.png", "label": "red", "caption": "nice \\ud83d"}'
    manifest = put(photos / "list.jsonl", row)
    assert filled.classify(manifest)[0].meta["caption"] == "nice ?"
    assert filled.add(manifest).relabelled == 1


def test_an_archive_whose_name_is_not_text_is_refused_by_name(filled, tmp_path):
    shard = tar_file(tmp_path / "caf\udce9.tar", {"a.png": picture(), "a.cls": b"red"})
    with pytest.raises(RaykbError, match=r"caf.*not valid UTF-8"):
        filled.add(shard)
