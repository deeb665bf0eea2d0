"""The plots of an evaluation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ..fonts import families
from .outcomes import DRAWN_SCORE, MATCHING_IOU

Curve = tuple[str, np.ndarray, np.ndarray]  # its label, recall and precision


def precision_recall(title: str, panels: Mapping[str, Sequence[Curve]]) -> Figure:
    """A panel for each list of curves. Its legend stands below it, and the figure grows to hold that."""
    rows = math.ceil(max(map(len, panels.values())) / 2)
    figure = Figure(figsize=(11, 5 + 0.2 * rows), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(2, len(panels), height_ratios=(4.5, 0.1 + 0.2 * rows), squeeze=False)
    for axes, below, (name, curves) in zip(*grid, panels.items(), strict=True):
        for i, (label, recall, precision) in enumerate(curves):
            # It starts at a recall of 0, or a class with one detection would have no line.
            points = np.append(0 * recall[:1], recall), np.append(precision[:1], precision)
            axes.plot(*points, ("-", "--", ":", "-.")[i // 10 % 4], label=_plain(label))
        axes.set(title=name, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        below.set_axis_off()
        if curves:
            font = dict(family=families("".join(label for label, _, _ in curves)), size="small")
            below.legend(handles=axes.lines, loc="upper center", prop=font, ncols=2, frameon=False)
    return figure


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    """Cells are shaded by their share of a row, so that a rare class shows as well as a common one."""
    names = [*map(_plain, classes), "background"]
    side = min(4 + 0.4 * len(names), 40)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(matrix), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, fontsize="small")
    family = families("".join(names))
    axes.set_xticks(range(len(names)), names, family=family, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names, family=family)
    axes.set(title=f"Score ≥ {DRAWN_SCORE}, IoU ≥ {MATCHING_IOU}", xlabel="detected as", ylabel="labelled as")
    return figure


def _plain(text: str) -> str:
    """matplotlib reads $...$ as a formula."""
    return (text if len(text) <= 40 else f"{text[:39]}…").replace("$", r"\$")
