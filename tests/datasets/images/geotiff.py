"""Writes the TIFFs that the tests read."""

import numpy as np
import rasterio


def write_tiff(path, pixels, colours=None, **options):
    """`pixels` is H×W, or H×W×C in the order of the file's bands."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    count, height, width = planes.shape
    options = {"transform": rasterio.Affine(2, 0, 0, 0, -2, 0), "dtype": planes.dtype, **options}
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as file:
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[colour] for colour in colours]
        file.write(planes)
    return path
