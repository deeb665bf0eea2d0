"""RTMDet-R's fused heads take the stock heads' training step."""

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from mmrot_ops.benchmark.host_cost import host_cost
from tests.models.fused.training import config, differences, image, pyramid, step, trainees
from tests.ops.test_table import RecordOurOps

ANGLE_LOSS = dict(type="mmdet.L1Loss", loss_weight=0.3)
UPRIGHT = dict(use_hbbox_loss=True, loss_bbox=dict(type="mmdet.GIoULoss"))
CSL = dict(type="CSLCoder", angle_version="le90", omega=10, window="gaussian", radius=1)

FUSED_OPTIONS = {
    "objectness": dict(with_objectness=True),
    "sides without exp": dict(exp_on_reg=False),
    "oc": dict(angle_version="oc", loss_angle=ANGLE_LOSS),
    "le135": dict(angle_version="le135", loss_angle=ANGLE_LOSS),
    "horizontal loss": dict(UPRIGHT, loss_angle=ANGLE_LOSS),
    "CSL": dict(UPRIGHT, angle_coder=CSL, loss_angle=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True)),
    "log IoU": dict(loss_bbox=dict(type="RotatedIoULoss")),
    "KLD": dict(loss_bbox=dict(type="GDLoss", loss_type="kld", fun="log1p", tau=1.0, sqrt=False)),
    "beta": dict(loss_cls=dict(type="mmdet.QualityFocalLoss", beta=1.5, loss_weight=0.7)),
}
STOCK_OPTIONS = {
    "a loss of whole levels": dict(loss_bbox=dict(type="GDLoss_v1", loss_type="kld", fun="log1p")),
    "an unknown loss": dict(UPRIGHT, angle_coder=CSL, loss_angle=dict(type="SmoothFocalLoss")),
}


def rtmdet(head=None, **changes):
    cfg = config("rotated_rtmdet", **changes)
    for key, value in (head or {}).items():
        cfg.model.bbox_head[key] = value
    return cfg


def compare(cfg, samples, fused=True):
    stock, twin = trainees(cfg)
    maps = pyramid(stock, len(samples))
    with RecordOurOps() as record:
        actual = step(twin, maps, samples)
    assert (torch.ops.mmrot_ops.decode_boxes.default in record.calls) == fused
    assert not differences(actual, step(stock, maps, samples))


@pytest.mark.parametrize("counts", [(5, 9), (0, 4, 0), (3,), (0, 0), (2000, 1)], ids=str)
def test_any_number_of_objects(counts):
    compare(rtmdet(), [image(count) for count in counts])


@pytest.mark.parametrize("changes", [{}, dict(pos_weight=2.5), dict(allowed_border=0), dict(topk=2)], ids=str)
def test_padded_images_with_ignored_objects(changes):
    compare(rtmdet(**changes), [image(6, 2, (60, 128)), image(6, 1, (96, 50))])


@pytest.mark.parametrize("name", [*FUSED_OPTIONS, *STOCK_OPTIONS])
def test_options_of_the_head(name):
    compare(rtmdet((FUSED_OPTIONS | STOCK_OPTIONS)[name]), [image(5), image(2)], name in FUSED_OPTIONS)


def test_gwd_in_float64():
    """Its gradient in the angle of a nearly square box is too small for float32 to settle."""
    cfg = rtmdet(dict(loss_bbox=dict(type="GDLoss", loss_type="gwd", loss_weight=5.0)))
    stock, twin = (model.double() for model in trainees(cfg))
    # The stock head makes its targets in float32, and cannot mix them with float64.
    head, targets = stock.bbox_head, stock.bbox_head.get_targets

    def get_targets(scores, boxes, *others, **options):
        found = targets(scores.float(), boxes.float(), *others, **options)
        return tree_map_only(torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, found)

    head.get_targets = get_targets
    maps, samples = [level.double() for level in pyramid(stock, 2)], [image(5), image(2)]
    assert not differences(step(twin, maps, samples), step(stock, maps, samples))


def test_a_topk_that_the_op_lacks_runs_the_stock_code():
    compare(rtmdet(topk=40), [image(5), image(2)], fused=False)


def test_the_head_with_shared_norms():
    cfg = rtmdet(dict(type="RotatedRTMDetHead", scale_angle=True))
    for key in ("exp_on_reg", "share_conv"):
        del cfg.model.bbox_head[key]
    compare(cfg, [image(5), image(2)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_under_autocast_the_losses_are_those_of_the_same_maps_in_float32(dtype):
    cfg, samples = rtmdet(), [image(5), image(2)]
    stock, twin = trainees(cfg)
    truth = [sample.gt_instances for sample in samples], [sample.metainfo for sample in samples]
    with torch.autocast("cpu", dtype):
        outputs = twin.bbox_head(pyramid(twin, 2))
        actual = twin.bbox_head.loss_by_feat(*outputs, *truth)
    expected = stock.bbox_head.loss_by_feat(*([level.float() for level in kind] for kind in outputs), *truth)
    torch.testing.assert_close(actual, {name: sum(levels) for name, levels in expected.items()})
    weight = twin.bbox_head.rtm_reg[0].weight
    gradients = [
        torch.autograd.grad(twin.parse_losses(losses)[0], weight, retain_graph=True)[0]
        for losses in (actual, expected)
    ]
    assert (gradients[0] - gradients[1]).norm() <= torch.finfo(dtype).eps * gradients[1].norm()


@pytest.mark.parametrize("name", ["objectness", "horizontal loss", "CSL", "KLD"])
def test_a_step_never_waits(name):
    stock, twin = trainees(rtmdet(FUSED_OPTIONS[name]))
    maps, found = pyramid(stock, 2), []
    step(twin, maps, [image(1), image(1)])  # fills the caches
    for model in (stock, twin):
        samples = [image(5), image(0)]
        with host_cost() as cost:
            step(model, maps, samples)
        found.append(list(cost.waits.elements()))
    assert len(found[0]) > 20 and found[1] == []


def train(rank, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    cfg = rtmdet()
    models = trainees(cfg)
    batch = [(pyramid(models[0], 2), [image(count), image(count)]) for count in (30, 0)][rank]
    steps = []
    for model in models:
        parallel = DistributedDataParallel(model)
        for _ in range(2):  # The second step fails if the first left a weight without a gradient.
            model.zero_grad()
            total = model.parse_losses(parallel(*batch, mode="loss"))[0]
            total.backward()
        steps.append({name: weight.grad for name, weight in model.named_parameters()} | {"loss": total})
    assert not differences(*reversed(steps))
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_share_the_divisor_while_one_has_no_object(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path / "store",), nprocs=2)
