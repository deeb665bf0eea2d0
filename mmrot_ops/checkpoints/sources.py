"""Where weights come from: files, URLs, mmengine's named zoos and the Hugging Face Hub."""

import hashlib
import io
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import urlparse

import torch
from mmengine import fileio
from mmengine.runner import checkpoint as zoos
from torch import Tensor

from ..errors import InputError
from .unpickling import unpickle

_LOCAL_FILE = "`--cfg-options model.backbone.init_cfg.checkpoint=FILE`"


def read_source(source: str, pretrained: bool = False) -> Any:
    """The tensors and plain data at a path or an address. Errors name the source."""
    scheme = source.partition("://")[0] if "://" in source else None
    if scheme == "hf":
        return load_from_hugging_face(source)
    try:
        if scheme is not None and scheme.rpartition(":")[2] in ("s3", "petrel"):
            return unpickle(io.BytesIO(fileio.get(source, {"backend": "petrel"})))
        path = os.path.expanduser(source) if scheme is None else _download(source, pretrained)
        if not os.path.isfile(path):
            raise InputError(f"no such {'file of pretrained weights' if pretrained else 'checkpoint file'}")
        if not path.endswith(".safetensors"):
            with open(path, "rb") as file:
                contents = unpickle(file)
            return _backbone_of(contents) if scheme == "mmcls" else contents
    except URLError as error:
        cure = f"add {_LOCAL_FILE}" if pretrained else "give its path"
        raise InputError(
            f"Cannot fetch {_url_of(source)} ({error.reason}). Get it elsewhere, and {cure}"
        ) from error
    except (InputError, OSError, ImportError) as error:
        raise InputError(f"{source}: {error}") from error
    return load_from_safetensors(path)


def _backbone_of(classifier: dict[str, Any]) -> dict[str, Any]:
    weights = classifier.get("state_dict", classifier).items()
    return {"state_dict": {k.removeprefix("backbone."): v for k, v in weights if k.startswith("backbone.")}}


def _download(address: str, pretrained: bool) -> str:
    """Return the path of the copy in torch's cache."""
    url = _url_of(address)
    if "://" not in url:  # A user's own open_mmlab.json may name files.
        return os.path.join(zoos._get_mmengine_home(), url)
    folder, name = Path(torch.hub.get_dir(), "checkpoints"), os.path.basename(urlparse(url).path)
    # The cache goes by file name, and every run has an epoch_12.pth. Published files have their hash in it.
    if not pretrained and not re.search(r"-[0-9a-f]{8,}\.", name):
        folder /= hashlib.sha256(url.encode()).hexdigest()[:16]
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(folder / name), progress=sys.stderr.isatty())
    return str(folder / name)


def _url_of(address: str) -> str:
    scheme, _, name = address.partition("://")
    if scheme in ("http", "https"):
        return address
    if scheme in ("torchvision", "modelzoo"):
        urls = zoos.get_torchvision_models()
    elif scheme in ("open-mmlab", "openmmlab"):
        urls, name = zoos.get_external_models(), zoos.get_deprecated_model_names().get(name, name)
    elif scheme == "mmcls":
        urls = zoos.get_mmcls_models()
    else:
        raise InputError(f"weights cannot be fetched from {scheme}://. Copy the file to this machine")
    if name not in urls:
        raise InputError(f"{scheme} has no model of this name")
    return urls[name]


@zoos.CheckpointLoader.register_scheme(r"(?!\w+://).*\.safetensors$")
def load_from_safetensors(path: str, map_location: Any = None) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(os.path.expanduser(path))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as safetensors ({error})") from error


@zoos.CheckpointLoader.register_scheme("hf://")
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
