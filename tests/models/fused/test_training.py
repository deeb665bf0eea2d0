"""A fused twin has the stock head's losses and gradients."""

import pytest
import torch
from mmdet.models.dense_heads import AnchorHead
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.models.task_modules.assigners import MaxIoUAssigner

from mmrot_ops.benchmark.host_cost import host_cost
from tests.models.fused.training import (
    DETECTORS,
    config,
    differences,
    image,
    in_float64,
    pyramid,
    step,
    trainees,
)
from tests.zoo.families import shipped

each_detector = pytest.mark.parametrize("name", DETECTORS)

BATCHES = {
    "an image with no object": lambda: [image(6), image(0), image(3)],
    "no object at all": lambda: [image(0), image(0)],
    "padded images": lambda: [image(4, shape=(50, 120)), image(5, shape=(90, 60))],
}


def refuse(*arguments, **keywords):
    raise AssertionError("the stock code ran")


def compare(cfg, samples, fuses=True):
    stock, fused = trainees(cfg)
    maps = pyramid(stock, len(samples))
    if fuses:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(AnchorHead, "loss_by_feat", refuse)
            patch.setattr(StandardRoIHead, "loss", refuse)
            actual = step(fused, maps, samples)
    else:
        actual = step(fused, maps, samples)
    differing = differences(actual, step(stock, maps, samples))
    assert not [name for name in differing if name.startswith("loss")]
    if differing:  # The last bit of a box can switch a ReLU or a maximum behind it, and so move a gradient.
        maps = [level.double() for level in maps]
        assert not differences(step(fused.double(), maps, samples), step(in_float64(stock), maps, samples))


@each_detector
@pytest.mark.parametrize("batch", BATCHES)
def test_batches(name, batch):
    compare(config(name), BATCHES[batch]())


@each_detector
def test_ignored_objects_borders_and_weights(name):
    cfg = config(name, ignore_iof_thr=0.3, allowed_border=8, pos_weight=2.5)
    if name == "oriented_rcnn":  # The stock assigner cannot hold horizontal priors against rotated regions.
        cfg.model.train_cfg.rpn.assigner.type = "mmrot_ops.FusedMaxIoUAssigner"
    samples = [image(4, ignored=3, shape=(70, 100)), image(0, ignored=2), image(3)]
    del samples[2].ignored_instances
    compare(cfg, samples)


@pytest.mark.slow
@each_detector
def test_2000_objects(name):
    compare(config(name), [image(2000), image(1)])


