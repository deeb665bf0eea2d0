"""Runs `tests.zoo.detector` on each config, and adds the functions of mmrot_ops that were called.

Usage: python -m tests.stacks.step RESULTS.json CONFIG...
"""

import cProfile
import json
import sys
import traceback
from pathlib import Path

from mmengine.registry import MODELS

import mmrot_ops
from tests.zoo import detector


def exercise(path):
    with cProfile.Profile() as profile:
        result = detector.exercise(detector.load_config(path))
    package = Path(mmrot_ops.__file__).parent
    codes = [entry.code for entry in profile.getstats() if not isinstance(entry.code, str)]
    called = [(Path(code.co_filename), code.co_name) for code in codes]
    ours = [f"{file.relative_to(package)}:{name}" for file, name in called if file.is_relative_to(package)]
    return result | {"called": ours}


def main(results, *configs):
    detector.build = lambda cfg: MODELS.build(cfg.model)  # with its synchronised norms
    del detector.OBJECTS[1:]  # Guided anchoring predicts one image at a time.
    found = {}
    for path in configs:
        try:
            found[Path(path).stem] = exercise(path)
        except Exception:  # Reported for this config alone; the others still run.
            found[Path(path).stem] = {"error": traceback.format_exc()}
    Path(results).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
