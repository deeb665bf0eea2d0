import math

import mmcv.ops
import pytest
import torch

from mmrot_ops import layers
from tests.support.gradients import with_mixed_gradients
from tests.support.models import build, pyramid, randomise

STRIDES = [4, 8, 16]
PACK = {"output_size": (3, 2), "output_channels": 8, "deform_fc_channels": 6, "gamma": 0.2}
ROTATED = {"type": "RoIAlignRotated", "out_size": 3, "sample_num": 2, "clockwise": True}
CASES = {
    "align": ({"type": "RoIAlign", "output_size": (3, 2)}, 5),
    "max": ({"type": "RoIAlign", "out_size": 3, "sample_num": 2, "pool_mode": "max", "aligned": False}, 5),
    "rotated": (ROTATED, 6),
    "anticlockwise": ({"type": "RoIAlignRotated", "output_size": (2, 3), "aligned": False}, 6),
    "riroi": ({"type": "RiRoIAlignRotated", "out_size": 3, "num_samples": 2, "num_orientations": 4}, 6),
    "deform": ({"type": "DeformRoIPool", "output_size": 3}, 5),
    "pack": ({"type": "DeformRoIPoolPack", **PACK}, 5),
    "modulated": ({"type": "ModulatedDeformRoIPoolPack", **PACK}, 5),
}
ROTATED_PACK = ({"type": "ModulatedDeformRoIPoolPack", **PACK}, 6)


def every(cases):
    return pytest.mark.parametrize(("layer", "columns"), cases.values(), ids=cases)


def extractor(layer, kind="mmrot_ops.PyramidRoIExtractor", strides=STRIDES):
    return randomise(build(kind, roi_layer=layer, out_channels=8, featmap_strides=strides, finest_scale=12))


def stock_extractor(layer, columns, strides=STRIDES):
    return extractor(
        layer, "RotatedSingleRoIExtractor" if columns == 6 else "mmdet.SingleRoIExtractor", strides
    )


def make_rois(columns, count=24, dtype=torch.float32):
    image = torch.randint(2, (count, 1))
    centre = torch.rand(count, 2, dtype=dtype) * torch.tensor([96, 64])
    size = torch.linspace(6, 70, count)[torch.randperm(count), None] * (0.7 + 0.6 * torch.rand(count, 2))
    if columns == 6:
        return torch.cat([image, centre, size, 3 * torch.randn(count, 1)], 1)
    return torch.cat([image, centre - size / 2, centre + size / 2], 1)


@every(CASES)
@pytest.mark.parametrize(("strides", "factor"), [(STRIDES, None), (STRIDES, 1.3), ([8], 1.3)])
def test_equals_the_stock_extractor(layer, columns, strides, factor):
    ours, stock = (
        extractor(layer, strides=strides).double(),
        stock_extractor(layer, columns, strides).double(),
    )
    ours.load_state_dict(stock.state_dict())
    args = pyramid(strides, dtype=torch.float64), make_rois(columns, dtype=torch.float64), factor
    torch.testing.assert_close(with_mixed_gradients(ours, *args), with_mixed_gradients(stock, *args))


def test_rotated_rois_rescale_by_height_then_width():
    args = pyramid(STRIDES), make_rois(6), (1.2, 1.5)
    torch.testing.assert_close(extractor(ROTATED)(*args), stock_extractor(ROTATED, 6)(*args))


def test_a_roi_on_a_level_boundary_goes_where_mmdet_sends_it():
    rois = torch.tensor([[0, 0, 0, side, side] for side in (0, 23.99, 24, 47.99, 48, 1e6)])
    assert extractor(CASES["align"][0]).map_roi_levels(rois, 3).tolist() == [0, 0, 1, 1, 2, 2]


@every({**CASES, "rotated pack": ROTATED_PACK})
def test_equals_its_own_layers_called_level_by_level(layer, columns):
    module, features, rois = extractor(layer), pyramid(STRIDES), make_rois(columns)
    pooled, levels = module(features, rois), module.map_roi_levels(rois, 3)
    for level, own in enumerate(module.roi_layers):
        assert (levels == level).any()
        torch.testing.assert_close(pooled[levels == level], own(features[level], rois[levels == level]))


@every({"rotated": CASES["rotated"], "rotated pack": ROTATED_PACK})
@pytest.mark.parametrize("count", [0, 1])
def test_levels_without_rois_get_zero_gradients(layer, columns, count):
    module = extractor(layer)
    rois = torch.tensor([[0, 20, 20, 8, 8, 0.3]])[:count]
    pooled, *gradients = with_mixed_gradients(module, pyramid(STRIDES), rois)
    assert pooled.shape == (count, 8, *module.roi_layers[0].output_size)
    assert [bool(gradient.any()) for gradient in gradients[:3]] == [count > 0, False, False]


