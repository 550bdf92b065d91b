"""An image classifier that looks answers up in a bank of labelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raykb.errors import RaykbError
from raykb.vote.answer import Answer, Failure, Neighbor

if TYPE_CHECKING:
    from raykb.api import Bank
    from raykb.patches.api import PatchModel
    from raykb.workflows.compare import compare
    from raykb.workflows.continual import continual
    from raykb.workflows.demo import demo

__all__ = [
    "Answer",
    "Bank",
    "Failure",
    "Neighbor",
    "PatchModel",
    "RaykbError",
    "compare",
    "continual",
    "demo",
]

# Loaded on first use, so that the encoder and search modules import on a host without Lance.
_LAZY = {
    "Bank": "raykb.api",
    "PatchModel": "raykb.patches.api",
    "compare": "raykb.workflows.compare",
    "continual": "raykb.workflows.continual",
    "demo": "raykb.workflows.demo",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'raykb' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
