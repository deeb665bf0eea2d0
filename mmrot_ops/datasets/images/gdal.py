"""Opens a file with GDAL so that it can lead to no other file, and to no network."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import rasterio
from rasterio._err import CPLE_BaseError  # GDAL's own errors have no public name
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from ...errors import InputError
from .raster import damaged

GDAL_ERRORS = (CPLE_BaseError, CRSError, RasterioError)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@contextlib.contextmanager
def reading(path: Path, **options: object) -> Iterator[None]:
    """Set GDAL's options, and turn its errors into one that names the file."""
    try:
        with rasterio.Env(**options):
            yield
    except (*GDAL_ERRORS, UnicodeError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise damaged(path, f" ({str(cause).rpartition('the.image')[2].strip(':,. ')})") from error


def open_dataset(path: Path, driver: str, side_files: dict[str, Path]) -> rasterio.DatasetReader:
    """Open a file with this driver alone, and show it only these side files, which are given by suffix.

    GDAL opens a `.ovr`, `.msk` or `.aux` beside an image with any driver, and a VRT can name any file or URL.
    So it gets a folder of links, whose plain names also cannot be taken for an archive or a URL.
    """
    with tempfile.TemporaryDirectory() as folder:
        for suffix, file in {".image": path, **side_files}.items():
            Path(folder, f"the{suffix}").symlink_to(file.absolute())
        # rasterio reads the georeferencing and the nodata value at once, so the links can go.
        dataset = rasterio.open(Path(folder, "the.image"), driver=driver)
    # A coordinate system that GDAL cannot parse leaves an error pending, which this property raises once.
    with contextlib.suppress(CPLE_BaseError):
        _ = dataset.colorinterp
    if "OVERVIEW_FILE" in map(str.upper, dataset.tags(ns="OVERVIEWS")):
        raise InputError(
            f"{path}: its metadata names another file to open, as OVERVIEW_FILE; remove that item"
        )
    return dataset
