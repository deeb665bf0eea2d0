"""Records where a step would make the host wait for a GPU, while it runs on the CPU."""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Recorder(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        name = op.overloadpacket.__name__
        if name in ("index", "index_put", "index_put_"):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            waits = not _READS.isdisjoint(op.tags)
        if waits:
            self.waits.append(name)
        return op(*arguments, **(keywords or {}))


@contextlib.contextmanager
def recorded_waits():
    """Yields a list that gets the name of each operator or method whose result or size the host must read."""
    waits = []

    def recording(name):
        def read(*arguments, **keywords):
            waits.append(name)
            return method(*arguments, **keywords)

        method = getattr(torch.Tensor, name)
        return mock.patch.object(torch.Tensor, name, read)

    with recording("tolist"), recording("numpy"), recording("cpu"), _Recorder(waits):
        yield waits
