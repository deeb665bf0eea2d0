import numpy as np
import pytest

from mmrot_ops.cli import main
from mmrot_ops.datasets import DOTAFolderDataset, LoadTile
from mmrot_ops.datasets.images import read_image
from mmrot_ops.errors import InputError

from .geotiff import write_tiff


@pytest.fixture
def folder(tmp_path):
    """Only band 5 shows the van."""
    for shade, split in enumerate(("train", "val")):
        pixels = np.zeros((64, 96, 5), np.uint16)
        pixels[8:28, 4:44, 4] = 4095 - 16 * shade
        for name in ("images", "labelTxt"):
            (tmp_path / split / name).mkdir(parents=True)
        write_tiff(tmp_path / split / "images/a.tif", pixels)
        (tmp_path / split / "labelTxt/a.txt").write_text("4 8 44 8 44 28 4 28 van 0\n")
    return tmp_path


@pytest.mark.parametrize("tiling", [None, dict(size=64, overlap=16)])
def test_the_labels_lie_on_the_chosen_band(folder, tiling):
    pipeline = [LoadTile(folder / "cache")]
    item = DOTAFolderDataset(folder / "train", tiling=tiling, bands=[5, 1, 2], pipeline=pipeline)[0]
    left, top, _, _, right, bottom, _, _ = map(int, item["instances"][0]["bbox"])
    assert (item["img"][top:bottom, left:right] == (0, 0, 255)).all()
    assert item["img"].sum() == 255 * 40 * 20


def test_bands_that_cannot_be_read_are_refused(folder):
    with pytest.raises(InputError, match=r"a\.tif: has no band 6"):
        DOTAFolderDataset(folder / "train", bands=[6])
    with pytest.raises(InputError, match="With `bands`, the pipeline must load with"):
        DOTAFolderDataset(folder / "train", bands=[5], pipeline=[dict(type="LoadImageFromFile")])


def test_inspect_draws_the_chosen_bands(folder):
    assert main(["inspect", str(folder), "--bands", "5,1,2", "--out", str(folder / "sheet.png")]) == 0
    assert (read_image(folder / "sheet.png") == (0, 0, 255)).all(axis=2).sum() > 100
