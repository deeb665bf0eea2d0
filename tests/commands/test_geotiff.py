"""From a GeoTIFF to a map layer, through the commands."""

import json
import shutil

import numpy as np
import pytest
from rasterio import Affine

from mmrot_ops.datasets.generated import generate_scene
from mmrot_ops.datasets.images import read_image
from mmrot_ops.engine import Detector
from tests.datasets.images.geotiff import write_tiff
from tests.support.commands import TINY, run

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def five_bands(bgr):
    """11 bits of infrared, blue, green, red and infrared again."""
    infrared = np.full((*bgr.shape[:2], 1), 9000)
    return np.dstack([infrared, bgr * 8.0 + 1, infrared]).astype(np.uint16)


def test_the_layer_lands_on_the_objects(demo, tmp_path):
    scene, rows = generate_scene(np.random.default_rng(0), 512, 512)
    transform = Affine(4e-6, 3e-6, 13.4, 3e-6, -4e-6, 52.5)
    pixels = np.pad(five_bands(scene), ((0, 0), (512, 0), (0, 0)))
    write_tiff("a.tif", pixels, nodata=0, crs="EPSG:4326", transform=transform, tiled=True)
    assert run("predict", demo, "a.tif", "--out", "out", "--bands", "4,3,2") == 0

    features = json.loads((tmp_path / "out/a.geojson").read_text())["features"]
    degrees = np.array([feature["geometry"]["coordinates"][0][:4] for feature in features]).mean(axis=1)
    centres = np.linalg.solve(np.reshape(transform, (3, 3))[:2, :2], (degrees - (13.4, 52.5)).T).T - (512, 0)
    objects = np.array([row.split()[:8] for row in rows.splitlines()], float).reshape(-1, 4, 2).mean(axis=1)

    def hits(points):
        return (np.linalg.norm(objects[:, None] - points, axis=2).min(axis=1) < 10).sum()

    assert hits(centres) >= 0.95 * hits(Detector.load(demo)(scene).boxes[:, :2]) > len(objects) / 2


def test_tiles_of_nodata_are_not_run(demo):
    detector, batches = Detector.load(demo), []
    detector.model.backbone.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    pixels = np.zeros((900, 900), np.uint8)
    assert len(detector(write_tiff("a.tif", pixels, nodata=0))) == 0 and not batches
    pixels[0, 0] = 1
    detector(write_tiff("a.tif", pixels, nodata=0))
    assert batches == [1]


@pytest.mark.slow
def test_the_bands_of_training_travel_in_the_checkpoint(data, tmp_path):
    shutil.copytree(data, "tiffs")
    for path in list(tmp_path.glob("tiffs/*/images/*.jpg")):
        write_tiff(path.with_suffix(".tif"), np.dstack([read_image(path)[..., :1] * 0, read_image(path)]))
        path.unlink()
    same = ["--cfg-options", "randomness.seed=0", "train_cfg.max_epochs=1"]
    assert run("train", TINY, "--data", "tiffs", "--bands", "4,3,2", "--work-dir", "banded", *same) == 0
    assert run("train", TINY, "--data", data, "--work-dir", "plain", *same) == 0
    for model, folder in (("banded", tmp_path / "tiffs"), ("plain", data)):
        assert run("test", f"{model}/epoch_1.pth", "--data", folder) == 0
        options = ["--out", f"{model}/out", "--score-thr", 0]
        assert run("predict", f"{model}/epoch_1.pth", folder / "val/images", *options) == 0
    for name in ("out/val_0000.txt", "epoch_1_val/detections/val_0000.txt", "val_predictions.png"):
        banded, plain = (tmp_path / model / name for model in ("banded", "plain"))
        if name.endswith(".png"):  # Below the titles, which are the files' names.
            np.testing.assert_array_equal(read_image(banded)[18:], read_image(plain)[18:])
        else:
            assert banded.read_text() == plain.read_text() != ""
