"""Compares each model family on the bridge with the same family on compiled mmcv, on the CPU.

Usage: python -m tests.zoo.compare_with_mmcv PEER_PYTHON [FAMILY ...]

PEER_PYTHON is an interpreter with compiled mmcv, mmdet 3.1.0 and mmrotate 1.0.0rc1. Both sides use the same
weights and images. The exit status is 1 if a family that mmcv can run differs for no known reason.
"""

import argparse
import os
import sys

import torch

from .families import FAMILIES, run_configs

# With the bridge off, the peer needs the alias; mmdet's version check refuses the mmcv that builds today.
PEER_START = """
import collections.abc, runpy, sys, mmcv
collections.Sequence = collections.abc.Sequence
mmcv.__version__ = "2.0.1"
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
LOSS_TOLERANCE = 1e-4  # relative
GRADIENT_TOLERANCE = 1e-3  # relative, for the norm of each parameter's gradient
BOX_TOLERANCE = 0.01  # pixels and radians
SCORE_TOLERANCE = 1e-5
# Why detections may differ in these families. Their losses and gradients must still agree.
MMCV_DEFECTS = {
    "csl": "mmcv's NMS takes equal scores in no defined order",
    "gliding_vertex": "mmcv's IoU is wrong for quadrilaterals that are not rectangles",
}


def relative(ours, theirs):
    return abs(ours - theirs) / max(abs(theirs), 1e-12)


def count_shared(ours, theirs):
    """How many of their detections in one image are also ours."""
    if not ours["boxes"] or not theirs["boxes"]:
        return 0

    def gaps(key):
        a, b = (torch.tensor(side[key]).reshape(len(side[key]), -1) for side in (theirs, ours))
        return (a[:, None] - b).abs().amax(2)

    same = (gaps("boxes") <= BOX_TOLERANCE) & (gaps("scores") <= SCORE_TOLERANCE) & (gaps("labels") == 0)
    return int(same.any(1).sum())


def compare(family, ours, theirs):
    """Whether the two results agree, and a line that says how well."""
    if "error" in theirs:
        causes = [line for line in theirs["error"].splitlines() if not line.startswith((" ", "Traceback"))]
        return True, f"the peer cannot run it: {causes[0][:100]}"
    if "error" in ours:
        return False, f"the bridge cannot run it:\n{ours['error']}"
    if relative(ours["weights"], theirs["weights"]) > 1e-7:
        return False, "the two versions of torch draw different weights from one seed"
    loss, gradient = (
        max(relative(ours[kind][name], value) for name, value in theirs[kind].items())
        for kind in ("losses", "gradient_norms")
    )
    images = list(zip(ours["detections"], theirs["detections"], strict=True))
    shared = sum(count_shared(*pair) for pair in images)
    total = sum(max(len(side["boxes"]) for side in pair) for pair in images)
    agree = loss <= LOSS_TOLERANCE and gradient <= GRADIENT_TOLERANCE
    line = f"losses {loss:.0e}  gradient norms {gradient:.0e}  detections {shared}/{total}"
    if shared < total and family in MMCV_DEFECTS:
        return agree, f"{line}: {MMCV_DEFECTS[family]}"
    return agree and shared == total, line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("families", nargs="*", metavar="family", help=f"default: {' '.join(FAMILIES)}")
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"unknown families: {' '.join(sorted(unknown))}")
    configs = {family: FAMILIES[family] for family in args.families or FAMILIES}
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    peer = (args.peer_python, "-c", PEER_START)
    theirs = run_configs(configs, "--no-amp", python=peer, env={**env, "MMROT_OPS_BRIDGE": "0"})
    runnable = {family: path for family, path in configs.items() if "error" not in theirs[family]}
    ours = run_configs(runnable, "--no-amp", env=env) if runnable else {}
    verdicts = {family: compare(family, ours.get(family), theirs[family]) for family in configs}
    for family, (agree, line) in verdicts.items():
        print(f"{family:20} {line}{'' if agree else '  DIFFERENT'}")
    if not runnable:
        sys.exit("The peer ran no family, so nothing was compared.")
    sys.exit(not all(agree for agree, _ in verdicts.values()))


if __name__ == "__main__":
    main()
