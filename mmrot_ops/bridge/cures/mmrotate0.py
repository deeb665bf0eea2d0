"""Faults of mmrotate 0.x, and of the mmdet 2 and mmcv 1 under it."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from ._hook import cure, defines, mentions
from .mmengine import respell_local_rank
from .mmrotate import centre_the_gaussian, score_in_process, take_what_a_level_has


@cure(
    "mmcv.parallel._functions",
    "every batch fails on its way to a GPU, which it names to torch by a bare number",
    mentions("_get_stream(device)"),
)
def make_copy_streams(module: Any) -> None:
    import torch

    module._get_stream = functools.cache(lambda device: torch.cuda.Stream(device))


@cure(
    "mmcv.parallel.distributed",
    "distributed evaluation reads an attribute that torch has dropped",
    mentions("self._use_replicated_tensor_module"),
)
def run_the_module_itself(module: Any) -> None:
    module.MMDistributedDataParallel._use_replicated_tensor_module = False


@cure(
    "mmcv.runner.dist_utils",
    "the scripts refuse the --local-rank that torch.distributed.launch gives them",
    defines("init_dist"),
)
def respell_for_old_scripts(module: Any) -> None:
    respell_local_rank(module)


@cure("mmcv.ops.sync_bn", "MMSyncBN needs kernels of its own", defines("SyncBatchNorm", "NORM_LAYERS"))
def register_torchs_sync_bn(module: Any) -> None:
    from ..sync_bn import SyncBatchNorm

    module.SyncBatchNorm = module.NORM_LAYERS.register_module("MMSyncBN", force=True, module=SyncBatchNorm)


@cure(
    "mmdet.core.bbox.samplers.iou_balanced_neg_sampler",
    "drawing, samplers and datasets use np.int and np.int0, which NumPy has dropped",
    mentions("np.int)"),
)
def restore_numpy_aliases(module: Any) -> None:
    """In NumPy itself, as forks use them in files of their own. Any use of mmdet 2 imports this module."""
    import numpy as np

    vars(np).update(int=int, float=float, int0=np.intp)


@cure(
    "mmrotate.core.evaluation.eval_map",
    "evaluation spends seconds starting four processes for milliseconds of work",
    mentions("get_context('spawn').Pool("),
)
def evaluate_in_process(module: Any) -> None:
    score_in_process(module)


@cure(
    "mmrotate.core.bbox.coder.angle_coder",
    "CSLCoder's Gaussian target is all but zero, so CSL learns no angle",
    mentions("-self.angle_range // 2"),
)
def give_the_gaussian_its_peak(module: Any) -> None:
    module.CSLCoder.encode_size = property(lambda self: self.coding_len)  # its name in 1.x
    centre_the_gaussian(module)


@cure(
    "mmrotate.core.bbox.assigners.sas_assigner",
    "SASAssigner fails on a pyramid level with fewer than topk points",
    defines("SASAssigner.assign"),
)
def assign_on_small_levels(module: Any) -> None:
    take_what_a_level_has(module)


@cure(
    "mmrotate.models.dense_heads.csl_rotated_fcos_head",
    "FCOS with CSL cannot train: its loss misspells separate_angle",
    mentions("if self.seprate_angle"),
)
def answer_to_the_misspelling(module: Any) -> None:
    module.CSLRFCOSHead.seprate_angle = property(lambda self: self.separate_angle)


@cure(
    "mmrotate.datasets.hrsc",
    "the HRSC configs find no labels, which HRSCDataset looks for inside the folder of images",
    mentions("osp.join(self.img_prefix, self.ann_subdir"),
)
def find_hrsc_labels(module: Any) -> None:
    load = module.HRSCDataset.load_annotations

    @functools.wraps(load)
    def load_annotations(self: Any, ann_file: str) -> Any:
        inside = os.path.join(self.img_prefix, self.ann_subdir)
        if not os.path.isdir(inside) and os.path.isdir(self.ann_subdir):
            self.ann_subdir = os.path.abspath(self.ann_subdir)
        return load(self, ann_file)

    module.HRSCDataset.load_annotations = load_annotations


def _with_no_gpu(symptom: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def shows(module: Any) -> bool:
        import torch

        # Unlike is_available, this leaves CUDA usable in a process that is forked later.
        return symptom(module) and torch.cuda.device_count() == 0

    return shows


@cure(
    "mmrotate.apis.train",
    "train_detector moves the model to a GPU where there is none",
    _with_no_gpu(mentions("model.cuda(cfg.gpu_ids[0])")),
)
def train_on_the_cpu(module: Any) -> None:
    train = module.train_detector

    @functools.wraps(train)
    def train_detector(model: Any, *args: Any, **kwargs: Any) -> Any:
        model.cuda = lambda device=None: model
        try:
            return train(model, *args, **kwargs)
        finally:
            del model.cuda

    module.train_detector = train_detector


def _default_to_the_cpu(module: Any) -> None:
    for _, generator in inspect.getmembers(module, inspect.isclass):
        for method in filter(inspect.isfunction, vars(generator).values()):
            if "cuda" in (defaults := method.__defaults__ or ()):
                method.__defaults__ = tuple("cpu" if value == "cuda" else value for value in defaults)


for _name in ("anchor", "point"):
    cure(
        f"mmdet.core.anchor.{_name}_generator",
        f"{_name}s are made on a GPU where there is none",
        _with_no_gpu(mentions("device='cuda'")),
    )(_default_to_the_cpu)


@cure(
    "mmcv.runner.fp16_utils",
    "with no GPU, the fp16 configs feed half-precision images to float32 layers",
    _with_no_gpu(defines("wrap_fp16_model")),
)
def stay_in_float32(module: Any) -> None:
    module.wrap_fp16_model = lambda model: None
