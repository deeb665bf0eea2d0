"""Folders of images with labels in DOTA's format, and their tiles."""

from .dota_folder import DOTAFolderDataset
from .tiling import Tiling
from .transforms import LoadTile, RandomRoll

__all__ = ["DOTAFolderDataset", "LoadTile", "RandomRoll", "Tiling"]
