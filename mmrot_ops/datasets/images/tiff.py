"""Reads windows of a TIFF, through GDAL."""

import functools
from pathlib import Path

import numpy as np
from mmengine.logging import print_log
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.windows import Window

from ...errors import InputError
from .bands import Bands, check_bands
from .files import side_files
from .gdal import open_dataset, reading
from .orientation import Orientation, tiff_orientation
from .raster import MAX_SIDE, Bounds, damaged, too_large

MAX_PIXELS = 2**34
_MAX_BLOCK_BYTES = 2**30
_CACHE_BYTES = 2**27  # GDAL's default is 5% of the machine's memory
_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_NEVER_END_IN_ZEROS = ("DEFLATE", "JPEG", "YCbCr JPEG", "LZMA", "LZW", "ZSTD")
_reported_band_counts: set[int] = set()


class TiffSource:
    """The first image of a TIFF, upright."""

    in_memory = False

    def __init__(self, path: Path, bands: Bands | None = None) -> None:
        self._path = path
        with reading(path):
            self._read_header(path, bands)

    def _read_header(self, path: Path, bands: Bands | None) -> None:
        self._dataset = dataset = open_dataset(path, "GTiff", side_files(path))
        if dataset.height * dataset.width > MAX_PIXELS or max(dataset.shape) > MAX_SIDE:
            raise too_large(path, MAX_PIXELS)
        if bands is not None:
            check_bands(bands, dataset.count, str(path))
        self._bands = list(reversed(bands or self._own_bands()))
        self._orientation = Orientation(tiff_orientation(path), dataset.shape)
        self.height, self.width = self._orientation.turned(dataset.shape)
        self.block = self._orientation.turned(dataset.block_shapes[0])

        stored = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        decoded_together = dataset.count if dataset.interleaving == Interleaving.pixel else 1
        block_bytes = self.block[0] * self.block[1] * stored.itemsize
        if block_bytes * decoded_together > _MAX_BLOCK_BYTES:
            raise InputError(
                f"{path}: a strip or tile of it takes more than {_MAX_BLOCK_BYTES:,} bytes; rewrite it with"
                " `gdal_translate -co TILED=YES`"
            )
        self._cache_bytes = _CACHE_BYTES + block_bytes * max(decoded_together, len(self._bands))

        if self._ends_in_zeros():
            raise damaged(path, " (its pixel data ends in zeros)")

        self._palette = self._read_palette() if stored.kind == "u" else None
        self.channels = len(self._bands) if self._palette is None else self._palette.shape[1]
        self.dtype = stored if self._palette is None else self._palette.dtype
        self.inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self._has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        tags = dataset.colorinterp
        alpha = tags.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in tags else None
        self._alpha = None if alpha in self._bands else alpha

    def read(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        columns, rows = self._orientation.to_stored(np.array(window[::2]), np.array(window[1::2]))
        stored = Window.from_slices(sorted(rows.tolist()), sorted(columns.tolist()))
        with reading(self._path, GDAL_CACHEMAX=self._cache_bytes):
            planes = self._dataset.read(self._bands, window=stored)
            valid = self._valid(planes, stored)
        pixels = self._upright(np.abs(planes) if planes.dtype.kind == "c" else planes)
        if self._palette is not None:
            pixels = self._palette[pixels[..., 0]]
        return pixels, None if valid is None else self._upright(valid)

    def _valid(self, planes: np.ndarray, window: Window) -> np.ndarray | None:
        masks = [np.isfinite(planes)] if planes.dtype.kind in "fc" else []
        if (nodata := self._dataset.nodata) is not None:
            # An integer is compared in the pixels' own type, which is exact and several times faster.
            masks.append(planes != (int(nodata) if planes.dtype.kind in "ui" and nodata % 1 == 0 else nodata))
        if self._has_mask:
            masks.append(self._dataset.read_masks(1, window=window) > 0)
        if self._alpha is not None:
            # GDAL tags a fourth band as alpha even if it is infrared, so a zero there does not hide a colour.
            masks.append((self._dataset.read(self._alpha, window=window) != 0) | (planes != planes[0]).any(0))
        return np.broadcast_to(functools.reduce(np.logical_and, masks), planes.shape) if masks else None

    def _upright(self, planes: np.ndarray) -> np.ndarray:
        return self._orientation.upright(planes.transpose(1, 2, 0))

    def _ends_in_zeros(self) -> bool:
        """A broken download leaves zeros. A decoder objects to a block of them, but not to a block's tail."""
        dataset = self._dataset
        if dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION") not in _NEVER_END_IN_ZEROS:
            return False
        row, column = (np.array(dataset.shape) - 1) // dataset.block_shapes[0]
        with self._path.open("rb") as file:
            # GDAL presents one tall strip as many rows, and reports it as the first.
            for block in ("0_0", f"{column}_{row}"):
                offset, size = (
                    int(dataset.get_tag_item(f"BLOCK_{item}_{block}", "TIFF", dataset.count) or 0)
                    for item in ("OFFSET", "SIZE")
                )
                tail = max(16, min(size // 32, 4096))  # ZSTD stores noise as it is, with up to 1/64 of zeros
                file.seek(max(0, offset + size - tail))
                if size > tail and file.read(tail) == bytes(tail):
                    return True
        return False

    def _own_bands(self) -> Bands:
        tags = self._dataset.colorinterp
        if all(colour in tags for colour in _COLOURS):
            return tuple(tags.index(colour) + 1 for colour in _COLOURS)
        if len(tags) > 1 and tags[1:] != (ColorInterp.alpha,) and len(tags) not in _reported_band_counts:
            _reported_band_counts.add(len(tags))
            choice = "bands 1,2,3 as red, green and blue" if len(tags) > 2 else "band 1 as grey"
            print_log(
                f"{self._path} has {len(tags)} bands and no colour tags. Reading {choice}, here and in files"
                " like it; `--bands` chooses others",
                "current",
            )
        return (1, 2, 3) if len(tags) > 2 else (1,)

    def _read_palette(self) -> np.ndarray | None:
        """The 8-bit colour of each stored value, if the values stand for colours."""
        bits = int(self._dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
        if self._bands != [1]:
            return None
        # GDAL makes up a palette for a file whose least value is white.
        made_up = "MINISWHITE" in self._dataset.tags(ns="IMAGE_STRUCTURE")
        if self._dataset.colorinterp[0] == ColorInterp.palette and not made_up:
            colours = self._dataset.colormap(1)
            return np.array([colours.get(i, (0, 0, 0))[2::-1] for i in range(2**16)], np.uint8)
        return np.linspace(0, 255, 2**bits).round().astype(np.uint8)[:, None] if bits < 8 else None
