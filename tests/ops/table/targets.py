"""The targets of a batch."""

import torch

from mmrot_ops import ops
from mmrot_ops.ops.box_coders import BoxCoder
from mmrot_ops.ops.samples import SAMPLES, horizontal, rotated
from mmrot_ops.ops.training_targets import IoURule, Sampling
from tests.ops.table import Row

make = SAMPLES["training_targets"].make


def padded_with_ignored_regions(**rule):
    def case():
        arguments = make(count=300, counts=(9, 0, 30), drawn=None, shapes=horizontal, scene=300.0)
        valid = torch.rand(3, 300) < 0.7
        valid[:, :5] = False
        regions = dict(ignored=horizontal(50, 300.0), ignored_counts=(20, 25, 5))
        return arguments | regions | dict(valid=valid, rule=IoURule(0.45, 0.2, ignore_iof_thr=0.4, **rule))

    return case


def proposals():
    arguments = make(count=3 * 40, drawn=300, pos_weight=2.0, coder=None)
    valid = torch.arange(40) < torch.tensor([[40], [3], [0]])
    own = dict(priors=arguments["priors"].view(3, 40, 5), boxes_as_priors=arguments["boxes"].clone())
    return arguments | own | dict(valid=valid)


def too_many_objects():
    arguments = make(counts=(140, 3), sampling=Sampling(40, 10, neg_pos_ub=1.5))
    return arguments | dict(boxes_as_priors=arguments["boxes"].clone())


def rotated_objects_on_horizontal_priors():
    arguments = make(shapes=horizontal, coder=BoxCoder("xywht_on_horizontal", angle_version="le90"))
    return arguments | dict(compared_boxes=arguments["boxes"], boxes=rotated(12, 100.0))


ROWS = [
    Row(
        ops.training_targets,
        more={
            "no sampling": dict(drawn=None),
            "many priors": dict(shapes=horizontal, count=9000, counts=(3, 20), scene=400.0, drawn=300),
            "many images": dict(shapes=horizontal, count=9, counts=(1, 0) * 80, scene=30.0, drawn=None),
            "no boxes": dict(counts=(0, 0)),
            "thresholds only": dict(rule=IoURule(0.45, (0.1, 0.3), match_low_quality=False)),
            "lonely boxes": padded_with_ignored_regions(),
            "first prior only": padded_with_ignored_regions(gt_max_assign_all=False),
            "proposals": proposals,
            "too many objects": too_many_objects,
            "compared": rotated_objects_on_horizontal_priors,
        },
        onnx=False,
        passes_nan=True,
        counted=("priors",),
        bad=[
            ({"priors": torch.ones(150, 4)}, r"priors must have shape \(N, 5\)"),
            ({"priors": torch.ones(2, 150, 5)}, r"priors must have shape \(3, N, 5\)"),
            ({"labels": torch.ones(12)}, "labels must have one of the dtypes"),
            ({"counts": (7, 0, 4)}, "counts must be 3 numbers that add up to 12"),
            ({"counts": (13, 0, -1)}, "counts must be between 0"),
            ({"valid": torch.ones(150, dtype=torch.bool)}, r"valid must have shape \(3, 150\)"),
            ({"ignored": torch.ones(2, 5)}, "ignored_counts must be 3 numbers"),
            ({"compared_boxes": torch.ones(12, 4)}, "compared_boxes"),
            ({"sampling": None}, "seeds need sampling"),
        ],
    )
]