@each_detector
def test_mixed_precision(name):
    cfg = config(name)
    if name == "s2anet":  # AlignConv rounds otherwise, which switches some of the ReLUs behind it.
        cfg.model.bbox_head_refine[0].frm_cfg.type = "mmrot_ops.OrientedAlignConv"
    stock, fused = trainees(cfg)
    maps, samples = pyramid(stock, 2), [image(5), image(3)]
    if name == "oriented_rcnn":  # Scores of 8 bits tie, and the stock RPN may then keep other proposals.
        stock.rpn_head.predict_by_feat = fused.rpn_head.predict_by_feat
    with torch.autocast("cpu", torch.bfloat16):
        steps = [step(model, maps, samples) for model in (fused, stock)]
    assert not differences(*steps, tolerance=torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize(
    "name",
    [
        "gwd/rotated-retinanet-hbox-oc_r50_fpn_gwd_1x_dota",
        "kld/rotated-retinanet-rbox-le90_r50_fpn_kld_1x_dota",
        "kld/r3det-oc_r50_fpn_kld-stable_1x_dota",
        "kfiou/s2anet-le135_r50_fpn_kfiou-ln_1x_dota",
        "r3det/r3det-refine-oc_r50_fpn_1x_dota",
        "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota",
    ],
)
def test_stock_configs_with_other_losses_and_coders(name):
    compare(config(shipped("mmrotate") / f"configs/{name}.py"), [image(5), image(0), image(3)])


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
def test_horizontal_detectors(name):
    samples = [image(5), image(0), image(3, shape=(60, 100))]
    for instances in (part for sample in samples for part in (sample.gt_instances, sample.ignored_instances)):
        instances.bboxes = instances.bboxes.convert_to("hbox").tensor
    compare(config(name), samples)


@pytest.mark.parametrize(
    "options",
    [
        dict(reg_decoded_bbox=True, loss_bbox=dict(type="RotatedIoULoss")),
        dict(reg_decoded_bbox=True, loss_bbox=dict(type="GDLoss", loss_type="kld", fun="log1p", tau=1)),
        dict(type="RotatedShared2FCBBoxHead", loss_bbox_type="kfiou", loss_bbox=dict(type="KFLoss")),
        dict(
            reg_class_agnostic=False,
            loss_cls=dict(type="mmdet.CrossEntropyLoss", class_weight=[1, 2, 3, 0.5]),
        ),
        dict(loss_cls=dict(type="mmdet.FocalLoss"), loss_bbox=dict(type="mmdet.BalancedL1Loss")),
    ],
)
def test_losses_of_the_roi_head(options):
    cfg = config("oriented_rcnn")
    cfg.model.roi_head.bbox_head = dict(cfg.model.roi_head.bbox_head, **options)
    compare(cfg, [image(5), image(0)])


def test_a_loss_that_looks_at_a_whole_level():
    cfg = config("rotated_retinanet")
    cfg.model.bbox_head.loss_cls = dict(type="mmdet.GHMC", use_sigmoid=True)
    compare(cfg, [image(5), image(2)])


def test_a_batch_norm_among_the_rois_sees_no_padding():
    cfg = config("oriented_rcnn")
    cfg.model.roi_head.bbox_head.update(
        type="mmdet.Shared4Conv1FCBBoxHead", conv_out_channels=4, norm_cfg=dict(type="BN")
    )
    compare(cfg, [image(9), image(1)], fuses=False)


def test_another_sampler_runs_the_stock_code():
    cfg = config("oriented_rcnn")
    for stage in ("rpn", "rcnn"):
        cfg.model.train_cfg[stage].sampler.type = "mmdet.InstanceBalancedPosSampler"
    compare(cfg, [image(5), image(2)], fuses=False)


def test_a_subclass_keeps_its_own_steps():
    _, model = trainees(config("rotated_retinanet"))
    maps, samples = pyramid(model, 1), [image(5)]
    plain, head = step(model, maps, samples), model.bbox_head

    class Doubling(type(head)):
        def loss_by_feat_single(self, *arguments, **keywords):
            return [2 * loss for loss in super().loss_by_feat_single(*arguments, **keywords)]

    class Blind(MaxIoUAssigner):
        def assign(self, priors, truth, ignored):
            return super().assign(priors, truth[:0], ignored)

    head.__class__ = Doubling
    assert not differences(step(model, maps, samples), {name: 2 * value for name, value in plain.items()})
    head.__class__, head.assigner = (
        Doubling.__base__,
        Blind(0.5, 0.4, iou_calculator=dict(type="mmrotate.RBboxOverlaps2D")),
    )
    assert step(model, maps, samples)["loss_bbox"] == 0 < plain["loss_bbox"]


def test_a_real_sample_follows_the_seed_and_averages_to_the_stock_loss():
    stock, fused = trainees(config("oriented_rcnn", num=16))
    maps, samples = pyramid(stock, 2), [image(8), image(1)]

    def losses(model, seed):
        torch.manual_seed(seed)
        with torch.no_grad():
            return torch.stack(list(model.parse_losses(model.loss(maps, samples))[1].values()))

    ours, theirs = (torch.stack([losses(model, seed) for seed in range(20)]) for model in (fused, stock))
    assert torch.equal(ours[0], losses(fused, 0)) and not torch.equal(ours[0], ours[1])
    standard_error = ((ours.var(0) + theirs.var(0)) / 20).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() <= 4 * standard_error + 1e-6).all()


def test_an_image_that_holds_no_anchor_is_refused():
    _, model = trainees(config("oriented_rcnn"))
    with pytest.raises(ValueError, match=r"no anchor lies inside an image of size \(20, 20\)"):
        step(model, pyramid(model, 1), [image(0, shape=(20, 20))])


@each_detector
def test_a_step_never_waits(name):
    cfg = config(name, num=32)
    (stock, fused), counts = trainees(cfg), []
    maps = pyramid(stock, 2)
    step(fused, maps, [image(1), image(1)])  # fills the caches, which other objects must find again
    for model in (stock, fused):
        samples = [image(5), image(0)]
        with host_cost() as cost:
            step(model, maps, samples)
        counts.append(list(cost.waits.elements()))
    assert len(counts[0]) > 20 and counts[1] == []
