import subprocess
import sys

import mmdet.registry
import mmrotate.registry
import pytest

from mmrot_ops import registry

KINDS = ["MODELS", "TASK_UTILS", "DATASETS", "TRANSFORMS", "METRICS", "HOOKS"]


@pytest.mark.parametrize("kind", KINDS)
def test_names_resolve_with_and_without_the_prefix_and_shadow_nothing(kind):
    ours = getattr(registry, kind)
    ours.import_from_location()
    for theirs in (getattr(mmdet.registry, kind), getattr(mmrotate.registry, kind)):
        for name, cls in ours.module_dict.items():
            assert theirs.get(f"mmrot_ops.{name}") is theirs.get(name) is ours.parent.get(name) is cls


def test_a_prefixed_name_needs_no_import_of_ours_and_no_mmrotate():
    code = """if True:
        import sys
        sys.modules["mmrotate"] = None
        from mmdet.registry import MODELS
        layer = dict(type="RoIAlign", output_size=7)
        cfg = dict(type="mmrot_ops.PyramidRoIExtractor", roi_layer=layer, out_channels=8, featmap_strides=[4])
        print(MODELS.build(cfg).roi_layers[0])
        MODELS.build(dict(type="mmrot_ops.AlignRefineHead"))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.startswith("RoIAlign(output_size=(7, 7), spatial_scale=0.25"), done.stderr
    assert "AlignRefineHead cannot be built. mmrotate is missing" in done.stderr
    assert 'pip install --no-build-isolation ".[mmrotate]"' in done.stderr
