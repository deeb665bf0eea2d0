"""The parts of a network's config that depend on the number of classes."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import ConfigDict


def set_class_count(model: ConfigDict, count: int) -> None:
    for head in class_heads(model):
        head["num_classes"] = count


def class_heads(node: Any) -> Iterator[dict]:
    if isinstance(node, dict):
        if "num_classes" in node:
            yield node
        # A proposal network has one class, whatever the data.
        node = [child for key, child in node.items() if key not in ("rpn_head", "backbone")]
    if isinstance(node, list | tuple):
        for child in node:
            yield from class_heads(child)
