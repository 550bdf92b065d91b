"""An encoder in ONNX Runtime, the fastest runtime measured on a CPU: float32, or int8.

The model is converted once on a machine and cached, so later processes never import torch for it.
"""

import contextlib
import dataclasses
import io
import logging
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from filelock import FileLock

from raykb.encoders.fingerprint import FAST, FLOAT, Fingerprint
from raykb.errors import RaykbError
from raykb.io import cache

# ONNX Runtime's official builds report to Microsoft unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_BATCH = 8  # Larger batches fall out of the CPU's cache and are no faster.


def session(model: Path | bytes, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 3
    # Idle threads that spin would take the cores from decoding and search.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxEncoder:
    def __init__(self, fingerprint: Fingerprint, threads: int | None = None) -> None:
        self._session = session(_converted(fingerprint), threads)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        batches = (pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH))
        return np.concatenate([self._session.run(None, {"pixels": each})[0] for each in batches])


def _converted(fingerprint: Fingerprint) -> Path:
    """The path of the cached ONNX model. If it is missing, one process makes it and others wait."""
    folder = cache.folder() / f"{fingerprint.model.digest}-{fingerprint.precision}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.exists():
                made = Path(scratch) / "model"
                made.mkdir()
                convert = _quantise if fingerprint.precision == FAST else _convert
                convert(fingerprint, made / "model.onnx")
                made.rename(folder)
    return folder / "model.onnx"


def _quantise(fingerprint: Fingerprint, path: Path) -> None:
    import onnx

    from raykb.encoders import int8

    model = onnx.load(_converted(dataclasses.replace(fingerprint, precision=FLOAT)))
    int8.quantise(model)
    onnx.save(model, path, save_as_external_data=True, location="weights")


def _convert(fingerprint: Fingerprint, path: Path) -> None:
    import onnx
    import torch

    from raykb.encoders import first_token, models

    model = models.load_checked(fingerprint).image_model
    example = torch.zeros(2, *fingerprint.input_shape, dtype=torch.uint8)
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                model,
                (example,),
                path,
                input_names=["pixels"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RaykbError(
            f"{fingerprint.name} does not convert to ONNX, so it runs only on a GPU. "
            "Choose another encoder for this machine."
        ) from error
    graph = onnx.load(path, load_external_data=False)
    first_token.select_early(graph)
    onnx.save(graph, path)
