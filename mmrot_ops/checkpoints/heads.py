"""The parts of a network's config that depend on the number of classes."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import ConfigDict

# These count something else than the data's objects: proposals, ImageNet's classes, a segmentation's.
_OTHER_CLASSES = ("rpn_head", "backbone", "semantic_head")


def set_class_count(model: ConfigDict, count: int) -> None:
    for head in class_heads(model):
        head["num_classes"] = count


def class_heads(node: Any) -> Iterator[dict]:
    if isinstance(node, dict):
        if "num_classes" in node:
            yield node
        node = [child for key, child in node.items() if key not in _OTHER_CLASSES]
    if isinstance(node, list | tuple):
        for child in node:
            yield from class_heads(child)
