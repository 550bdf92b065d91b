"""The peer for `add`: the default encoder's models over a DataLoader, saved at the end."""

import os
import sys

import open_clip
import timm
import torch
from torchvision.datasets import ImageFolder


def siglip():
    model, transform = open_clip.create_model_from_pretrained("ViT-B-16-SigLIP2", "webli")
    return model.visual, transform


def dinov2():
    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=224)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    return model, timm.data.create_transform(**config)


if __name__ == "__main__":
    folder, out, encoder, kind = sys.argv[1:]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loaded = [{"siglip2-b16": siglip, "dinov2-s": dinov2}[name]() for name in encoder.split("+")]
    models = [model.to(device).eval() for model, _ in loaded]
    images = ImageFolder(folder, lambda image: [transform(image) for _, transform in loaded])
    batches = torch.utils.data.DataLoader(images, 32, num_workers=min(8, os.cpu_count()))
    vectors = []
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, kind == "bfloat16"):
        for inputs, _ in batches:
            parts = [model(x.to(device)) for model, x in zip(models, inputs, strict=True)]
            vectors.append(torch.cat(list(map(torch.nn.functional.normalize, parts)), 1).cpu())
    torch.save(torch.cat(vectors), out)
