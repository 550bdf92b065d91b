import numpy as np
import open_clip
import pytest
import torch

from raykb import RaykbError
from raykb.vote.zero_shot import Wording
from tests.makers import picture, put, stored_vectors


def test_zero_shot_scores_are_open_clips_own(bank, photos, tmp_path):
    bank.add(photos)
    prompts = put(tmp_path / "prompts.txt", "the color {}\r\n\r\na {} square\r\n")
    query = stored_vectors(bank)[1][:1]
    [answer] = bank.classify(query, vote="zero-shot", prompts=prompts)

    model, _ = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    with torch.inference_mode():
        tokens = open_clip.tokenize(["the color blue", "a blue square"])
        blue = torch.nn.functional.normalize(model.encode_text(tokens, True).mean(0), dim=0).numpy()
    assert (answer.label, answer.neighbors) == ("blue", [])
    assert answer.scores["blue"] == pytest.approx(query[0] @ blue, abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "lines", "names"),
    [
        (["sea_lion", "fruit/fig"], [], {"fruit/fig": "fruit fig", "sea_lion": "sea lion"}),
        (["a", "b"], ["label;name", "a; an ant"], {"a": "an ant", "b": "b"}),
        (["n01"], ["n01 tench, Tinca tinca"], {"n01": "tench, Tinca tinca"}),
        (["0", "1"], ["cat", "dog"], {"0": "cat", "1": "dog"}),
        (["apple"], ["apple pie", "tart"], {"apple pie": "apple pie", "tart": "tart"}),
    ],
)
def test_class_names(labels, lines, names):
    asked = []

    def encode(texts):
        asked.extend(texts)
        return np.ones((len(texts), 2))

    classes = Wording(tuple(lines), ("{}",)).classes(labels, encode)
    assert dict(zip(classes.labels, asked, strict=True)) == names


def test_mistakes_are_named(filled, tmp_path):
    with pytest.raises(RaykbError, match="needs a CLIP encoder"):
        filled.classify(picture(), vote="zero-shot")
    with pytest.raises(RaykbError, match=r"has no \{\}"):
        filled.classify(picture(), vote="zero-shot", prompts=put(tmp_path / "p.txt", "a photo"))
    with pytest.raises(RaykbError, match="are for --vote zero-shot"):
        filled.classify(picture(), class_names=put(tmp_path / "n.txt", "cat"))
