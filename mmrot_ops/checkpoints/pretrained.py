"""Pretrained weights from the Hugging Face Hub (`hf://OWNER/NAME`) and from safetensors files."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor, nn

from ..errors import InputError

_LOCAL_FILE = "`--cfg-options model.backbone.init_cfg.checkpoint=FILE`"


@CheckpointLoader.register_scheme(r"(?!\w+://).*\.safetensors$")
def load_from_safetensors(path: str, map_location: Any = None) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(os.path.expanduser(path))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as safetensors ({error})") from error


@CheckpointLoader.register_scheme("hf://")
def load_from_hugging_face(address: str, map_location: Any = None) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    name = address.removeprefix("hf://")
    try:
        path = hf_hub_download(name, "model.safetensors")
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        raise InputError(
            f"Cannot fetch the pretrained weights {name} from Hugging Face ({type(error).__name__}). "
            f"Get https://huggingface.co/{name}/resolve/main/model.safetensors elsewhere, "
            f"and add {_LOCAL_FILE}"
        ) from error
    return load_from_safetensors(path)


@contextlib.contextmanager
def checked_pretrained_weights(model: nn.Module) -> Iterator[None]:
    """While the model initialises itself, refuse pretrained weights of some other network."""
    with contextlib.ExitStack() as stack:
        for name, module in model.named_modules():
            init_cfg = getattr(module, "init_cfg", None)
            if isinstance(init_cfg, Mapping) and init_cfg.get("type") == "Pretrained":
                source = init_cfg["checkpoint"]
                if "://" not in source and not os.path.isfile(os.path.expanduser(source)):
                    raise InputError(f"{source}: no such file of pretrained weights")
                stack.enter_context(
                    module.register_load_state_dict_pre_hook(partial(_check_fit, name, source))
                )
        yield


def _check_fit(name: str, source: str, module: nn.Module, weights: dict, prefix: str, *_: Any) -> None:
    parameters = dict(module.named_parameters())
    found = {key: weights[prefix + key] for key in parameters if prefix + key in weights}
    misshapen = [key for key, tensor in found.items() if tensor.shape != parameters[key].shape]
    # A backbone may add a few layers to the network that it starts from, such as deformable offsets.
    if misshapen or len(found) < len(parameters) / 2:
        raise InputError(
            f"{source}: these pretrained weights do not fit model.{name}: {len(found)} of its "
            f"{len(parameters)} tensors are there, and {len(misshapen)} of those have another shape"
        )
    # The classifier, and the stages that a short backbone leaves off, are no cause for a warning.
    parts = {key.split(".")[0] for key in module.state_dict()}
    for key in [key for key in weights if key.startswith(prefix)]:
        if key.removeprefix(prefix).split(".")[0] not in parts:
            del weights[key]