@every({"align": CASES["align"], "rotated pack": ROTATED_PACK})
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_bad_roi_pools_zeros_and_spares_the_others(layer, columns, bad):
    module, features, rois = extractor(layer), pyramid(STRIDES), make_rois(columns)
    expected = module(features, rois).detach()
    rois[3, 3], expected[3] = bad, 0
    pooled, *gradients = with_mixed_gradients(module, features, rois)
    torch.testing.assert_close(pooled, expected)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(("kind", "share"), [("DeformRoIPoolPack", 1), ("ModulatedDeformRoIPoolPack", 0.5)])
def test_a_new_pack_does_not_deform(kind, share):
    (features,), rois = pyramid([1]), make_rois(6)
    plain = layers.RoIAlignRotated(PACK["output_size"], clockwise=True)(features, rois)
    torch.testing.assert_close(getattr(layers, kind)(**PACK)(features, rois), share * plain)


@every({"rotated": CASES["rotated"], "rotated pack": ROTATED_PACK})
def test_compiles_to_one_graph_for_any_number_of_rois(fresh_compiler, layer, columns):
    module, features = extractor(layer), pyramid(STRIDES)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    for count, stance in [(24, "default"), (13, "fail_on_recompile")]:
        rois = make_rois(columns, count)
        torch._dynamo.mark_dynamic(rois, 0)
        with torch.compiler.set_stance(stance):
            got = with_mixed_gradients(compiled, features, rois, 1.3)
        torch.testing.assert_close(
            got, with_mixed_gradients(module, features, rois, 1.3), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_rois_in_float32(dtype):
    # Far from the origin, rounding this RoI to either dtype would move it off the lit pixels.
    features = torch.zeros(1, 8, 4, 4200, dtype=dtype)
    features[..., 4097:4099] = 1
    rois = torch.tensor([[0, 4098, 2, 1, 1, 0.0]])
    module = build(
        "mmrot_ops.PyramidRoIExtractor",
        roi_layer={"type": "DeformRoIPoolPack", **PACK},
        out_channels=8,
        featmap_strides=[1],
    )
    with torch.autocast("cpu", dtype):
        pooled, *gradients = with_mixed_gradients(module, [features.requires_grad_()], rois)
    torch.testing.assert_close(pooled, torch.ones(1, 8, 3, 2, dtype=dtype))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("kind", ["mmrot_ops.RoIAlign", layers.RoIAlign, mmcv.ops.RoIAlign])
def test_each_way_to_name_a_layer(kind):
    assert type(extractor({"type": kind, "output_size": 2}).roi_layers[0]) is layers.RoIAlign


@pytest.mark.parametrize("kind", ["RoIPool", "RotatedFeatureAlign", mmcv.ops.RoIPool])
def test_another_layer_is_refused_with_the_choices(kind):
    with pytest.raises(ValueError, match=r"roi_layer\.type must be one of .*'RoIAlignRotated'"):
        extractor({"type": kind, "output_size": 2})


def test_misuse_is_named():
    module = extractor(ROTATED)
    with pytest.raises(ValueError, match="rois must have 6 columns for RoIAlignRotated"):
        module(pyramid(STRIDES), make_rois(5))
    with pytest.raises(ValueError, match=r"one map for each of the strides \[4, 8, 16\], got 4"):
        module(pyramid([4, 8, 16, 32]), make_rois(6))
    with pytest.raises(ValueError, match=r"feats\[0\] must have shape \(N, 8, H, W\)"):
        module(pyramid(STRIDES, channels=4), make_rois(6))
    with pytest.raises(TypeError, match="both output_size and its old name out_size"):
        extractor({**ROTATED, "output_size": 5})


class Squared(layers.RoIAlignRotated):
    def forward(self, input, rois):
        return super().forward(input, rois).square()


@pytest.mark.parametrize("way", ["subclass", "hook"])
@pytest.mark.parametrize("count", [0, 1, 24])
def test_a_layers_own_forward_is_called(way, count):
    features, rois, plain = pyramid(STRIDES), make_rois(6, count), extractor(ROTATED)
    module = extractor({**ROTATED, "type": Squared} if way == "subclass" else ROTATED)
    for layer in module.roi_layers if way == "hook" else ():
        layer.register_forward_hook(lambda layer, inputs, pooled: pooled.square())
    torch.testing.assert_close(
        with_mixed_gradients(module, features, rois, 1.3),
        with_mixed_gradients(lambda *args: plain(*args).square(), features, rois, 1.3),
    )
