"""A training step and a prediction of full-size detectors, three ways.

Each way has a process of its own, all of one interpreter, so that they share one torch and its convolutions.
"""

import math
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import bridge
from . import inputs, meters, peers
from .interpreter import Interpreter
from .report import number

SHIPPED = Path(__file__).resolve().parents[1] / "configs"
WAYS = ("stock on mmcv", "stock on the bridge", "our config")
JOBS = ("training step", "prediction")
HEADING = [
    "detector",
    "job",
    *(f"{way}, s" for way in WAYS),
    "speed-up, bridge",
    "speed-up, ours",
    "in our ops",
]
DISAGREE = "**losses disagree**"
ALLOWANCE = 30  # seconds of timing, after which a way takes no more turns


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
    device: str
    threads: int


_jobs: dict[str, Callable[[], Any]] = {}


def _build(detector: Detector, way: str, scene: Scene) -> Any:
    import mmrotate
    from mmengine.config import Config
    from mmengine.registry import MODELS, init_default_scope

    ours = SHIPPED / (detector.ours or detector.stock)
    stock = Path(mmrotate.__path__[0], ".mim/configs", detector.stock)
    cfg = Config.fromfile(ours if way == WAYS[2] else stock)
    cfg.model.backbone.init_cfg = None
    # Random weights find nothing. These settings give NMS the work of a crowded image all the same.
    if "roi_head" not in cfg.model:
        cfg.model.test_cfg.update(score_thr=0, nms_pre=scene.objects)
    init_default_scope("mmrotate")
    model = MODELS.build(cfg.model)
    torch.manual_seed(0)
    model.init_weights()
    if "roi_head" in cfg.model:
        model.roi_head.bbox_head.fc_cls.bias.data[0] = 5
    if cfg.get("channels_last"):
        from ..inference.detector import use_channels_last

        use_channels_last(model)
    return model.to(scene.device)


def _batch(scene: Scene) -> dict[str, Any]:
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData
    from mmrotate.structures import RotatedBoxes

    torch.manual_seed(0)
    shape = scene.size, scene.size
    sample = DetDataSample(metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0)))
    boxes = RotatedBoxes(inputs.boxes(scene.objects, 16, 64, scene.size))
    sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.randint(15, (scene.objects,)))
    return dict(inputs=[torch.randint(256, (3, *shape), dtype=torch.uint8)], data_samples=[sample])


def prepare(name: str, way: str, scene: Scene) -> None:
    warnings.simplefilter("ignore", UserWarning)  # mmdet's deprecations would bury the table
    peers.admit_mmrotate()
    if way != WAYS[0]:  # At the front, the bridge wins over a compiled mmcv.
        sys.meta_path.insert(0, bridge.ExtFinder)  # type: ignore[arg-type]
    from mmengine.logging import MMLogger
    from mmengine.optim import OptimWrapper

    MMLogger.get_instance("benchmark", log_level="ERROR")
    torch.set_num_threads(scene.threads)
    model = _build(DETECTORS[name], way, scene)
    # At a rate of zero every step does the same work.
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0, momentum=0.9, weight_decay=1e-4))
    _jobs[JOBS[0]] = lambda: float(model.train().train_step(_batch(scene), optimizer)["loss"].detach())
    _jobs[JOBS[1]] = torch.no_grad()(lambda: len(model.eval().test_step(_batch(scene))[0].pred_instances))


def time_job(job: str, device: str) -> tuple[float, float]:
    """Seconds, and the loss or the number of detections."""
    outcomes = []
    return meters.seconds(lambda: outcomes.append(_jobs[job]()), device), outcomes[0]


def share_in_our_ops(job: str, device: str) -> float:
    """What an op calls counts as its own, the matrix products of a deformable convolution too."""

    def within_ours(event: Any) -> bool:
        return event is not None and (event.name.startswith("mmrot_ops::") or within_ours(event.cpu_parent))

    with torch.profiler.profile() as profile:
        seconds = meters.seconds(_jobs[job], device)
    outermost = [
        event for event in profile.events() if within_ours(event) and not within_ours(event.cpu_parent)
    ]
    return (
        sum(e.device_time_total if device == "cuda" else e.cpu_time_total for e in outermost) / 1e6 / seconds
    )


def _cells(best: dict[str, float], patience: float) -> list[str]:
    """The three times and the two speed-ups."""
    cells = [
        "absent" if w not in best else f"> {patience:g}" if best[w] == math.inf else number(best[w])
        for w in WAYS
    ]
    for way in WAYS[1:]:
        if WAYS[0] not in best or best[way] == math.inf:
            cells.append("")
        else:
            cells.append(
                f"**{'> ' * (best[WAYS[0]] == math.inf)}{number(min(best[WAYS[0]], patience) / best[way])}×**"
            )
    return cells


def _race(
    job: str, processes: dict[str, Interpreter], scene: Scene, rounds: int, patience: float
) -> tuple[dict[str, float], dict[str, float]]:
    """Each way's best time, which is infinite if its process had to be ended, and its first outcome."""
    times: dict[str, list[float]] = {way: [] for way in processes}
    outcomes: dict[str, float] = {}
    for way in [*processes] * rounds:
        if sum(times[way]) < ALLOWANCE:
            try:
                seconds, outcome = processes[way].call(time_job, job, scene.device, timeout=patience)
                outcomes.setdefault(way, outcome)
                times[way].append(seconds)
            except TimeoutError:
                times[way] = [math.inf]
    return {way: min(seconds) for way, seconds in times.items()}, outcomes


def compare(
    name: str, scene: Scene, start: Callable[[], Interpreter], rounds: int, patience: float
) -> list[list[str]]:
    """One row of the table for each job."""
    rows = []
    with ExitStack() as stack:
        processes = {way: stack.enter_context(closing(start())) for way in WAYS}
        try:
            processes[WAYS[0]].call(peers.require_compiled_mmcv)
        except ImportError as error:
            print(f"{name}, {WAYS[0]}: {error}", file=sys.stderr)
            del processes[WAYS[0]]
        unready = list(processes)
        for job in JOBS:
            for way in unready:
                processes[way].call(prepare, name, way, scene)
            best, outcomes = _race(job, processes, scene, rounds, patience)
            unready = [way for way in best if best[way] == math.inf]
            cells = _cells(best, patience)
            losses = [outcomes[way] for way in WAYS[:2] if way in outcomes and job == JOBS[0]]
            if losses and not math.isclose(losses[0], losses[-1], rel_tol=0.02):
                cells[-2:] = DISAGREE, ""
            share = (
                ""
                if WAYS[2] in unready
                else f"{processes[WAYS[2]].call(share_in_our_ops, job, scene.device):.1%}"
            )
            rows.append([DETECTORS[name].title, job, *cells, share])
    return rows
