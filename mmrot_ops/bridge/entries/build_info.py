"""What OpenMMLab's environment reports ask of `mmcv._ext`."""

from ... import __version__
from ...ops.library import cuda_architectures

__all__ = ["get_compiler_version", "get_compiling_cuda_version"]


def get_compiler_version() -> str:
    return f"mmrot_ops {__version__}"


def get_compiling_cuda_version() -> str:
    architectures = cuda_architectures()
    return f"mmrot_ops kernels for {', '.join(architectures)}" if architectures else "not available"
