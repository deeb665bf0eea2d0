"""The trained demo in ONNX Runtime."""

import json
import re

import cv2
import numpy as np
import onnx

from mmrot_ops.inference import Detector
from tests.export.detectors import assert_same_detections
from tests.support.commands import ROOT, run


def test_the_exported_demo_detects_as_pytorch_does(demo):
    assert run("export", demo, "--out", "model.onnx") == 0
    detector, paths = Detector("demo", demo, "cpu"), sorted((demo.parent / "generated/val/images").iterdir())
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props}
    assert (metadata["classes"], metadata["scale"], metadata["overlap"]) == (list(detector.classes), 0.5, 40)
    tiles = [cv2.resize(cv2.imread(str(path)), (128, 128)) for path in paths[:8]]
    assert min(assert_same_detections("model.onnx", detector.model, tiles)) > 0

    cv2.imwrite("scene.png", cv2.imread(str(paths[0])))
    example, scope = (
        re.search(r"```python\n(import json.*?)```", (ROOT / "docs/export.md").read_text(), re.S),
        {},
    )
    exec(example[1], scope)
    found = detector("scene.png", score_thr=0)
    np.testing.assert_allclose(scope["boxes"][0], found.boxes[0], atol=0.05)
    assert scope["names"][0] == found.names[0]
