"""In every pipeline of training, the labels lie on the objects in the pixels that the network gets."""

import random
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine import DefaultScope
from mmengine.dataset import Compose
from mmengine.registry import DATASETS

from mmrot_ops import config_files
from mmrot_ops.datasets.geometry import corners_of
from mmrot_ops.datasets.images import write_image
from mmrot_ops.engine.plan import plan_training
from tests.zoo.families import shipped

STOCK = shipped("mmrotate") / "configs"
BROKEN_UPSTREAM = "rotated-retinanet-rbox-le135_r50_fpn_gwd_1x_dota"
DOTA = {p.stem: p for p in sorted(STOCK.glob("[a-z]*/**/*dota*.py")) if "_base_" not in p.parts}
del DOTA[BROKEN_UPSTREAM]
LENGTH, WIDTH = 48, 24


def make_data(folder, height, width):
    """Red objects of one size. No stock step, blending and padding included, makes anything else red."""
    centres = np.mgrid[50 : width - 30 : 90, 50 : height - 30 : 90].reshape(2, -1).T
    angles = np.random.default_rng(0).uniform(-1.5, 1.5, len(centres))
    corners = corners_of(np.column_stack([centres, np.tile([LENGTH, WIDTH], (len(centres), 1)), angles]))
    image = np.full((height, width, 3), 20, np.uint8)
    cv2.fillPoly(image, np.round(corners - 0.5).astype(np.int32), (0, 0, 255))
    for split in ("train", "val"):
        for part in ("images", "labelTxt"):
            (folder / split / part).mkdir(parents=True)
        write_image(folder / split / "images/a.bmp", image)
        rows = [" ".join(map(str, quad.ravel())) + " ship\n" for quad in corners]
        (folder / split / "labelTxt/a.txt").write_text("".join(rows))
    return folder


def what_the_network_gets(cfg, draws):
    """For each pipeline: the share of labels that lie on an object, and each sample's scale."""
    from mmrotate.models import H2RBoxDetector

    random.seed(0)
    np.random.seed(0)
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    switched = [hook.switch_pipeline for hook in cfg.get("custom_hooks", []) if "switch_pipeline" in hook]
    for pipeline in [dataset.pipeline, *map(Compose, switched)]:
        dataset.pipeline = pipeline
        hits, scales = [], []
        for i in range(draws):
            item = dataset[i % len(dataset)]
            image, objects = item["inputs"][None], item["data_samples"].gt_instances
            if "crop_size" in cfg.model:
                image, (objects,) = H2RBoxDetector.rotate_crop(None, image, 0, cfg.model.crop_size, [objects])
                assert image.shape[2:] == cfg.model.crop_size == cfg.model.bbox_head.crop_size
            red = image[0, 2].int() - image[0, 1].int() > 40
            centres = objects.bboxes.centers.floor().long().tolist()
            hits += [0 <= x < red.shape[1] and 0 <= y < red.shape[0] and bool(red[y, x]) for x, y in centres]
            scales += [float(torch.sqrt(objects.bboxes.areas.median() / (LENGTH * WIDTH)))] * bool(centres)
        yield np.mean(hits), scales


def check(cfg, draws):
    steps = {config_files.type_of(step) for step in cfg.train_dataloader.dataset.pipeline}
    # RTMDet varies the scale from 0.1 to 2, or to 4 until it has images for a mosaic, and
    # Oriented RepPoints from 0.75 to 1.25.
    low, high = (0.05, 4) if "CachedMosaic" in steps else (0.7, 1.3) if "RandomResize" in steps else (1, 1)
    upright = 1.5 if "crop_size" in cfg.model else 1  # H2RBox gets the upright box around each object.
    with DefaultScope.overwrite_default_scope("mmrotate"):
        for share, scales in what_the_network_gets(cfg, draws):
            assert share >= (0.97 if "CachedMosaic" in steps else 1)
            assert 0.99 * low <= min(scales) and max(scales) <= 1.01 * high * upright


@pytest.mark.parametrize("shape", [(130, 160), (420, 520)], ids=["small image", "scene"])
@pytest.mark.parametrize(
    "name",
    [
        "rotated_rtmdet_l-100e-aug-dota",
        "h2rbox-le90_r50_fpn_adamw-1x_dota",
        "oriented-reppoints-qbox_r50_fpn_mstrain-40e_dota",
    ],
)
def test_pipelines_that_depend_on_the_size_follow_the_tile(name, shape):
    cfg = config_files.load(DOTA[name], {"tiling.size": 256})
    check(plan_training(cfg, make_data(Path("data"), *shape), Path("w")).cfg, draws=8)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [make_data(tmp_path_factory.mktemp("data"), *shape) for shape in ((400, 640), (1200, 1500))]


@pytest.fixture(scope="module")
def checked():
    """Most configs differ only in their network or their schedule."""
    return []


@pytest.mark.slow
@pytest.mark.parametrize("name", DOTA)
def test_every_stock_dota_config(name, folders, checked):
    given = config_files.load(DOTA[name])
    for folder in folders:
        cfg = plan_training(given, folder, Path("w")).cfg
        assert cfg.tiling == dict(size=1024, overlap=200, scale=1)
        feeding = (cfg.train_dataloader.dataset, cfg.get("custom_hooks"), cfg.model.get("crop_size"))
        if feeding not in checked:
            check(cfg, draws=4)
            checked.append(feeding)
