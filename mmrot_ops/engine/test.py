"""`mmrot-ops test`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.registry import init_default_scope

from .. import config_files
from ..checkpoints import adopt_checkpoint, read_checkpoint
from ..datasets.folder import Split
from ..errors import InputError
from ..inference.results import ResultFolder
from . import plan
from .runner import Runner, join_ranks, leave_ranks


def test(
    config: str,
    checkpoint: str,
    data: Path | None = None,
    split: str | None = None,
    work_dir: Path | None = None,
    protocol: str | None = None,
    ignore_difficult: bool = False,
    merge_classes: bool = False,
    draw: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    """Score a checkpoint, and return the scores."""
    cfg = config_files.load(config, cfg_options)
    contents = read_checkpoint(checkpoint)
    join_ranks(cfg, launcher)
    home = Path(checkpoint).parent if Path(checkpoint).is_file() else Path("work_dirs")
    folder = (work_dir or home / f"{Path(checkpoint).stem}_{split or 'val'}").absolute()
    data = data or plan.generated_data(cfg, home)
    on_folder = plan.uses_folder(cfg, data, "test_dataloader")
    init_default_scope(cfg.get("default_scope", "mmengine"))
    classes = adopt_checkpoint(cfg, contents, cfg_options, on_folder)
    del contents

    if on_folder:
        root = plan.split_root(cfg, "test_dataloader", data, "val")
        scenes = Split.read(root.with_name(split or root.name))
        scenes.check(*scenes.unknown_classes(classes, "is not among the classes of training"))
        if dist.is_main_process():
            ResultFolder(folder / "detections", classes).claim(
                {scene.name: scene.image for scene in scenes.scenes}
            )
        plan.score_on_folder(cfg, "test", scenes.root, classes)
        cfg.test_cfg.update(out_dir=str(folder / "detections"), draw_thr=0.3 if draw else None)
        cfg.test_evaluator.out_dir = str(folder)
        if merge_classes:
            cfg.test_cfg.merge_classes = True
        if protocol:
            cfg.test_evaluator.eval_mode = protocol
        if ignore_difficult:
            config_files.dataset_of(cfg.test_dataloader).diff_thr = 0
    elif split or protocol or ignore_difficult or merge_classes or draw:
        raise InputError(
            "These options need `--data DIR`. Without it, the config's own data and metric are used"
        )

    cfg.update(work_dir=str(folder), load_from=checkpoint, resume=False)
    cfg.update(train_cfg=None, train_dataloader=None, optim_wrapper=None, param_scheduler=None)
    runner = Runner.from_cfg(cfg)
    scores = runner.test()
    runner.logger.info(f"Results: {folder}")
    leave_ranks()
    return scores
