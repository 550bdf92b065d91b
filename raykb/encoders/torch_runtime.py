"""An encoder in PyTorch: half precision on a GPU, replayed as a graph for the precision `fast`."""

import numpy as np
import torch
from torch import nn

from raykb.encoders.fingerprint import FAST

# The graph always gets this many images. So it is recorded once, and an image's vector does not
# depend on the size of its batch.
_BATCH = 64


def encoder_for(model: nn.Module, precision: str, device: str) -> "TorchEncoder | GraphEncoder":
    if precision == FAST and device == "cuda":
        return GraphEncoder(model)
    return TorchEncoder(model, device)


class TorchEncoder:
    def __init__(self, model: nn.Module, device: str) -> None:
        self._device = torch.device(device)
        self._model = model.to(self._device)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        on_gpu = self._device.type == "cuda"
        # Autocast keeps norms and softmax in float32, where half precision would overflow.
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=on_gpu):
            vectors: torch.Tensor = self._model(torch.from_numpy(inputs).to(self._device))
        return vectors.cpu().numpy()


class GraphEncoder:
    """Replays a recorded CUDA graph, while the next batch is copied through pinned memory."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model.cuda()
        self._copying = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def _record(self, shape: tuple[int, ...]) -> torch.cuda.CUDAGraph:
        self._input = torch.zeros(_BATCH, *shape, dtype=torch.uint8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            self._model(self._input)  # Sets the libraries up, which a recording can't.
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._output = self._model(self._input)
        return graph

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        self._graph = self._graph or self._record(pixels.shape[1:])
        computing, vectors = torch.cuda.current_stream(), []
        for batch in torch.from_numpy(pixels).split(_BATCH):
            with torch.cuda.stream(self._copying):
                arrived = batch.pin_memory().to("cuda", non_blocking=True)
            computing.wait_stream(self._copying)
            arrived.record_stream(computing)
            self._input[: len(batch)] = arrived
            self._graph.replay()
            vectors.append(self._output[: len(batch)].clone())
        return torch.cat(vectors).cpu().numpy()
