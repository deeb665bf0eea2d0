"""Rewrites an exported graph into forms that more runtimes read."""

import copy
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto
from onnx.helper import get_node_attr_value, make_node, make_tensor_value_info


def scans_to_loops(graph: GraphProto) -> None:
    """OpenVINO cannot read a `Scan` whose body uses a tensor from outside. It can read such a `Loop`."""
    nodes: list[NodeProto] = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                scans_to_loops(attribute.g)
        nodes += _as_loop(node) if node.op_type == "Scan" else [node]
    _replace(graph.node, nodes)


def _as_loop(scan: NodeProto) -> list[NodeProto]:
    """For a `Scan` as torch writes it: forwards, along the first axis."""
    body = get_node_attr_value(scan, "body")
    states = len(scan.input) - get_node_attr_value(scan, "num_scan_inputs")
    shape, turns, turn, going, goes_on = (
        f"{scan.output[0]}_{name}" for name in ("shape", "turns", "turn", "going", "goes_on")
    )
    items = [
        make_node("Gather", [source, turn], [item.name])
        for source, item in zip(scan.input[states:], body.input[states:], strict=True)
    ]
    _replace(body.node, [*items, *body.node, make_node("Identity", [going], [goes_on])])
    counter = make_tensor_value_info(turn, TensorProto.INT64, [])
    _replace(body.input, [counter, make_tensor_value_info(going, TensorProto.BOOL, []), *body.input[:states]])
    _replace(body.output, [make_tensor_value_info(goes_on, TensorProto.BOOL, []), *body.output])
    return [
        make_node("Shape", [scan.input[states]], [shape], end=1),
        make_node("Squeeze", [shape], [turns]),
        make_node("Loop", [turns, "", *scan.input[:states]], scan.output, scan.name, body=body),
    ]


def _replace(field: Any, items: list[Any]) -> None:
    items = copy.deepcopy(items)  # Some are about to leave the field.
    del field[:]
    field.extend(items)
