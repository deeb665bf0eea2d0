"""What a checkpoint says about its model, beside the weights."""

from collections.abc import Mapping
from typing import Any


def classes_of(checkpoint: Mapping[str, Any]) -> tuple[str, ...] | None:
    meta = checkpoint["meta"]
    for holder in (meta.get("dataset_meta") or {}, meta):
        if classes := holder.get("classes") or holder.get("CLASSES"):
            return tuple(map(str, classes))
    return None


def trained_tiling(checkpoint: Mapping[str, Any], otherwise: Mapping | None) -> Mapping | None:
    return checkpoint["meta"].get("mmrot_ops", {}).get("tiling", otherwise)
