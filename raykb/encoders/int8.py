"""Rewrites a model's large matrix products in 8 bits, with a scale for each token.

ONNX Runtime's own dynamic quantisation has one scale for a whole batch. That makes an image's
vector depend on the others, and lets one token with large values cost the rest precision.
"""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_LEAST_WEIGHTS = 2**16  # Smaller products stay in float32.
_GROUP = 16  # Channels that are rotated together, which spreads an outlier over all of them.
_ONE, _MIDDLE = np.float32(1), np.uint8(128)


def quantise(model: onnx.ModelProto, levels: int) -> None:
    """The weights go from -`levels` to `levels`."""
    graph, rewriter = model.graph, _Rewriter(levels)
    # A table that is only looked up in, such as a vocabulary's, is too large to copy for nothing.
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    constants = {
        e.name: numpy_helper.to_array(e) for e in graph.initializer if e.name not in tables
    }
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        # Attention's weights come as one tensor, which the model splits and transposes in each run.
        if node.op_type == "Transpose" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]].transpose(attributes.get("perm"))
        elif node.op_type == "Split" and len(node.input) == 1 and node.input[0] in constants:
            parts = np.array_split(
                constants[node.input[0]], len(node.output), attributes.get("axis", 0)
            )
            constants.update(zip(node.output, parts, strict=True))
        elif (weights := _weights_of(node, attributes, constants)) is not None:
            rewriter.replace(node, weights)
        else:
            rewriter.nodes.append(node)
    constants |= rewriter.constants
    used = sorted({name for node in rewriter.nodes for name in node.input if name in constants})
    for number in reversed(range(len(graph.initializer))):
        if graph.initializer[number].name not in tables:
            del graph.initializer[number]
    graph.initializer.extend(numpy_helper.from_array(constants[name], name) for name in used)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(rewriter.nodes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _weights_of(
    node: onnx.NodeProto, attributes: dict[str, Any], constants: dict[str, np.ndarray]
) -> np.ndarray | None:
    """The weights [inputs, outputs] if the node multiplies by a large constant, or else None."""
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in constants:
        return None
    weights = constants[node.input[1]].T if attributes.get("transB") else constants[node.input[1]]
    is_plain = (
        attributes.get("alpha", 1),
        attributes.get("beta", 1),
        attributes.get("transA", 0),
    ) == (1, 1, 0)
    is_large = weights.ndim == 2 and weights.size >= _LEAST_WEIGHTS and not len(weights) % _GROUP
    return weights if is_plain and is_large else None


def _hadamard(size: int) -> np.ndarray:
    """An orthogonal matrix that mixes all channels of a group evenly."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    return np.kron(np.array([[1, 1], [1, -1]], np.float32), _hadamard(size // 2)) / 2**0.5


class _Rewriter:
    """Collects the nodes and constants of the rewritten graph."""

    def __init__(self, levels: int) -> None:
        self._levels = levels
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._quantised = functools.cache(self._quantise)  # Several products may share an input.

    def _name(self, value: str | np.ndarray | np.generic) -> str:
        """The name of a value in the graph. An array becomes a new constant."""
        if isinstance(value, str):
            return value
        name = f"int8/constant{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def _add_node(self, operation: str, *inputs: str | np.ndarray | np.generic) -> str:
        """Appends an operation, and returns the name of its output."""
        domain, _, kind = operation.rpartition(".")
        names, output = list(map(self._name, inputs)), f"int8/value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain))
        return output

    def _quantise(self, value: str) -> tuple[str, str]:
        """Adds nodes for the 8-bit codes of the rotated tokens, and for each token's step size."""
        add_node = self._add_node
        groups = add_node(
            "MatMul", add_node("Reshape", value, np.array([-1, _GROUP])), _hadamard(_GROUP)
        )
        tokens = add_node("Reshape", groups, add_node("Shape", value))
        last_axis = np.array([-1])
        highest = add_node("ReduceMax", tokens, last_axis)
        lowest = add_node("ReduceMin", tokens, last_axis)
        largest = add_node("Max", highest, add_node("Neg", lowest), np.float32(1e-20))
        steps = add_node("Div", largest, np.float32(127))
        scaled = add_node("Mul", tokens, add_node("Reciprocal", steps))
        return add_node("QuantizeLinear", scaled, _ONE, _MIDDLE), steps

    def replace(self, node: onnx.NodeProto, weights: np.ndarray) -> None:
        groups = _hadamard(_GROUP) @ weights.reshape(-1, _GROUP, weights.shape[1])
        rotated = groups.reshape(weights.shape)
        scales = (abs(rotated).max(axis=0) / self._levels).clip(min=1e-20)
        levels = np.rint(rotated / scales).astype(np.int8)
        codes, steps = self._quantised(node.input[0])
        operands = codes, levels, _ONE, scales, _MIDDLE
        result = self._add_node(
            "Mul", self._add_node("com.microsoft.MatMulIntegerToFloat", *operands), steps
        )
        if len(node.input) > 2:
            self._add_node("Add", result, node.input[2])
        self.nodes[-1].output[0] = node.output[0]
