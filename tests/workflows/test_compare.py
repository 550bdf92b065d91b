from collections import Counter

import numpy as np
import pytest

import raykb
from raykb import RaykbError, sources
from raykb.sources.sampling import some_images
from tests.makers import picture, put, random_vectors, tar_file, vector_file
from tests.processes import result_of, run


def sample(source, limit):
    return some_images(sources.locate([source]), sources.SourceOptions(), limit)


def tinted(folder, label_of):
    """Sixty pictures, each of its own shade of red, green or blue."""
    generator = np.random.default_rng(0)
    for number in range(60):
        shade = generator.integers(30, 130, 3) + 95 * np.eye(3, dtype=int)[number % 3]
        put(folder / f"{label_of(number)}/{number}.png", picture(tuple(shade), number))
    return folder


def test_accuracy_is_high_only_where_the_labels_follow_the_pictures(tmp_path, tiny):
    resnet = "timm:resnet18.a1_in1k"
    by_color = tinted(tmp_path / "by-color", lambda number: number % 3)
    junk = put(by_color / "0/junk.png", b"no picture")
    found = result_of("compare", by_color, "--encoder", tiny, "--encoder", resnet)
    assert (found["images"], found["classes"]) == (60, 3)
    assert [each["uri"] for each in found["rejected"]] == [str(junk)]
    trained, random = found["encoders"]
    assert (trained["encoder"], random["encoder"]) == (resnet, tiny)
    assert trained["balanced_accuracy"] > 0.8
    assert trained["scored"] > random["scored"]  # To a random model, shades are near-copies.

    by_chance = tinted(tmp_path / "by-chance", lambda number: number // 20)
    [guessing] = raykb.compare(by_chance, encoders=[resnet]).encoders
    assert guessing.balanced_accuracy < 0.55
    assert guessing.standard_error == pytest.approx((2 / 9 / 60) ** 0.5, abs=0.015)
    assert " ± " in run("compare", by_color, "--encoder", resnet).stdout


@pytest.mark.parametrize("as_tar", [False, True])
def test_the_sample_is_bounded_even_and_from_all_over_the_source(tmp_path, as_tar):
    sizes = {"large": 200, "middle": 30, "small": 3}
    files = {f"{label}/{n:03}": label for label, size in sizes.items() for n in range(size)}
    if as_tar:
        kinds = {"png": lambda label: picture(), "cls": str.encode}
        members = {
            f"{n}.{k}": make(label) for n, label in files.items() for k, make in kinds.items()
        }
        source = tar_file(tmp_path / "all.tar", members)
    else:
        source = tmp_path / "all"
        for name in files:
            put(source / f"{name}.png", picture())
    chosen = sample(source, limit=30)
    assert Counter(e.location.label for e in chosen) == {"large": 10, "middle": 10, "small": 3}
    assert {each.data for each in chosen} == {picture()}
    assert any("large/1" in each.location.uri for each in chosen)


def test_of_many_classes_some_get_five_images_each(tmp_path):
    for number in range(40 * 6):
        put(tmp_path / f"all/{number % 40}/{number}.png", b"")
    sizes = Counter(each.location.label for each in sample(tmp_path / "all", limit=50))
    assert list(sizes.values()) == [5] * 10


def test_what_cannot_be_compared_is_refused_before_a_model_loads(photos, tmp_path):
    vectors = vector_file(tmp_path / "v.parquet", random_vectors(10))
    for source, options, message in [
        (vectors, {}, "holds vectors"),
        (photos / "red", {}, "two or more classes"),
        (photos, {"limit": 3}, "at least 10"),
        (photos, {"encoders": ["siglip"]}, "no encoder 'siglip'"),
        (photos, {"encoders": ["none"]}, "encodes nothing"),
    ]:
        with pytest.raises(RaykbError, match=message):
            raykb.compare(source, **options)
