import pytest
import torch
from mmengine.runner.checkpoint import load_state_dict
from mmrotate.structures import RotatedBoxes

from tests.support.gradients import with_mixed_gradients
from tests.support.models import build, pyramid, randomise

STRIDES = [8, 32]
SIZES = {"feat_channels": 8, "strides": STRIDES}
OURS = {
    "refine": ("mmrot_ops.FeatureRefineModule", {"points": 5}),
    "conv": ("mmrot_ops.OrientedAlignConv", {"kernel_size": 3}),
}


def make_anchors(features):
    reach = torch.tensor([96, 64, 60, 60, 3], dtype=features[0].dtype)
    return [[torch.rand(level[0, 0].numel(), 5) * reach for level in features] for _ in range(2)]


def refine_module(order):
    if order == "stock":
        return randomise(build("FRM", **SIZES))
    return randomise(build("mmrot_ops.FeatureRefineModule", box_order=order, **SIZES))


@pytest.mark.parametrize("kernel_size", [1, 3, 5])
def test_align_conv_equals_the_stock_one(kernel_size):
    stock = build("AlignConv", kernel_size=kernel_size, **SIZES).double()
    ours = build("mmrot_ops.OrientedAlignConv", kernel_size=kernel_size, **SIZES).double()
    ours.load_state_dict(stock.state_dict())
    features = pyramid(STRIDES, dtype=torch.float64)
    args = features, make_anchors(features)
    torch.testing.assert_close(with_mixed_gradients(ours, *args), with_mixed_gradients(stock, *args))


def test_yx_refinement_equals_the_stock_one():
    ours, stock = refine_module("yx").double(), refine_module("stock").double()
    ours.load_state_dict(stock.state_dict())
    features = pyramid(STRIDES, dtype=torch.float64)
    args = features, make_anchors(features)
    torch.testing.assert_close(with_mixed_gradients(ours, *args), with_mixed_gradients(stock, *args))


def test_by_default_refinement_samples_at_the_box():
    module = randomise(build("mmrot_ops.FeatureRefineModule", feat_channels=8, strides=[8]))
    (features,) = pyramid([8])
    boxes = torch.tensor([[80.0, 16, 9, 9, 0]]).expand(96, 5)
    mixed = module.conv_5_1(module.conv_1_5(features)) + module.conv_1_1(features)
    (refined,) = module([features], [[boxes], [RotatedBoxes(boxes)]])
    torch.testing.assert_close(refined, features + mixed + mixed[:, :, 2:3, 10:11])


def load_with_torch(module, weights):
    module.load_state_dict(weights, strict=False)


@pytest.mark.parametrize("load", [load_with_torch, load_state_dict])
class TestBoxOrderGuard:
    @pytest.mark.parametrize(
        ("saved", "built", "cure"), [("stock", "xy", "yx"), ("yx", "xy", "yx"), ("xy", "yx", "xy")]
    )
    def test_the_other_order_is_refused_with_the_cure(self, load, saved, built, cure):
        source, target = (torch.nn.Sequential(refine_module(order)) for order in (saved, built))
        with pytest.raises(RuntimeError, match=rf"frm_cfg=dict\(type='mmrot_ops.\w+', box_order='{cure}'"):
            load(target, source.state_dict())

    @pytest.mark.parametrize(("saved", "built"), [("xy", "xy"), ("stock", "yx"), ("yx", "stock")])
    def test_the_same_order_loads(self, load, saved, built):
        source, target = refine_module(saved), refine_module(built)
        load(target, source.state_dict())
        torch.testing.assert_close(target.state_dict(), source.state_dict())

    def test_a_checkpoint_of_other_parts_loads(self, load):
        model = torch.nn.Sequential(torch.nn.Linear(1, 1), refine_module("xy"))
        load(model, {"0.bias": torch.tensor([7.0])})
        assert model[0].bias.item() == 7


@pytest.mark.parametrize(("kind", "options"), OURS.values(), ids=OURS)
class TestBothModules:
    def test_weights_start_as_the_stock_ones_do(self, kind, options):
        module = build(kind, **{**SIZES, "feat_channels": 32}, **options)
        module.init_weights()
        for name, parameter in module.named_parameters():
            assert parameter.std().item() == pytest.approx(0 if "bias" in name else 0.01, rel=0.1)

    def test_compiles_to_one_graph(self, fresh_compiler, kind, options):
        module, features = build(kind, **SIZES, **options), pyramid(STRIDES)
        args = features, make_anchors(features)
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(with_mixed_gradients(compiled, *args), with_mixed_gradients(module, *args))

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_autocast_is_close_to_float32(self, kind, options, dtype):
        module, features = build(kind, **SIZES, **options), pyramid(STRIDES, dtype=dtype)
        anchors = make_anchors([level.float() for level in features])
        with torch.autocast("cpu", dtype):
            outputs, *gradients = with_mixed_gradients(module, features, anchors)
        expected = module([level.float() for level in features], anchors)
        step = 8 * torch.finfo(dtype).eps
        torch.testing.assert_close([level.float() for level in outputs], expected, atol=step, rtol=step)
        assert all(gradient.isfinite().all() for gradient in gradients)

    def test_misuse_is_named(self, kind, options):
        module, features = build(kind, **SIZES, **options), pyramid(STRIDES)
        with pytest.raises(ValueError, match="one map for each of strides"):
            module(features[:1], make_anchors(features))
        with pytest.raises(ValueError, match=r"anchors of level 0 must have shape \(2, 96, 5\)"):
            module(features, make_anchors(features[::-1]))


def test_an_even_kernel_is_refused():
    with pytest.raises(ValueError, match="kernel_size must be odd"):
        build("mmrot_ops.OrientedAlignConv", kernel_size=2, **SIZES)
