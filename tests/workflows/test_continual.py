import numpy as np
import pytest

import raykb
from tests.makers import clusters, vector_bank, vector_file


def test_each_step_scores_as_a_bank_with_just_those_classes(tmp_path):
    splits = {"train": clusters(20), "test": clusters(30, seed=1)}
    files = [vector_file(tmp_path / f"{name}.parquet", *split) for name, split in splits.items()]
    result = raykb.continual(*files, steps=3, encoder="none", report=tmp_path / "curve.html")

    def accuracy(chosen):
        train, test = (
            (vectors[np.isin(labels, chosen)], [each for each in labels if each in chosen])
            for vectors, labels in splits.values()
        )
        bank = vector_bank(folder := tmp_path / "".join(chosen), *train)
        return bank.eval(vector_file(folder / "test.parquet", *test)).accuracy

    tasks = [step["added"] for step in result.steps]
    seen = [[label for task in tasks[:number] for label in task] for number in (1, 2, 3)]
    assert sorted(seen[-1]) == [f"c{number}" for number in range(6)]
    assert result.task_incremental == pytest.approx(np.mean([accuracy(task) for task in tasks]))
    assert result.class_incremental == pytest.approx(np.mean([accuracy(each) for each in seen]))
    assert "image/svg+xml" in (tmp_path / "curve.html").read_text()

    with pytest.raises(raykb.RaykbError, match="6 classes, too few for 7 steps"):
        raykb.continual(*files, steps=7, encoder="none")
