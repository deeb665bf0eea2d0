"""A device on the PrivateUse1 dispatch key. It has torch's own operators, no float64, and none of ours.

Importing this changes torch for good, so only a process of its own may do it.
"""

import weakref
from typing import ClassVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
DEVICE, _HOST = torch.device("toy", 0), torch.device("cpu")
torch.toy.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
_KEY = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
_TRANSFERS = (torch.ops.aten.copy_.default, torch.ops.aten._copy_from.default)


class Memory:
    """Bytes on the device."""

    used = peak = 0
    storages: ClassVar = weakref.WeakSet()

    @classmethod
    def track(cls, storage):
        if storage not in cls.storages:
            cls.storages.add(storage)
            cls.change(storage.nbytes())
            weakref.finalize(storage, cls.change, -storage.nbytes())

    @classmethod
    def change(cls, size):
        cls.used += size
        cls.peak = max(cls.peak, cls.used)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("this device has no float64")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        tensor.host = values
        Memory.track(values.untyped_storage())
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.namespace != "aten":  # The dispatcher chooses the kernel, as it does on any device.
            return op.redispatch(_KEY, *args, **(kwargs or {}))
        return _run_on_host(op, *args, **(kwargs or {}))


def _run_on_host(op, *args, **kwargs):
    if op not in _TRANSFERS:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, torch.Tensor) and value.is_cpu and value.dim():
                raise RuntimeError(f"{op} got tensors on two devices")
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    host_args, host_kwargs = tree_map_only(torch.device, lambda _: _HOST, (host_args, host_kwargs))
    if op is torch.ops.aten._copy_from.default:
        host_args[1].copy_(host_args[0])
        return args[1]
    result = op(*host_args, **host_kwargs)
    if any(isinstance(value, torch.device) and value == _HOST for value in tree_leaves((args, kwargs))):
        return result
    if op._schema.is_mutable:
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, DeviceTensor, result)


# What reaches the key with no tensor of the device to go by.
_LIBRARY = torch.library.Library("aten", "IMPL")
for _name in (
    "empty.memory_format",
    "empty_strided",
    "arange",
    "arange.start",
    "arange.start_step",
    "_copy_from",
):
    _packet, _, _overload = _name.partition(".")
    _op = getattr(getattr(torch.ops.aten, _packet), _overload or "default")
    _LIBRARY.impl(_op, lambda *args, _op=_op, **kwargs: _run_on_host(_op, *args, **kwargs), "PrivateUse1")
