import numpy as np
import pytest
import torch
from mmrotate.evaluation import DOTAMetric
from mmrotate.structures.bbox import rbox2qbox

from mmrot_ops.evaluation import RotatedAPMetric, average_precision


def instances(boxes, labels, **more):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 5)
    return dict(bboxes=boxes, labels=torch.as_tensor(labels, dtype=torch.int64), **more)


def random_samples(images, classes, seed):
    """Jittered copies of the objects, among strays. A fifth of the objects are difficult."""
    generator = torch.Generator().manual_seed(seed)
    samples = []
    for i in range(images):
        boxes = torch.rand(20, 5, generator=generator) * torch.tensor([300, 300, 60, 30, 3]) + 5
        labels = torch.randint(classes - 1, (20,), generator=generator)
        picks = torch.randint(20, (30 * (i % 7 > 0),), generator=generator)
        found = boxes[picks] + torch.randn(len(picks), 5, generator=generator) * torch.tensor(
            [1.5, 1.5, 1, 1, 0.05]
        )
        samples.append(
            dict(
                img_id=i,
                gt_instances=instances(boxes[:12], labels[:12]),
                ignored_instances=instances(boxes[12:15], labels[12:15]),
                pred_instances=instances(
                    found, labels[picks], scores=torch.rand(len(picks), generator=generator)
                ),
            )
        )
    return samples


def score(metric, samples, classes):
    metric.dataset_meta = dict(classes=[f"c{i}" for i in range(classes)])
    metric.process(None, samples)
    return metric.evaluate(len(samples))


@pytest.mark.parametrize("mode", ["area", "11points"])
@pytest.mark.parametrize("box_type", ["rbox", "qbox"])
def test_equals_dota_metric(mode, box_type, monkeypatch):
    monkeypatch.setattr(average_precision, "_PAIRS_AT_ONCE", 100)
    samples = random_samples(20, 4, seed=1)
    if box_type == "qbox":
        for part in (sample[key] for sample in samples for key in sample if key != "img_id"):
            part["bboxes"] = rbox2qbox(part["bboxes"])
    ours = score(RotatedAPMetric(mode), samples, 4)
    assert 0.05 < ours["AP75"] < ours["AP50"] < 0.9
    for name, thresholds in {
        "AP50": [0.5],
        "AP75": [0.75],
        "mAP": [t / 100 for t in range(50, 100, 5)],
    }.items():
        theirs = score(DOTAMetric(thresholds, eval_mode=mode, predict_box_type=box_type), samples, 4)
        assert ours[name] == pytest.approx(theirs["dota/mAP"], abs=1e-6)


def test_a_case_worked_by_hand():
    a, b, hard, nowhere = ([x, 0, 10, 10, 0] for x in (0, 50, 100, 500))
    nan = [np.nan, 0, np.inf, 10, 0]
    # Hit, neither, a repeat, a stray, a broken box, hit: precision 1 at recall 1/2, and 2/5 at recall 1.
    found = instances([a, hard, a, nowhere, nan, b], [0] * 6, scores=torch.linspace(0.9, 0.1, 6))
    sample = dict(
        gt_instances=instances([a, b], [0, 0]), ignored_instances=instances([hard], [0]), pred_instances=found
    )
    assert score(RotatedAPMetric(), [sample], 2)["AP50"] == pytest.approx(0.7)
    assert score(RotatedAPMetric("11points"), [sample], 2)["AP50"] == pytest.approx((6 + 5 * 0.4) / 11)


@pytest.mark.parametrize("mode", ["area", "11points"])
@pytest.mark.parametrize(("objects", "found"), [(0, 0), (1, 0), (0, 1)])
def test_nothing_to_match_scores_zero(tmp_path, mode, objects, found):
    box = [0, 0, 10, 10, 0]
    sample = dict(
        gt_instances=instances([box] * objects, [0] * objects),
        pred_instances=instances([box] * found, [0] * found, scores=torch.ones(found)),
    )
    out_dir = tmp_path if mode == "area" else None
    assert score(RotatedAPMetric(mode, out_dir), [sample], 1) == {"AP50": 0, "AP75": 0, "mAP": 0}


def test_a_class_name_is_plotted_as_text(tmp_path):
    metric = RotatedAPMetric(out_dir=str(tmp_path))
    metric.dataset_meta = dict(classes=[r"$\nosuchsymbol$", "unused"])
    metric.process(None, random_samples(2, 2, seed=0))
    metric.evaluate(2)
    assert (tmp_path / "precision_recall.png").read_bytes().startswith(b"\x89PNG")
