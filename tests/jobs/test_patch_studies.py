import pytest
import torch

from papers import patch_studies
from raykb.execution.engines import Engines
from raykb.patches.recipe import Recipe
from raykb.progress import silent
from tests.makers import class_folders


@pytest.mark.parametrize("dimension", [2, 6])
def test_the_estimate_finds_a_known_dimension_among_many_numbers(dimension):
    torch.manual_seed(0)
    points = torch.randn(4000, dimension) @ torch.linalg.qr(torch.randn(50, dimension))[0].T
    assert patch_studies.intrinsic_dimension(points) == pytest.approx(dimension, rel=0.1)


def test_every_method_tells_colors_apart_and_the_plots_are_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(patch_studies, "_VOTING_PATCHES", 2000)
    monkeypatch.setattr(patch_studies, "_DIMENSION_PATCHES", 500)
    sources = class_folders(tmp_path / "train", 20), class_folders(tmp_path / "test", 3, 100)
    recipe, work = Recipe(side=8, entries=32, epochs=5), tmp_path / "work"
    rows = patch_studies.study(*sources, recipe, work, Engines("local"), silent)
    assert [row.measured for row in rows[:4]] == [100] * 4
    assert {file.stem for file in work.glob("*.svg")} == {"patch-accuracy", "patch-dimension"}
