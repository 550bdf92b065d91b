"""An encoder in PyTorch: half precision on a GPU."""

import numpy as np
import torch

from raykb.encoders import models
from raykb.encoders.fingerprint import Fingerprint


class TorchEncoder:
    def __init__(self, fingerprint: Fingerprint, device: str) -> None:
        self._device = torch.device(device)
        self._model = models.load_checked(fingerprint).images.to(self._device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        on_gpu = self._device.type == "cuda"
        # Autocast keeps norms and softmax in float32, where half precision would overflow.
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=on_gpu):
            vectors: torch.Tensor = self._model(torch.from_numpy(pixels).to(self._device))
        return vectors.cpu().numpy()
