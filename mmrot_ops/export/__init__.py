"""Writes a detector as one ONNX graph, from the image to the final boxes."""

from .writing import export

__all__ = ["export"]
