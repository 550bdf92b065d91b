import numpy as np
import open_clip
import pytest
import torch

from raykb import RaykbError, encoders
from raykb.encoders import tokens
from raykb.vote.zero_shot import Wording
from tests.makers import picture, put, stored_vectors


def test_zero_shot_scores_are_open_clips_own(bank, photos, tmp_path):
    bank.add(photos, encoder="clip-vit-b32", precision="float")
    prompts = put(tmp_path / "prompts.txt", "the color {}\r\n\r\na {} square\r\n")
    query = stored_vectors(bank)[1][:1]
    [answer] = bank.classify(query, vote="zero-shot", prompts=prompts)

    model, _ = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    with torch.inference_mode():
        texts = open_clip.tokenize(["the color blue", "a blue square"])
        blue = torch.nn.functional.normalize(model.encode_text(texts, True).mean(0), dim=0).numpy()
    assert (answer.label, answer.neighbors) == ("blue", [])
    assert answer.scores["blue"] == pytest.approx(query[0] @ blue, abs=1e-3)


def test_siglip_reads_a_sentence_as_it_was_trained_to():
    fingerprint = encoders.describe("siglip2-b16")
    plain, marked, long = tokens.of(fingerprint, ["a sea lion", "A  Sea_Lion!", "lion " * 99])
    end = plain.tolist().index(1)  # Its vocabulary ends a text with 1, and pads it with 0.
    assert (len(plain), end, plain[end + 1 :].any()) == (64, 3, False)
    assert (marked == plain).all()
    assert (len(long), long[-1]) == (64, 1)


def test_siglip_names_photographs_with_no_example(clothing, data):
    assert clothing.eval(data / "clothing/test", vote="zero-shot").accuracy >= 0.88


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
    with pytest.raises(RaykbError, match="needs an encoder that reads text"):
        filled.classify(picture(), vote="zero-shot")
    with pytest.raises(RaykbError, match=r"has no \{\}"):
        filled.classify(picture(), vote="zero-shot", prompts=put(tmp_path / "p.txt", "a photo"))
    with pytest.raises(RaykbError, match="are for --vote zero-shot"):
        filled.classify(picture(), class_names=put(tmp_path / "n.txt", "cat"))
