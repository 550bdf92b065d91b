"""Pretrained models from open_clip and timm, each tower behind one interface."""

import dataclasses
import hashlib
import logging
import re
from typing import Any, NamedTuple

import torch
from torch import nn

from raykb.encoders.fingerprint import Fingerprint
from raykb.encoders.names import DEFAULT, split_name
from raykb.errors import RaykbError

# raykb's fit for each resize_mode of open_clip, and each crop_mode of timm.
_FITS = {
    "shortest": "crop",
    "center": "crop",
    "longest": "pad",
    "border": "pad",
    "squash": "squash",
}


class ImageModel(nn.Module):
    """uint8 [images, height, width, 3] to unit float32 [images, dimension]."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, tower: nn.Module, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.tower = tower
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return nn.functional.normalize(self.tower(planes).float(), dim=1)


class TextModel(nn.Module):
    """int64 [texts, tokens] to unit float32 [texts, dimension]."""

    def __init__(self, both_towers: Any) -> None:
        super().__init__()
        self.model = both_towers
        del self.model.visual

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.model.encode_text(tokens).float(), dim=1)


class LoadedModel(NamedTuple):
    image_model: ImageModel
    fingerprint: Fingerprint
    library_model: Any  # As open_clip or timm made it, with its text tower if it has one.


def load(name: str) -> LoadedModel:
    """Loads a model by its name, and downloads its weights if they are not here yet."""
    library, model_name = split_name(name)
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)  # Both libraries log pages before they raise.
    try:
        library_model, settings = (_open_clip if library == "open_clip" else _timm)(model_name)
    except RaykbError:
        raise
    except Exception as error:  # The hub, its HTTP client and both libraries raise their own types.
        raise RaykbError(
            f"Can't download or load the weights of {name}: {_cause(error)}\n"
            "Check the name and the network, or copy a Hugging Face cache that has them to HF_HOME."
        ) from None
    finally:
        logging.disable(level)
    tower = library_model.visual if library == "open_clip" else library_model
    fingerprint = Fingerprint(name, dimension=0, **settings)
    try:
        model = ImageModel(tower, fingerprint.mean, fingerprint.std).eval().requires_grad_(False)
        _, dimension = model(torch.zeros(1, *fingerprint.input_shape, dtype=torch.uint8)).shape
    except Exception as error:  # A model fails in its own way on input that it was not made for.
        raise _unsuitable(
            name, f"it gives no single vector for an RGB image ({_cause(error)})"
        ) from None
    return LoadedModel(model, dataclasses.replace(fingerprint, dimension=dimension), library_model)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _unsuitable(name: str, reason: str) -> RaykbError:
    return RaykbError(f"{name} can't be an encoder: {reason}. Choose another, such as {DEFAULT}.")


def load_checked(fingerprint: Fingerprint) -> LoadedModel:
    """Loads a fingerprint's model, and refuses one whose weights or input differ from it."""
    loaded = load(fingerprint.name)
    if differences := fingerprint.model_differences(loaded.fingerprint):
        raise RaykbError(
            f"{fingerprint.name} on this machine differs from the bank's in its "
            f"{' and '.join(differences)}. Put back the model that made the bank."
        )
    return loaded


def load_text_model(fingerprint: Fingerprint) -> TextModel:
    return TextModel(load_checked(fingerprint).library_model).eval().requires_grad_(False)


def _open_clip(name: str) -> tuple[Any, dict[str, Any]]:
    import open_clip
    from timm.layers import to_2tuple, to_3tuple

    if name.startswith(("hf-hub:", "local-dir:")):
        architecture, weights = name, None
    else:
        architecture, _, weights = name.partition("/")
        if architecture not in open_clip.list_models() or not weights:
            raise RaykbError(
                f"open_clip has no {name!r}. Write MODEL/WEIGHTS from open_clip.list_pretrained(), "
                "such as open_clip:ViT-B-32/laion2b_s34b_b79k."
            )
        needs_quickgelu = open_clip.get_pretrained_cfg(architecture, weights).get("quick_gelu")
        if needs_quickgelu and f"{architecture}-quickgelu" in open_clip.list_models():
            architecture += "-quickgelu"
    # Checked before gigabytes of weights are downloaded.
    parts = open_clip.get_model_config(architecture) or {}
    if "audio_cfg" in parts:
        raise _unsuitable(f"open_clip:{name}", "it is a model for audio")
    if "multimodal_cfg" in parts:
        raise _unsuitable(f"open_clip:{name}", "it is a captioning model, like CoCa")
    model = open_clip.create_model_from_pretrained(architecture, weights, return_transform=False)
    config = open_clip.get_model_preprocess_cfg(model)
    settings = _settings(f"open_clip:{architecture}", to_2tuple(config["size"]), config)
    settings |= {"fit": _FITS[config["resize_mode"]], "weights": _hash(model.visual)}
    if settings["fit"] == "pad":
        settings["fill"] = tuple(to_3tuple(config["fill_color"]))
    return model, settings


def _timm(name: str) -> tuple[Any, dict[str, Any]]:
    import timm

    resized = re.fullmatch(r"([^:]+)@([1-9]\d+)", name)
    name = resized[1] if resized else name
    if ":" not in name and not timm.is_model(name):
        raise RaykbError(
            f"timm has no {name!r}. Take a name from timm.list_pretrained(), "
            "such as timm:resnet50.a1_in1k."
        )
    model = timm.create_model(name, pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    architecture = f"timm:{model.pretrained_cfg['architecture']}"
    settings = _settings(architecture, config["input_size"][1:], config)
    # Before the positions are resampled for another size, whose last bits depend on the CPU.
    settings["weights"] = _hash(model)
    if resized:
        settings |= {"side": int(resized[2]), "width": 0}
        if hasattr(model, "set_input_size"):  # A network of convolutions takes any size as it is.
            model.set_input_size(img_size=(settings["side"],) * 2)
    fit, crop_pct = _FITS[config["crop_mode"]], config["crop_pct"]
    settings |= {"fit": fit, "zoom": min(1.0, crop_pct)}
    if crop_pct > 1 or (crop_pct < 1 and fit != "crop"):
        settings["crop_pct"] = crop_pct
    if fit == "pad":
        settings["fill"] = tuple(round(255 * each) for each in config["mean"])
    elif crop_pct > 1:
        settings["fill"] = (0, 0, 0)
    return model, settings


def _settings(architecture: str, size: tuple[int, int], config: Any) -> dict[str, Any]:
    """The fields of a fingerprint that both libraries' configurations give in the same way."""
    height, width = size
    # Weights that were trained with a random interpolation are used with bicubic.
    interpolation = config["interpolation"].replace("random", "bicubic")
    return {
        "architecture": architecture,
        "side": height,
        "width": 0 if width == height else width,
        "interpolation": interpolation,
        "mean": tuple(config["mean"]),
        "std": tuple(config["std"]),
    }


def _hash(tower: nn.Module) -> str:
    """Hashes only the numbers, so that a library may rename its layers or change its files."""
    tensors = (tensor.detach().float().contiguous().numpy() for tensor in tower.parameters())
    digests = sorted(hashlib.sha256(tensor.data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()
