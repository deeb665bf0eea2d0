"""The scores of one evaluation, as a table, a JSON file and plots."""

import contextlib
import json
import os
from pathlib import Path

import numpy as np
from terminaltables import AsciiTable

from ..errors import InputError
from ..files import written_whole
from .average_precision import PROTOCOLS, Curves, Protocol

THRESHOLDS = np.arange(50, 100, 5) / 100
_AT_50, _AT_75 = 0, 5

_SUMMARY, _PLOT, _CONFUSION = "scores.json", "precision_recall.png", "confusion_matrix.png"


def check_free(folder: Path) -> None:
    """Refuse a folder where `Scores.save` would replace anything but earlier scores."""
    names = [_SUMMARY, _PLOT, _CONFUSION]
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if (keys := json.loads((folder / _SUMMARY).read_bytes()).keys()) >= {"protocol", "AP50", "classes"}:
            names = [] if "confusion" in keys else [_CONFUSION]  # mmrotate's own tool writes that name too.
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name}: would be overwritten, and is no earlier result; choose another folder"
            )


class Scores:
    def __init__(self, curves: dict[str, Curves], protocol: Protocol, images: int) -> None:
        self.curves, self.protocol, self.images = curves, protocol, images
        # A class with no object has no recall, so it has no AP and stays out of the mean.
        self.ap = {name: curve.average_precision(protocol) for name, curve in curves.items() if curve.objects}

    def means(self) -> dict[str, float]:
        return _named(np.mean(list(self.ap.values()), axis=0) if self.ap else np.zeros(len(THRESHOLDS)))

    def by_class(self) -> dict[str, dict[str, float]]:
        return {
            name: {"objects": curve.objects, "detections": curve.recall.shape[1]}
            | (_named(self.ap[name]) if name in self.ap else {})
            for name, curve in self.curves.items()
        }

    def table(self) -> str:
        def cells(scores: dict[str, float]) -> list[str]:
            return [f"{scores[key]:.3f}" if key in scores else "-" for key in ("AP50", "AP75", "mAP")]

        rows = [
            [name, row["objects"], row["detections"], *cells(row)] for name, row in self.by_class().items()
        ]
        header = ["class", "objects", "detections", "AP50", "AP75", "AP50:95"]
        table = AsciiTable([header, *rows, ["mean", "", "", *cells(self.means())]])
        table.inner_footing_row_border = True
        table.justify_columns = dict.fromkeys(range(1, len(header)), "right")
        return f"AP {PROTOCOLS[self.protocol]}, over {self.images} whole images:\n{table.table}"

    def save(self, folder: Path, confusion: np.ndarray) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        summary = {
            "protocol": self.protocol,
            "images": self.images,
            **self.means(),
            "classes": self.by_class(),
            "confusion": confusion.tolist(),
        }
        with written_whole(folder / _SUMMARY) as partial:
            partial.write_text(json.dumps(summary, indent=2, ensure_ascii=False), encoding="utf-8")
        from . import plots  # matplotlib is slow to import, and only `test` plots.

        panels = {
            f"IoU {THRESHOLDS[row]}": [
                (f"{ap[row]:.3f} {name}", self.curves[name].recall[row], self.curves[name].precision[row])
                for name, ap in self.ap.items()
            ]
            for row in (_AT_50, _AT_75)
        }
        plots.precision_recall(f"AP {PROTOCOLS[self.protocol]}", panels).savefig(folder / _PLOT, dpi=100)
        plots.confusion(confusion, list(self.curves)).savefig(folder / _CONFUSION, dpi=100)


def _named(ap: np.ndarray) -> dict[str, float]:
    return {"AP50": float(ap[_AT_50]), "AP75": float(ap[_AT_75]), "mAP": float(ap.mean())}
