from collections import Counter

import pytest

import raykb
from raykb import RaykbError, sources
from raykb.sources.sampling import some_images
from tests.makers import marked_folders, picture, put, random_vectors, tar_file, vector_file
from tests.processes import result_of, run


def sample(source, limit):
    return some_images(sources.locate([source]), sources.SourceOptions(), limit)


def test_each_encoder_gets_the_accuracy_that_eval_gives_it(bank, tmp_path, tiny, other_tiny):
    marked_folders(tmp_path / "mixed", each=10)
    bank.add(tmp_path / "mixed", encoder=tiny)
    found = result_of("compare", tmp_path / "mixed", "--encoder", tiny, "--encoder", other_tiny)
    by_name = {each["encoder"]: each for each in found["encoders"]}
    assert (found["images"], found["classes"], set(by_name)) == (30, 3, {tiny, other_tiny})
    assert by_name[tiny]["balanced_accuracy"] == pytest.approx(bank.eval().balanced_accuracy)
    assert 0.02 < by_name[tiny]["standard_error"] < 0.15
    assert " ± " in run("compare", tmp_path / "mixed", "--encoder", tiny).stdout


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
