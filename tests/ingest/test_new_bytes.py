"""What becomes of a person's decision when a file changes, or is away for a while."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw

from raykb import RaykbError, ids
from raykb.bank.schema import Content
from raykb.ingest.likeness import same_picture
from raykb.io import images
from tests.bank.test_purge import found_in
from tests.ingest.test_repeating_add import RED, changes, run, sample
from tests.makers import picture, put, random_vectors, samples, tar_file, vector_bank, vector_file


def saved(image, format="JPEG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def resaved(data):
    return saved(images.decode(data), compress_level=1, format="TIFF")


def scene(seed=0):
    blotches = np.random.default_rng(seed).integers(40, 220, (9, 12, 3), np.uint8)
    return Image.fromarray(blotches).resize((640, 480), Image.Resampling.BICUBIC)


def with_box(image, corner, side, color):
    ImageDraw.Draw(image).rectangle([corner, (corner[0] + side, corner[1] + side)], color)
    return image


def on_white(color, side=80):
    return with_box(Image.new("RGB", (640, 480), "white"), (280, 200), side, color)


def on_its_side(image):
    exif = Image.Exif()
    exif[0x0112] = 6  # Says to turn it back.
    return saved(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


COPIES = {
    "re-saved": lambda image: saved(image, quality=50),
    "converted": lambda image: saved(image, "WEBP"),
    "halved": lambda image: saved(image.resize((image.width // 2, image.height // 2))),
    "tagged": on_its_side,
}


def night(seed):
    return Image.fromarray(np.asarray(scene(seed)) // 40)


LOOK_ALIKES = {
    "another photo": (scene(0), scene(1)),
    "products of two sizes": (on_white("navy"), on_white("navy", 90)),
    "products of two colors": (on_white((200, 60, 60)), on_white((60, 131, 60))),
    "frames of one camera": (scene(), with_box(scene(), (400, 100), 16, "black")),
    "frames at night": (night(0), night(1)),
    "another shape": (scene(), scene().resize((640, 400))),
}


def decide_then_overwrite(bank, photos, decision, before, after):
    file = put(photos / "red/photo.jpg", before)
    bank.add(photos)
    bank.remove(file) if decision == "removed" else bank.relabel(file, to="crimson")
    return put(file, after)


@pytest.mark.parametrize("decision", ["removed", "relabelled"])
@pytest.mark.parametrize("copy", COPIES)
def test_a_decision_carries_over_to_a_copy(filled, photos, decision, copy):
    after = COPIES[copy](scene())
    decide_then_overwrite(filled, photos, decision, saved(scene(), quality=95), after)
    assert changes(filled, photos) == {"replaced": 1, "encoded": 1}
    extra = {"crimson": 1} if decision == "relabelled" else {}
    assert filled.info()["labels"] == {"blue": 4, "green": 4, "red": 4} | extra


@pytest.mark.parametrize("decision", ["removed", "relabelled"])
@pytest.mark.parametrize("pair", LOOK_ALIKES)
def test_another_picture_under_the_name_starts_afresh_and_is_named(filled, photos, decision, pair):
    before, after = (saved(image, quality=95) for image in LOOK_ALIKES[pair])
    file = decide_then_overwrite(filled, photos, decision, before, after)
    [told] = filled.add(photos).not_carried_over
    assert (told["uri"], told["id"], told["decision"]) == (str(file), ids.of(after), decision)
    assert filled.info()["labels"] == {"blue": 4, "green": 4, "red": 5}
    assert sample(filled, after).decision is None


def test_the_command_says_that_a_decision_was_not_carried_over(filled, photos):
    file = decide_then_overwrite(filled, photos, "removed", saved(scene(0)), saved(scene(1)))
    [line] = (e for e in run("add", filled.address, photos).splitlines() if str(file) in e)
    assert line.split(maxsplit=3)[1:] == ["removed", "red", "not plainly the same picture"]


def test_removed_pictures_are_found_among_many_versions_and_through_copies(filled, photos):
    files = [photos / f"red/{seed:04}.png" for seed in range(3)]
    for number, file in enumerate(files):
        filled.remove(file)
        put(photos / f"blue/new{number}.png", picture("blue", 50 + number))
        filled.add(photos)
    for format in ("TIFF", "BMP"):
        for file in files:
            put(file, saved(images.decode(file.read_bytes()), format))
        assert changes(filled, photos) == {"replaced": 3, "encoded": 3}
        assert filled.info()["labels"]["red"] == 1


def test_a_removal_whose_picture_was_purged_is_not_guessed_at(filled, photos):
    filled.remove(ids.of(RED))
    filled.tag("cleaned")
    filled.purge(yes=True, keep="0s")
    filled.restore("cleaned")  # The note has its uri again, but no version has its picture.
    put(photos / "red/0000.png", resaved(RED))
    [told] = filled.add(photos).not_carried_over
    assert "no longer in the bank" in told["reason"]
    assert filled.info()["labels"]["red"] == 4


def test_a_copy_that_another_file_holds_too_is_not_removed(filled, photos):
    put(photos / "red/better.png", resaved(RED))
    filled.add(photos)
    filled.remove(ids.of(RED))
    put(photos / "red/0000.png", resaved(RED))
    assert len(filled.add(photos).not_carried_over) == 1
    assert sample(filled, resaved(RED))


def test_a_decision_carries_over_after_its_class_was_renamed(filled, photos):
    filled.remove(ids.of(RED))
    filled.relabel(label="red", to="rouge")
    put(photos / "red/0000.png", resaved(RED))
    assert changes(filled, photos) == {"replaced": 1, "encoded": 1}
    assert filled.info()["labels"]["rouge"] == 3


def test_in_an_archive_only_a_copy_inherits(filled, tmp_path):
    old = {"a.png": picture("red", 70), "b.png": picture("red", 71)}
    filled.add(shard := tar_file(tmp_path / "0.tar", old), label="new")
    filled.remove(label="new")
    tar_file(shard, {"a.png": resaved(old["a.png"]), "b.png": picture("red", 72)})
    assert changes(filled, shard, label="new") == {"replaced": 2, "encoded": 2}
    assert [s.id for s in samples(filled) if s.label == "new"] == [ids.of(picture("red", 72))]


def test_a_vector_inherits_only_if_it_differs_by_rounding(tmp_path):
    vectors = random_vectors(4)
    bank = vector_bank(tmp_path, vectors, ["a"] * 4)
    bank.relabel("v0", "v1", to="b")
    vectors[0], vectors[1] = vectors[0].astype(np.float16), vectors[1] + 0.2 * vectors[2]
    file = vector_file(tmp_path / "bank.parquet", vectors, ["a"] * 4)
    assert changes(bank, file, encoder="none") == {"replaced": 2}
    assert [s.locations[0].uri for s in samples(bank) if s.label == "b"] == ["v0"]


def test_real_photos_are_like_their_copies_and_unlike_look_alikes(data):
    def alike(*files):
        one, other = (Content(np.empty(0), images.thumbnail(images.decode(e))) for e in files)
        return same_picture(one, other)

    def showing(photo, background, side):
        background = background.copy()
        background.paste(photo.resize((side, side)), (150, 150))
        return saved(background)

    files = [file.read_bytes() for file in sorted(data.glob("clothing/test/*/*"))[::2]]
    assert len(files) == 40
    white = Image.new("RGB", (600, 600), "white")
    for file, other in itertools.pairwise(files):
        photo, next_photo = images.decode(file), images.decode(other)
        assert all(alike(file, copy(photo)) for copy in COPIES.values())
        assert not alike(file, other)
        assert not alike(showing(photo, white, 100), showing(next_photo, white, 100))
        assert not alike(file, showing(next_photo, photo, 30))


@pytest.fixture
def away(filled, photos):
    """The path of a relabelled file that a prune has missed."""
    file = photos / "red/0000.png"
    filled.relabel(file, to="crimson")
    file.unlink()
    assert changes(filled, photos, prune=True) == {"pruned": 1}
    assert filled.info()["labels"] == {"blue": 4, "green": 4, "red": 3}
    return file


@pytest.mark.parametrize("name", ["red/0000.png", "blue/elsewhere.png"])
def test_a_file_that_was_away_for_a_prune_keeps_its_relabel(filled, photos, away, name):
    put(photos / name, RED)
    assert changes(filled, photos, prune=True) == {"added": 1, "encoded": 1}
    [neighbor] = filled.classify(RED, k=1)[0].neighbors
    assert (neighbor.label, neighbor.uri) == ("crimson", str(photos / name))


@pytest.mark.parametrize("decision", ["removed", "relabelled"])
def test_a_file_may_come_back_re_saved(filled, photos, decision):
    file = decide_then_overwrite(filled, photos, decision, saved(scene()), b"")
    file.unlink()
    filled.add(photos, prune=True)
    put(file, saved(scene(), quality=60))
    filled.add(photos)
    assert filled.info()["labels"]["red"] == 4
    assert filled.info()["labels"].get("crimson", 0) == (decision == "relabelled")


def test_a_file_that_was_overwritten_for_a_while_keeps_its_relabel(filled, photos):
    filled.relabel(file := photos / "red/0000.png", to="crimson")
    for data in (picture("red", 90), RED):
        put(file, data)
        assert changes(filled, photos) == {"replaced": 1, "encoded": 1}
    assert sample(filled).label == "crimson"


def test_a_rename_reaches_a_sample_that_is_away(filled, photos, away):
    filled.relabel(photos / "red/0001.png", to="crimson")
    assert filled.relabel(label="crimson", to="scarlet").changed == 1
    put(away, RED)
    filled.add(photos)
    assert sample(filled).label == "scarlet"


def test_a_sample_that_is_away_cannot_be_edited_but_can_be_restored(filled, away):
    for name in (away, ids.of(RED)):
        with pytest.raises(RaykbError, match="No sample has the id"):
            filled.remove(name)
    assert filled.restore(filled.history()[1].version, away).changed == 1
    assert sample(filled).label == "crimson"


def test_a_purge_erases_what_was_kept_of_a_pruned_sample(filled, photos, away):
    traces = {"label": b"crimson", "uri": b"red/0000.png", "id": ids.of(RED).encode()}
    filled.purge(yes=True)
    assert not found_in(filled, traces)
    put(away, RED)
    filled.add(photos)
    assert sample(filled).label == "red"


def convert(file, suffix=".tiff"):
    converted = put(file.with_suffix(suffix), resaved(file.read_bytes()))
    file.unlink()
    return converted


@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize("decision", ["removed", "relabelled"])
def test_a_decision_carries_over_to_a_file_with_another_suffix(filled, photos, decision, prune):
    convert(decide_then_overwrite(filled, photos, decision, saved(scene()), saved(scene())))
    assert changes(filled, photos, prune=prune) == {"replaced": 1, "encoded": 1}
    extra = {"crimson": 1} if decision == "relabelled" else {}
    assert filled.info()["labels"] == {"blue": 4, "green": 4, "red": 4} | extra


def test_another_picture_with_another_suffix_starts_afresh_and_is_named(filled, photos):
    file = convert(
        decide_then_overwrite(filled, photos, "removed", *map(saved, (scene(), night(1))))
    )
    assert [told["uri"] for told in filled.add(photos).not_carried_over] == [str(file)]
    assert filled.info()["labels"]["red"] == 5


def test_a_pruned_file_may_come_back_in_two_formats(filled, photos, away):
    for format in ("TIFF", "BMP"):
        put(away.with_suffix(f".{format}"), saved(images.decode(RED), format))
    assert changes(filled, photos) == {"replaced": 2, "encoded": 2}
    assert filled.info()["labels"] == {"blue": 4, "crimson": 2, "green": 4, "red": 3}


def test_decisions_outlast_a_conversion_whose_prune_was_refused_at_first(filled, photos):
    filled.remove(photos / "red/0000.png")
    filled.relabel(photos / "red/0001.png", to="crimson")
    before = filled.info()["labels"]
    for file in sorted(photos.rglob("*.png")):
        convert(file)
    with pytest.raises(RaykbError, match="--yes"):
        filled.add(photos, prune=True)
    filled.add(photos, prune=True, yes=True)
    assert filled.info()["labels"] == before


@pytest.mark.parametrize("case", ["the copy was known", "the removed file stays"])
def test_a_copy_that_did_not_take_a_removed_files_place_is_kept(filled, photos, case):
    file = photos / "red/0000.png"
    put(copy := file.with_suffix(".tiff"), resaved(RED))
    if case == "the copy was known":
        filled.add(photos)
        file.unlink()
        put(copy, resaved(RED))
    filled.remove(ids.of(RED))
    filled.add(photos, prune=True)
    assert sample(filled, resaved(RED))


def test_a_decided_file_that_is_only_given_another_suffix_has_moved(filled, photos):
    filled.relabel(file := photos / "red/0000.png", to="crimson")
    filled.relabel(file, to="red")
    file.rename(file.with_suffix(".PNG"))
    assert changes(filled, photos) == {"moved": 1}
