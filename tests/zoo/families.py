"""One stock config for each model family, and how to run some of them in another interpreter."""

import json
import math
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

DETECTOR = Path(__file__).with_name("detector.py")


def shipped(package):
    """The folder of configs and tools that an OpenMMLab wheel ships."""
    return Path(find_spec(package).origin).parent / ".mim"


_MMROTATE = {
    "cfa": "cfa-qbox_r50_fpn_1x_dota",
    "convnext": "rotated-retinanet-rbox-le90_convnext-tiny_fpn_kld-stable_adamw-1x_dota",
    "csl": "rotated-retinanet-rbox-le90_r50_fpn_csl-gaussian_amp-1x_dota",
    "gliding_vertex": "gliding-vertex-qbox_r50_fpn_1x_dota",
    "gwd": "rotated-retinanet-rbox-le90_r50_fpn_gwd_1x_dota",
    "h2rbox": "h2rbox-le90_r50_fpn_adamw-1x_dota",
    "kfiou": "rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota",
    "kld": "rotated-retinanet-rbox-le90_r50_fpn_kld_1x_dota",
    "oriented_rcnn": "oriented-rcnn-le90_r50_fpn_1x_dota",
    "oriented_reppoints": "oriented-reppoints-qbox_r50_fpn_1x_dota",
    "psc": "rotated-fcos-hbox-le90_r50_fpn_psc-dual_1x_dota",
    "r3det": "r3det-oc_r50_fpn_1x_dota",
    "redet": "redet-le90_re50_refpn_1x_dota",
    "roi_trans": "roi-trans-le90_r50_fpn_1x_dota",
    "rotated_atss": "rotated-atss-le90_r50_fpn_1x_dota",
    "rotated_faster_rcnn": "rotated-faster-rcnn-le90_r50_fpn_1x_dota",
    "rotated_fcos": "rotated-fcos-le90_r50_fpn_1x_dota",
    "rotated_reppoints": "rotated-reppoints-qbox_r50_fpn_1x_dota",
    "rotated_retinanet": "rotated-retinanet-rbox-le90_r50_fpn_1x_dota",
    "rotated_rtmdet": "rotated_rtmdet_tiny-3x-dota",
    "s2anet": "s2anet-le135_r50_fpn_1x_dota",
    "sasm_reppoints": "sasm-reppoints-qbox_r50_fpn_1x_dota",
}
_MMDET = {
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco",
    "mask_rcnn": "mask_rcnn/mask-rcnn_r50_fpn_1x_coco",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco",
    "dpool": "dcn/faster-rcnn_r50_fpn_dpool_1x_coco",
    "mdpool": "dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco",
    "dcn": "dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
    "dcnv2": "dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco",
}
FAMILIES = {
    **{family: shipped("mmrotate") / f"configs/{family}/{name}.py" for family, name in _MMROTATE.items()},
    **{family: shipped("mmdet") / f"configs/{name}.py" for family, name in _MMDET.items()},
}


def run_configs(configs, *options, python=(sys.executable,), env=None):
    """The result of `detector.py` for each of a dict of config files, from one fresh interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = [*python, DETECTOR, results, *configs.values(), *options]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{python[0]} exited with {done.returncode}:\n{done.stderr[-4000:]}")
        by_path = json.loads(results.read_text())
    return {name: by_path[str(path)] for name, path in configs.items()}


def assert_trains_and_predicts(result):
    assert "error" not in result, result["error"]
    assert all(0 <= loss < math.inf for loss in result["losses"].values()), result["losses"]
    assert 0 < sum(result["gradient_norms"].values()) < math.inf
    for image in result["detections"]:
        assert image["boxes"]
        assert all(math.isfinite(number) for box in image["boxes"] for number in box)
        assert all(0 <= score <= 1 for score in image["scores"])
