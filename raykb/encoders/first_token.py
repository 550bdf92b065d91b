"""Computes the end of a transformer for its class token only, which saves 6% of ViT-B's work.

The model's output is the first token, so the last layer's work on the others is never read.
"""

import functools

import onnx
from onnx import helper, numpy_helper

# On [images, tokens, channels], these treat each token on its own.
_PER_TOKEN = {"Add", "Mul", "Div", "Erf", "Gelu", "Sigmoid", "LayerNormalization", "MatMul"}


def select_early(model: onnx.ModelProto) -> None:
    """Moves the selection of the first token back through the operations that allow it."""
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    constants = {each.name: each for each in graph.initializer}
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in graph.value_info}
    nodes = list(graph.node)

    def is_per_token(node: onnx.NodeProto) -> bool:
        if node.op_type not in _PER_TOKEN or any(
            a.name == "axis" and a.i not in (-1, 2) for a in node.attribute
        ):
            return False
        if node.op_type == "MatMul":
            return ranks.get(node.input[0]) == 3 and node.input[1] in constants
        return all(
            len(constants[n].dims) <= 1 if n in constants else ranks.get(n) == 3 for n in node.input
        )

    def chooses_a_token(node: onnx.NodeProto) -> bool:
        return (
            node.op_type == "Gather"
            and [a.i for a in node.attribute if a.name == "axis"] == [1]
            and ranks.get(node.input[0]) == 3
            and node.input[1] in constants
            and numpy_helper.to_array(constants[node.input[1]]).tolist() == 0
        )

    @functools.cache
    def first_of(name: str) -> str:
        """Adds nodes that compute only a value's first token, and returns their output's name."""
        if name in constants:
            return name
        producer = producers.get(name)
        if producer and is_per_token(producer):
            node = helper.make_node(
                producer.op_type, list(map(first_of, producer.input)), [f"{name}/first"]
            )
            node.attribute.extend(each for each in producer.attribute if each.name != "axis")
        else:
            node = helper.make_node("Gather", [name, choice.input[1]], [f"{name}/first"], axis=1)
        new_nodes.append(node)
        return node.output[0]

    choices = list(filter(chooses_a_token, nodes))
    if not choices:
        return
    choice = choices[-1]
    new_nodes: list[onnx.NodeProto] = []
    result = helper.make_node("Identity", [first_of(choice.input[0])], choice.output)
    position = nodes.index(choice)
    nodes[position : position + 1] = [*new_nodes, result]

    # Drop the nodes that no output depends on any more.
    needed, kept = {each.name for each in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    del graph.node[:]
    graph.node.extend(reversed(kept))
