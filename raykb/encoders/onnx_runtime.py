"""An encoder in ONNX Runtime, the fastest runtime measured on a CPU: float32, or int8.

The model is converted once on a machine and cached, so later processes never import torch for it.
"""

import contextlib
import dataclasses
import functools
import gc
import io
import logging
import math
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raykb.encoders.fingerprint import FAST, FLOAT, Fingerprint
from raykb.errors import RaykbError
from raykb.io import cache

# ONNX Runtime's official builds report to Microsoft unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

if TYPE_CHECKING:
    from torch import nn

# A core that works alone on a few images keeps them in its own cache, and waits for no other.
# Float weights are four times the bytes, so it takes more images to pay for reading them.
_INPUTS_A_CORE = {FAST: 2, FLOAT: 8}


def session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads that spin would take the cores from decoding and search.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxEncoder:
    """Gives each core inputs of its own. Only too few for that are shared between the cores."""

    def __init__(self, model: Path, input_name: str, precision: str, threads: int | None) -> None:
        self._input_name, self._inputs_a_core = input_name, _INPUTS_A_CORE[precision]
        self._threads = threads or pa.cpu_count()  # The cores that this process may use.
        self._session = functools.cache(functools.partial(session, model))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if 2 * len(inputs) <= self._threads:
            return _run(self._session(self._threads), self._input_name, inputs)
        size = min(self._inputs_a_core, math.ceil(len(inputs) / self._threads))
        batches = (inputs[start : start + size] for start in range(0, len(inputs), size))
        run = functools.partial(_run, self._session(1), self._input_name)
        with ThreadPoolExecutor(self._threads) as pool:
            return np.concatenate(list(pool.map(run, batches)))


def _run(model: onnxruntime.InferenceSession, input_name: str, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(model.run(None, {input_name: inputs})[0])


def for_images(fingerprint: Fingerprint, threads: int | None) -> OnnxEncoder:
    model = _converted(fingerprint, "image", _convert_image)
    return OnnxEncoder(model, "pixels", fingerprint.precision, threads)


def for_texts(fingerprint: Fingerprint) -> OnnxEncoder:
    model = _converted(fingerprint, "text", _convert_text)
    return OnnxEncoder(model, "tokens", fingerprint.precision, threads=None)


def _converted(
    fingerprint: Fingerprint, tower: str, convert: Callable[[Fingerprint, Path], None]
) -> Path:
    """The path of one tower's cached ONNX model."""

    def quantise(path: Path) -> None:
        import onnx

        from raykb.encoders import int8

        exact = dataclasses.replace(fingerprint, precision=FLOAT)
        file = _converted(exact, tower, convert)
        gc.collect()  # The export's cycles still hold the model that it was made from.
        model = onnx.load(file)
        int8.quantise(model, weight_levels())
        onnx.save(model, path, save_as_external_data=True, location="weights")

    key = f"{fingerprint.model.digest}-{tower}"
    if fingerprint.precision == FAST:
        return cache.made_once(f"{key}-int8-{weight_levels()}", "model.onnx", quantise)
    return cache.made_once(key, "model.onnx", functools.partial(convert, fingerprint))


@functools.cache
def weight_levels() -> int:
    """The largest int8 weight that this CPU multiplies rightly, which is found by trying.

    Without VNNI, an x86 CPU adds pairs of products in 16 bits, which weights over 64 overflow.
    """
    from onnx import TensorProto, helper, numpy_helper

    codes, weights = np.full((8, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["codes", "weights"], ["sums"])],
        "largest product",
        [helper.make_tensor_value_info("codes", TensorProto.UINT8, codes.shape)],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, None)],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    [sums] = session(model.SerializeToString(), threads=1).run(None, {"codes": codes})
    return 127 if (sums == 64 * 255 * 127).all() else 64


def _convert_image(fingerprint: Fingerprint, path: Path) -> None:
    import onnx

    from raykb.encoders import first_token, models

    example = np.zeros((2, *fingerprint.input_shape), np.uint8)
    _export(models.load_checked(fingerprint).image_model, "pixels", example, path, fingerprint)
    graph = onnx.load(path, load_external_data=False)
    first_token.select_early(graph)
    onnx.save(graph, path)


def _convert_text(fingerprint: Fingerprint, path: Path) -> None:
    from raykb.encoders import models, tokens

    example = tokens.of(fingerprint, ["one text", "and another"])
    _export(models.load_text_model(fingerprint), "tokens", example, path, fingerprint)


def _export(
    model: "nn.Module", input_name: str, example: np.ndarray, path: Path, fingerprint: Fingerprint
) -> None:
    import torch

    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                model,
                (torch.from_numpy(example),),
                path,
                input_names=[input_name],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RaykbError(
            f"{fingerprint.name} does not convert to ONNX, so it runs only on a GPU. "
            "Choose another encoder for this machine."
        ) from error
