"""The peer for `add`: open_clip over a DataLoader, with the vectors saved at the end."""

import os
import sys

import open_clip
import torch
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    folder, out, kind = sys.argv[1:]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, transform = open_clip.create_model_from_pretrained(
        "ViT-B-16-SigLIP2", "webli", device=device
    )
    model.eval()
    batches = torch.utils.data.DataLoader(
        ImageFolder(folder, transform), batch_size=32, num_workers=min(8, os.cpu_count())
    )
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, kind == "bfloat16"):
        vectors = [model.encode_image(x.to(device), normalize=True).cpu() for x, _ in batches]
    torch.save(torch.cat(vectors), out)
