"""Finds the entries of `mmcv._ext` that each config can reach, without running the config or building it.

Usage: python reach.py RESULTS.json SCOPE FOLDER...

It starts at every word of a config and its bases that names a registered type or one of `mmcv.ops`, and
follows the names in their code. It takes every branch, so the answer holds on any device, and errs high.
"""

import ast
import dis
import functools
import importlib
import inspect
import itertools
import json
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import mmcv.ops
from mmengine import Registry

PACKAGES = ("mmcv", "mmdet", "mmrotate", "mmrot_ops")


def registered(scope):
    """Every name that a config may give as a type, with all that it may mean."""
    importlib.import_module(f"{scope}.utils").register_all_modules()
    types = defaultdict(list)
    for package in {scope, "mmdet", "mmengine"}:
        for registry in vars(importlib.import_module(f"{package}.registry")).values():
            for name, value in registry.module_dict.items() if isinstance(registry, Registry) else ():
                types[name].append(value)
    for name in mmcv.ops.__all__:
        types[name].append(getattr(mmcv.ops, name))
    return types


def bases_of(path, tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "_base_":
            names = ast.literal_eval(node.value)
            for name in [names] if isinstance(names, str) else names:
                package, _, file = name.rpartition("::")
                if not package:
                    yield path.parent / file
                elif package in PACKAGES:  # Others give only datasets and schedules.
                    yield Path(find_spec(package).origin).parent / ".mim/configs" / file


@functools.cache
def words_of(path):
    """The strings of a config and its bases, less any scope. A missing base raises."""
    tree = ast.parse(path.read_text())
    values = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    words = {value.rpartition(".")[2] for value in values if isinstance(value, str)}
    return words.union(*(words_of(base.resolve()) for base in bases_of(path, tree)))


def module_of(value):
    return str(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None))


def is_followed(value):
    return module_of(value).partition(".")[0] in PACKAGES


def codes_in(code):
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from codes_in(constant)


class Walker:
    def __init__(self, types):
        self.types = types
        # Code names these in strings, in local imports and as attributes.
        self.ops = {
            name: [value for value in values if module_of(value).startswith("mmcv.ops")]
            for name, values in types.items()
        }
        self.step = functools.cache(self.step)
        self.entries_of = functools.cache(self.entries_of)

    def step(self, value):
        """The entries that a class or function calls itself, and the classes and functions that it names."""
        entries, named = set(), []
        if inspect.isclass(value):
            named = [*value.__bases__, *vars(value).values()]
        else:
            named = [cell.cell_contents for cell in value.__closure__ or ()]
            for code in codes_in(value.__code__):
                words = [name for name in code.co_names if name not in value.__globals__]
                words += [word for word in code.co_consts if isinstance(word, str)]
                named += [op for word in words for op in self.ops.get(word, ())]
                found = [value.__globals__.get(name) for name in code.co_names]
                modules = [
                    vars(module) for module in found if inspect.ismodule(module) and is_followed(module)
                ]
                named += found + [module.get(name) for module in modules for name in code.co_names]
                if "ext_module" in code.co_names:
                    pairs = itertools.pairwise(dis.get_instructions(code))
                    entries |= {after.argval for before, after in pairs if before.argval == "ext_module"}
        return entries, [part for item in named for part in self.parts_of(item)]

    def parts_of(self, value):
        if inspect.ismethod(value) or inspect.isbuiltin(value):  # such as `SomeFunction.apply`
            parts = [value.__self__, getattr(value, "__func__", None)]
        elif isinstance(value, (staticmethod, classmethod)):
            parts = [value.__func__]
        else:
            parts = [value.fget if isinstance(value, property) else value]
        return [p for p in parts if (inspect.isclass(p) or inspect.isfunction(p)) and is_followed(p)]

    def entries_of(self, word):
        waiting = [part for value in self.types.get(word, ()) for part in self.parts_of(value)]
        seen, entries = set(), set()
        while waiting:
            if (value := waiting.pop()) not in seen:
                seen.add(value)
                called, named = self.step(value)
                entries |= called
                waiting += named
        return entries


def main(results, scope, *folders):
    walker, reached = Walker(registered(scope)), {}
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.py")):
        if "_base_" not in path.parts:
            try:
                reached[str(path)] = sorted(set().union(*map(walker.entries_of, words_of(path))))
            except FileNotFoundError:
                reached[str(path)] = None
    Path(results).write_text(json.dumps(reached))


if __name__ == "__main__":
    main(*sys.argv[1:])
