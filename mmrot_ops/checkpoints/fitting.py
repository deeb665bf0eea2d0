"""Loads weights only where they fit."""

import os
import re
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from ..errors import InputError

# A model works these out for itself, and whether they are saved depends on its mode and on library versions.
_DERIVED = re.compile(r"\.(num_batches_tracked|filter|expanded_bias)$|^data_preprocessor\.")


def load_weights(
    model: nn.Module,
    checkpoint: Mapping[str, Any],
    source: str | os.PathLike,
    afresh: Collection[str] = (),
    may_grow: bool = False,
) -> list[str]:
    """Load all the model's weights, but for those named in `afresh`. Any misfit is an error.

    With `may_grow` the model may have new layers, provided that every tensor of the file finds its place.
    Their keys are returned.
    """
    own, saved = model.state_dict(), checkpoint["state_dict"]
    weights = OrderedDict(saved) | {key: own[key] for key in afresh}
    weights._metadata = getattr(saved, "_metadata", None)  # type: ignore[attr-defined]
    misshapen = [
        f"{key} is {list(weights[key].shape)}, the model's is {list(tensor.shape)}"
        for key, tensor in own.items()
        if isinstance(weights.get(key), torch.Tensor) and weights[key].shape != tensor.shape
    ]
    misfits = {"of another shape": misshapen}
    if not misshapen:
        try:
            missing, unexpected = model.load_state_dict(weights, strict=False)
        except RuntimeError as error:  # A module's own objection, such as R3Det's box order.
            raise InputError(f"{source}: {error}") from error
        missing, unexpected = ([k for k in keys if not _DERIVED.search(k)] for keys in (missing, unexpected))
        if may_grow and not unexpected:
            return missing
        misfits = {"missing from the file": missing, "that the model has no place for": unexpected}
    lines = [f"{len(keys)} {kind}, such as {'; '.join(keys[:3])}" for kind, keys in misfits.items() if keys]
    if lines:
        raise InputError("\n  ".join([f"{source}: the weights do not fit this config's model:", *lines]))
    return []
