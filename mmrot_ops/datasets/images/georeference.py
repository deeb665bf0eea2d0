"""Where an image lies on the Earth."""

from pathlib import Path

import numpy as np

from ...errors import InputError
from .files import TIFF_SIGNATURES, side_files, signature
from .orientation import Orientation, tiff_orientation

_JPEG_2000 = b"\0\0\0\x0cjP  "
_DRIVERS = {
    **dict.fromkeys(TIFF_SIGNATURES, "GTiff"),
    _JPEG_2000: "JP2OpenJPEG",
    b"\xff\xd8": "JPEG",
    b"\x89PNG": "PNG",
    b"BM": "BMP",
}


class Unplaced(InputError):
    """The image has georeferencing, but not enough to give longitudes and latitudes."""


def longitudes_and_latitudes(path: Path, points: np.ndarray) -> np.ndarray | None:
    """Take points of an image (…×2, in pixels from its corner) to WGS 84. None if it is not georeferenced."""
    start, beside = signature(path), side_files(path)
    driver = next((driver for magic, driver in _DRIVERS.items() if start.startswith(magic)), None)
    if driver is None or not (beside or start.startswith((*TIFF_SIGNATURES, _JPEG_2000))):
        return None

    import rasterio
    from rasterio.warp import transform

    from .gdal import GDAL_ERRORS, open_dataset, reading

    with reading(path), open_dataset(path, driver, beside) as dataset:
        (control_points, control_crs), affine = dataset.gcps, dataset.transform
        placement, crs = (control_points, control_crs) if affine.is_identity else (affine, dataset.crs)
        if not placement:
            if ".wld" in beside:
                raise Unplaced(f"{path}: {beside['.wld'].name} must hold six numbers, one a line, in ASCII")
            if dataset.tags(ns="RPC"):
                raise Unplaced(f"{path}: has only a sensor model (RPC); orthorectify it with `gdalwarp -rpc`")
            return None
        exif = dataset.tags().get("EXIF_Orientation", "")
        tag = tiff_orientation(path) if driver == "GTiff" else int(exif) if exif.isdecimal() else 1
        columns, rows = Orientation(tag, dataset.shape).to_stored(*points.reshape(-1, 2).T)

    try:
        with rasterio.Env():  # It turns GDAL's messages into exceptions.
            if not crs and ".prj" in beside:
                crs = rasterio.CRS.from_wkt(beside[".prj"].read_text("utf-8-sig", errors="replace"))
            if not (crs and (crs.is_geographic or crs.is_projected)):
                raise Unplaced(f"{path}: has coordinates, but names no coordinate system on the Earth")
            if not points.size:
                return points
            x, y = rasterio.transform.xy(placement, rows, columns, offset="ul")
            placed = np.column_stack(transform(crs, "OGC:CRS84", x, y))
    except GDAL_ERRORS as error:
        raise Unplaced(f"{path}: its coordinates cannot be taken to WGS 84 ({error})") from error
    if not (np.abs(placed) <= (540, 90)).all():
        raise Unplaced(f"{path}: its coordinates lie outside its coordinate system, {crs}")
    return placed.reshape(points.shape)
