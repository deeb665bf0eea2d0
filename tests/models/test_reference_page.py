"""docs/modules.md: its snippets work, and it leaves out no type or argument."""

import inspect
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config, DefaultScope
from mmengine import registry as root

from mmrot_ops import registry

PAGE = (Path(__file__).parents[2] / "docs/modules.md").read_text(encoding="utf-8")
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
BUILDERS = {
    "transform": root.TRANSFORMS,
    "align": root.MODELS,
    "dataset": root.DATASETS,
    "evaluator": root.METRICS,
}


def registered_types():
    found = {}
    for ours in vars(registry).values():
        if isinstance(ours, registry.Registry):
            ours.import_from_location()
            found |= ours.module_dict
    return found


@pytest.mark.parametrize(("name", "cls"), registered_types().items())
def test_the_type_and_its_arguments_are_described(name, cls):
    assert f"`{name}`" in PAGE
    if "__init__" in vars(cls) and "Loop" not in name:
        for parameter in list(inspect.signature(cls.__init__).parameters.values())[1:]:
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert re.search(f"`{parameter.name}[`=]", PAGE), parameter.name


def build_detector(cfg):
    # The snippets change heads. The backbone and neck would take most of the time.
    cfg.model.backbone = cfg.model.neck = {"type": torch.nn.Identity}
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        parts = list(root.MODELS.build(cfg.model).modules())
    return parts + [part.assigner for part in parts if hasattr(part, "assigner")]


def build_alone(cfg):
    (key,) = cfg
    built = BUILDERS[key].build(cfg[key])
    if key != "dataset":
        return [built]
    assert built[0]["data_samples"].gt_instances.bboxes.areas.tolist() == [pytest.approx(48)]
    return [built, *built.pipeline.transforms]


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda text: re.findall(r"mmrot_ops\.(\w+)", text)[-1])
def test_the_snippet_builds_the_types_that_it_names(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labelTxt"):
        Path("DIR/train", folder).mkdir(parents=True)
    cv2.imwrite("DIR/train/images/a.jpg", np.zeros((32, 32, 3), np.uint8))
    Path("DIR/train/labelTxt/a.txt").write_text("4 4 12 4 12 10 4 10 car 0\n")
    Path("snippet.py").write_text(snippet)
    cfg = Config.fromfile("snippet.py")
    parts = build_detector(cfg) if "model" in cfg else build_alone(cfg)
    built = {type(part).__name__ for part in parts if type(part).__module__.startswith("mmrot_ops")}
    assert built >= set(re.findall(r"\w+", snippet)) & set(registered_types())
