"""A training step and a prediction of full-size detectors, three ways.

Each way has a process of its own, all of one interpreter, so that they share one torch and its convolutions.
"""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import contender, inputs, peers
from .agreement import Disagreement
from .race import Entry, Race, Result, Rival

SHIPPED = Path(__file__).resolve().parents[1] / "configs"
# The name of its interpreter -> the way.
WAYS = {"mmcv": "stock on mmcv", "bridge": "stock on the bridge", "our config": "our config"}
TRAINING, PREDICTION, AMP = "training step", "prediction", "training step, AMP"
SUFFIXES = {TRAINING: "training", PREDICTION: "prediction", AMP: "amp"}


@dataclass(frozen=True)
class Detector:
    title: str
    stock: str
    ours: str | None = None
    """Where our config has another name than the stock one."""


DETECTORS = {
    "oriented-rcnn": Detector("Oriented R-CNN", "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"),
    "r3det": Detector("R3Det", "r3det/r3det-oc_r50_fpn_1x_dota.py"),
    "s2anet": Detector("S2A-Net", "s2anet/s2anet-le135_r50_fpn_1x_dota.py"),
    "retinanet": Detector(
        "Rotated RetinaNet",
        "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py",
        "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_giou_1x_dota.py",
    ),
}


@dataclass(frozen=True)
class Scene:
    size: int
    objects: int


@lru_cache(maxsize=1)
def _model(name: str, way: str, scene: Scene, device: str) -> Any:
    warnings.simplefilter("ignore", UserWarning)  # mmdet's deprecations would bury the table
    peers.choose_kernels(bridged=way != "mmcv")
    import mmrotate
    from mmengine.config import Config
    from mmengine.logging import MMLogger
    from mmengine.registry import MODELS, init_default_scope

    MMLogger.get_instance("benchmark", log_level="ERROR")
    detector = DETECTORS[name]
    ours = SHIPPED / (detector.ours or detector.stock)
    stock = Path(mmrotate.__path__[0], ".mim/configs", detector.stock)
    cfg = Config.fromfile(ours if way == "our config" else stock)
    cfg.model.backbone.init_cfg = None
    # Random weights find nothing. These settings give NMS the work of a crowded image all the same.
    if "roi_head" not in cfg.model:
        cfg.model.test_cfg.update(score_thr=0, nms_pre=scene.objects)
    init_default_scope("mmrotate")
    if cfg.get("fuse"):
        from ..models import fuse

        cfg.model = fuse(cfg.model, quiet=True)
    model = MODELS.build(cfg.model)
    torch.manual_seed(0)
    model.init_weights()
    if "roi_head" in cfg.model:
        model.roi_head.bbox_head.fc_cls.bias.data[0] = 5
    if cfg.get("channels_last"):
        from ..inference.detector import use_channels_last

        use_channels_last(model)
    return model.to(device)


def make_batch(scene: Scene, images: int = 1) -> dict[str, Any]:
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData
    from mmrotate.structures import RotatedBoxes

    torch.manual_seed(0)
    shape = scene.size, scene.size
    samples = []
    for _ in range(images):
        sample = DetDataSample(metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0)))
        boxes = RotatedBoxes(inputs.boxes(scene.objects, 16, 64, scene.size))
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.randint(15, (scene.objects,)))
        samples.append(sample)
    return dict(inputs=list(torch.randint(256, (images, 3, *shape), dtype=torch.uint8)), data_samples=samples)


def warm_up(name: str, way: str, scene: Scene, device: str) -> None:
    _model(name, way, scene, device)


def enter(name: str, way: str, job: str, scene: Scene, device: str, threads: int) -> contender.Trial:
    """Its result is the loss, or the detections' scores."""
    from mmengine.optim import AmpOptimWrapper, OptimWrapper

    model, batch = _model(name, way, scene, device).train(job != PREDICTION), make_batch(scene)
    # At a rate of zero every step does the same work.
    sgd = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9, weight_decay=1e-4)
    # A loss scale that is still too large would leave out the optimizer's step.
    optimizer = AmpOptimWrapper(optimizer=sgd, loss_scale=1.0) if job == AMP else OptimWrapper(sgd)

    def step() -> list[Tensor]:
        torch.manual_seed(0)  # for the samplers
        if job != PREDICTION:
            return [model.train_step(batch, optimizer)["loss"]]
        with torch.no_grad():
            return [model.test_step(batch)[0].pred_instances.scores]

    return contender.enter(WAYS[way], step, device, threads)


def share_in_our_ops(key: str, threads: int) -> float:
    """What an op calls counts as its own, the matrix products of a deformable convolution too."""

    def within_ours(event: Any) -> bool:
        return event is not None and (event.name.startswith("mmrot_ops::") or within_ours(event.cpu_parent))

    with torch.profiler.profile() as profile:
        seconds = contender.time(key, "cpu", threads, 1)
    outermost = [e for e in profile.events() if within_ours(e) and not within_ours(e.cpu_parent)]
    return sum(event.cpu_time_total for event in outermost) / 1e6 / seconds


def compare(name: str, job: str, scene: Scene, race: Race) -> Result:
    entries = [Entry(way, title, race.threads) for way, title in WAYS.items()]
    building = replace(race, patience=race.patience + 300)  # Imports and weights are no part of a step.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda e: building.attempt(e, warm_up, name, e.place, scene, race.device), entries))
    trials = [
        None if e.absence or e.failure else race.enter(e, enter, name, e.place, job, scene) for e in entries
    ]
    if job != PREDICTION and trials[0] and trials[1]:
        theirs, ours = float(trials[0].results[0]), float(trials[1].results[0])
        if not math.isclose(theirs, ours, rel_tol=0.02):
            entries[1].failure = Disagreement(f"its loss is {ours:.4g}, and {theirs:.4g} on mmcv")
    share = None
    if trials[2] and race.device == "cpu":  # On a GPU, the profiler would slow all later launches.
        share = race.attempt(entries[2], share_in_our_ops, entries[2].key, race.threads)
    race.take_turns(entries, allowance=30)
    return Result(
        f"{name}-{SUFFIXES[job]}",
        f"{DETECTORS[name].title}, {job}, {scene.size}² image with {scene.objects} objects",
        entries[2],
        rivals=[Rival(entries[0], entries[1])],
        note="" if share is None else f"{share:.1%} in our ops",
    )
