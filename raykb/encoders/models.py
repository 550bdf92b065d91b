"""Pretrained image towers from open_clip and timm, behind one uint8 interface."""

import hashlib
import logging
from typing import Any, NamedTuple

import torch
from torch import nn

from raykb.encoders.fingerprint import Fingerprint, split_name
from raykb.errors import RaykbError


class Model(nn.Module):
    """uint8 [images, side, side, 3] to unit float32 [images, dimension]."""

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


class Loaded(NamedTuple):
    images: Model
    fingerprint: Fingerprint
    whole: Any  # The library's own model, with its text tower if it has one.


def load(name: str) -> Loaded:
    library, model_name = split_name(name)
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)  # Both libraries log pages before they raise.
    try:
        whole, settings = (_open_clip if library == "open_clip" else _timm)(model_name)
    except RaykbError:
        raise
    except Exception as error:  # The hub, its HTTP client and both libraries each have their own.
        cause = str(error).strip().partition("\n")[0][:300]
        raise RaykbError(
            f"Can't download or load the weights of {name}: {cause}\n"
            "Check the name and the network, or copy a Hugging Face cache that has them to HF_HOME."
        ) from None
    finally:
        logging.disable(level)
    tower = whole.visual if library == "open_clip" else whole
    model = Model(tower, settings["mean"], settings["std"]).eval().requires_grad_(False)
    blank = torch.zeros(1, settings["side"], settings["side"], 3, dtype=torch.uint8)
    dimension = model(blank).shape[1]
    return Loaded(model, Fingerprint(name, dimension, weights=_hash(tower), **settings), whole)


def load_checked(fingerprint: Fingerprint) -> Loaded:
    loaded = load(fingerprint.name)
    if differences := fingerprint.model.differences(loaded.fingerprint):
        raise RaykbError(
            f"{fingerprint.name} on this machine differs from the bank's in its "
            f"{' and '.join(differences)}. Put back the model that made the bank."
        )
    return loaded


def _open_clip(name: str) -> tuple[Any, dict[str, Any]]:
    import open_clip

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
    model = open_clip.create_model_from_pretrained(architecture, weights, return_transform=False)
    config = open_clip.get_model_preprocess_cfg(model)
    side = config["size"] if isinstance(config["size"], int) else config["size"][0]
    return model, _settings(f"open_clip:{architecture}", side, 1.0, config)


def _timm(name: str) -> tuple[Any, dict[str, Any]]:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise RaykbError(
            f"timm has no {name!r}. Take a name from timm.list_pretrained(), "
            "such as timm:resnet50.a1_in1k."
        )
    model = timm.create_model(name, pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    architecture = f"timm:{model.pretrained_cfg['architecture']}"
    zoom = min(1.0, config["crop_pct"])
    return model, _settings(architecture, config["input_size"][1], zoom, config)


def _settings(architecture: str, side: int, zoom: float, config: Any) -> dict[str, Any]:
    return {
        "architecture": architecture,
        "side": side,
        "zoom": zoom,
        "interpolation": config["interpolation"],
        "mean": tuple(config["mean"]),
        "std": tuple(config["std"]),
    }


def _hash(tower: nn.Module) -> str:
    """Of the numbers alone, so that a library may rename its layers or change its file format."""
    tensors = (tensor.float().contiguous().numpy() for tensor in tower.parameters())
    digests = sorted(hashlib.sha256(tensor.data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()
