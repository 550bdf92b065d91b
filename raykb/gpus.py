"""Whether this process may use a GPU. Every choice of a device asks here."""

import shutil
import sys


def has_gpu() -> bool:
    """Whether torch can use a GPU and, in a Ray worker, Ray assigned it one."""
    return not _is_worker_without_gpu() and torch_can_use_gpu()


def torch_can_use_gpu() -> bool:
    # Importing torch takes seconds, so a machine without NVIDIA's driver skips it.
    if "torch" not in sys.modules and not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def _is_worker_without_gpu() -> bool:
    """Ray leaves all of a node's GPUs visible to a task or actor that reserved none."""
    ray = sys.modules.get("ray")
    if not ray or not ray.is_initialized():
        return False
    return ray.get_runtime_context().worker.mode == ray.WORKER_MODE and not ray.get_gpu_ids()
