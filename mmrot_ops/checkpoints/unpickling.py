"""Reads the files of `torch.save` as tensors and plain data, and nothing else.

`torch.load` cannot serve: what it allows depends on two environment variables and on a process-wide list,
and it checks no checksum. Both layouts are frozen, since torch goes on reading its old files.
"""

import io
import pickle
import re
import sys
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class Inert:
    """Stands in for the training curves and functions that mmengine pickles into a checkpoint."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        pass


def _numpy_scalar(dtype: Inert, data: bytes) -> Any:
    return (
        np.frombuffer(data, dtype.args[0])[0].item() if re.fullmatch(r"[biufU]\d+", dtype.args[0]) else None
    )


def _tensor(storage: Tensor, offset: int, size: Sequence[int], stride: Sequence[int], *_: Any) -> Tensor:
    return storage.as_strided(size, stride, offset)


_GLOBALS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, attributes: rebuild(*arguments),
    "torch.Tensor": Inert,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    **{f"torch.{name}": dtype for name, dtype in _STORAGES.items()},
    **{str(dtype): dtype for dtype in _STORAGES.values()},
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),  # how protocol 2 spells bytes
    **{f"builtins.{kind.__name__}": kind for kind in (bytes, bytearray, complex, set, frozenset)},
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "mmengine.config.config.ConfigDict": OrderedDict,
    "mmcv.utils.config.ConfigDict": OrderedDict,
    "builtins.getattr": Inert,
    "mmengine.logging.history_buffer.HistoryBuffer": Inert,
    "mmengine.optim.scheduler.param_scheduler.OneCycleParamScheduler": Inert,
    "numpy.ndarray": Inert,
    "numpy.dtype": Inert,
    **{f"numpy.{core}.multiarray._reconstruct": Inert for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _numpy_scalar for core in ("core", "_core")},
}


class _Unpickler(pickle.Unpickler):
    """Hands out the entries of `_GLOBALS` alone. A storage is a flat tensor, from `allocate(key, bytes)`."""

    def __init__(self, file: IO[bytes], allocate: Callable[[str, int], Tensor]) -> None:
        super().__init__(file, encoding="utf-8")
        self._allocate = allocate
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        path = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if path not in _GLOBALS:
            raise InputError(
                f"the file of weights refers to `{path}`, and loading that could run code. "
                "If you trust the file, save its state_dict alone and load that"
            )
        entry = _GLOBALS[path]
        if entry in (Inert, OrderedDict) or not callable(entry):  # These take no attributes from a pickle.
            return entry
        # A pickle can set attributes on whatever it is handed, and `Counter` is the whole process's.
        return lambda *arguments: entry(*arguments)

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _device, count = reference[:5]
        if key not in self.storages:
            self.storages[key] = self._allocate(key, count * dtype.itemsize)
        return self.storages[key].view(dtype) if count else torch.empty(0, dtype=dtype)


def unpickle(file: IO[bytes]) -> Any:
    """What `torch.save` wrote to a seekable file, with every tensor on the CPU."""
    zipped = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    file.seek(0)
    try:
        return _read_archive(file) if zipped else _read_stream(file)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle fails in any number of ways.
        raise InputError(f"the file is damaged, or is not a PyTorch checkpoint ({error})") from error


def _read_archive(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if not any(info.CRC for info in members.values()):  # torch can be told to write no checksums.
            for info in members.values():
                del info.CRC
        if "byteorder" in members and archive.read(members["byteorder"]).decode() != sys.byteorder:
            raise InputError("the file was written on a machine of another byte order")

        def read(key: str, size: int) -> Tensor:
            info = members[f"data/{key}"]
            if info.file_size != size:
                raise ValueError(f"{info.filename} has {info.file_size} bytes, and should have {size}")
            with archive.open(info) as member:
                return _fill(_allocate(key, size), member)

        # Read whole, so that the checksum is compared before any of it is believed.
        return _Unpickler(io.BytesIO(archive.read(members["data.pkl"])), read).load()


def _read_stream(file: IO[bytes]) -> Any:
    """The layout before torch 1.6: five pickles, then each storage after its 8-byte length."""
    if _Unpickler(file, _allocate).load() != _LEGACY_MAGIC:
        raise ValueError("it starts with something else")
    _protocol, _system = (_Unpickler(file, _allocate).load() for _ in range(2))
    unpickler = _Unpickler(file, _allocate)
    contents = unpickler.load()
    for key in _Unpickler(file, _allocate).load():
        file.read(8)
        _fill(unpickler.storages.pop(key), file)
    if unpickler.storages:
        raise ValueError("some tensors have no data")
    return contents


def _allocate(key: str, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8)


def _fill(storage: Tensor, file: Any) -> Tensor:
    if file.readinto(storage.numpy().data) != len(storage):
        raise EOFError("it is cut short")
    return storage
