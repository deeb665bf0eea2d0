"""Carries the settings that name classes by number over to another list of classes."""

import re
from collections.abc import Iterable, Sequence

from ..config_files import type_of
from ..errors import InputError

_KEYS = ("rect_obj_labels", "square_classes", "rotation_agnostic_classes")
# What the stock configs write. Configs of other data inherit or copy these numbers unawares.
_DOTAS = {(9, 11): ("storage-tank", "roundabout"), (9, 11, 16): ("storage-tank", "roundabout", "airport")}


def renumber(nodes: Iterable[dict], classes: Sequence[str], stock: Sequence[str], listed: bool) -> None:
    """Make the nodes' class numbers and weights mean in `classes` what they meant before.

    Args:
        stock: The classes of the stock dataset that the config named, if any.
        listed: Whether `classes` is the config's own list, which its numbers may count in already.
    """
    numbers = {_plain(name): number for number, name in enumerate(classes)}
    for node in nodes:
        for key in _KEYS:
            if not (old := tuple(node.get(key) or ())):
                continue
            if old in _DOTAS and (listed or not stock):
                names = _DOTAS[old]
            elif max(old) < len(classes) and (listed or not stock):
                continue
            elif max(old) < len(stock):
                names = tuple(stock[number] for number in old)
            else:
                raise InputError(
                    f"{key}={list(old)} of {type_of(node)} names a class by a number that none has. "
                    f"The classes count from 0: {', '.join(classes)}"
                )
            node[key] = [numbers[_plain(name)] for name in names if _plain(name) in numbers]
        if isinstance(node.get("class_weight"), list | tuple):
            node["class_weight"] = _weights(node, classes, stock, listed)


def _weights(loss: dict, classes: Sequence[str], stock: Sequence[str], listed: bool) -> Sequence[float]:
    """A weight for each class, and perhaps a last one for the background."""
    weights = loss["class_weight"]
    fits, fits_stock = (bool(names) and len(weights) - len(names) in (0, 1) for names in (classes, stock))
    if fits and (listed or not fits_stock):
        return weights
    if not fits_stock:
        raise InputError(
            f"class_weight of {type_of(loss)} has {len(weights)} values, but the classes are "
            f"{', '.join(classes)}"
        )
    by_name = dict(zip(map(_plain, stock), weights, strict=False))
    return [*(by_name.get(_plain(name), 1.0) for name in classes), *weights[len(stock) :]]


def _plain(name: str) -> str:
    """Data sets spell one class as storage-tank, storagetank and Storage_Tank."""
    return re.sub(r"[-_ ]", "", name).casefold()
