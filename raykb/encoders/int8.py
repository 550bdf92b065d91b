"""Rewrites a model's large matrix products in 8 bits, with a scale for each token.

ONNX Runtime's own dynamic quantisation has one scale for a whole batch. That makes an image's
vector depend on the others, and lets one loud token blur all the quiet ones.
"""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_LEAST_WEIGHTS = 2**16
_LEVELS = 64  # Of a weight, to either side. More would overflow AVX2's 16-bit pairs.
_MIXED = 16  # Channels that are rotated together, which spreads an outlier over all of them.
_ONE, _MIDDLE = np.float32(1), np.uint8(128)


def quantise(model: onnx.ModelProto) -> None:
    graph, rewriter = model.graph, _Rewriter()
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        # Attention's weights come as one tensor, which the model cuts up and turns each time.
        if node.op_type == "Transpose" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]].transpose(given.get("perm"))
        elif node.op_type == "Split" and len(node.input) == 1 and node.input[0] in constants:
            parts = np.array_split(constants[node.input[0]], len(node.output), given.get("axis", 0))
            constants.update(zip(node.output, parts, strict=True))
        elif (weights := _weights_of(node, given, constants)) is not None:
            rewriter.replace(node, weights)
        else:
            rewriter.nodes.append(node)
    constants |= rewriter.constants
    used = sorted({name for node in rewriter.nodes for name in node.input if name in constants})
    tensors = [numpy_helper.from_array(constants[name], name) for name in used]
    rewritten = helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, tensors)
    graph.CopyFrom(rewritten)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _weights_of(
    node: onnx.NodeProto, given: dict[str, Any], constants: dict[str, np.ndarray]
) -> np.ndarray | None:
    """[inputs, outputs], if the node is a plain product with a large constant."""
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in constants:
        return None
    weights = constants[node.input[1]].T if given.get("transB") else constants[node.input[1]]
    is_plain = (given.get("alpha", 1), given.get("beta", 1), given.get("transA", 0)) == (1, 1, 0)
    is_large = weights.ndim == 2 and weights.size >= _LEAST_WEIGHTS and not len(weights) % _MIXED
    return weights if is_plain and is_large else None


def _hadamard(size: int) -> np.ndarray:
    if size == 1:
        return np.ones((1, 1), np.float32)
    return np.kron(np.array([[1, 1], [1, -1]], np.float32), _hadamard(size // 2)) / 2**0.5


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._quantised = functools.cache(self._quantise)  # Several products may share an input.

    def _name(self, value: str | np.ndarray | np.generic) -> str:
        if isinstance(value, str):
            return value
        self.constants[name := f"int8/constant{len(self.constants)}"] = np.asarray(value)
        return name

    def _do(self, operation: str, *inputs: str | np.ndarray | np.generic) -> str:
        domain, _, kind = operation.rpartition(".")
        names, output = list(map(self._name, inputs)), f"int8/value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain))
        return output

    def _quantise(self, given: str) -> tuple[str, str]:
        """The codes of the rotated tokens, and each token's step."""
        do = self._do
        groups = do("MatMul", do("Reshape", given, np.array([-1, _MIXED])), _hadamard(_MIXED))
        tokens = do("Reshape", groups, do("Shape", given))
        largest = do("Max", do("ReduceMax", do("Abs", tokens), np.array([-1])), np.float32(1e-20))
        steps = do("Div", largest, np.float32(127))
        return do("QuantizeLinear", do("Div", tokens, steps), _ONE, _MIDDLE), steps

    def replace(self, node: onnx.NodeProto, weights: np.ndarray) -> None:
        groups = _hadamard(_MIXED) @ weights.reshape(-1, _MIXED, weights.shape[1])
        rotated = groups.reshape(weights.shape)
        scales = (abs(rotated).max(axis=0) / _LEVELS).clip(min=1e-20)
        levels = np.rint(rotated / scales).astype(np.int8)
        codes, steps = self._quantised(node.input[0])
        operands = codes, levels, _ONE, scales, _MIDDLE
        result = self._do("Mul", self._do("com.microsoft.MatMulIntegerToFloat", *operands), steps)
        if len(node.input) > 2:
            self._do("Add", result, node.input[2])
        self.nodes[-1].output[0] = node.output[0]
