"""The two rules of docs/architecture.md: imports run one way, and private names stay in their package."""

import ast
import functools
from importlib.util import resolve_name
from pathlib import Path

import mmrot_ops

ROOT = Path(mmrot_ops.__file__).parent
LAYERS = [
    "cli",
    "commands",
    "benchmark doctor export",
    "engine",
    "inference",
    "checkpoints datasets evaluation",
    "models",
    "bridge layers",
    "ops",
    "reference",
    "config_files config_options errors files fonts open_settings registry",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


@functools.cache
def sources():
    return {path: ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}


def imports():
    """Each import of another of our packages: where it stands, both packages, and the name's parts."""
    for path, tree in sources().items():
        parts = path.relative_to(ROOT).with_suffix("").parts
        if parts[0] in ("configs", "__init__"):
            continue
        for node in ast.walk(tree):
            names = (
                [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            )
            if isinstance(node, ast.ImportFrom):
                base = resolve_name(
                    "." * node.level + (node.module or ""), ".".join(["mmrot_ops", *parts[:-1]])
                )
                names = [f"{base}.{name}" for name in names]
            for top, *rest in (name.split(".") for name in names):
                if top == "mmrot_ops" and rest and rest[0] not in (parts[0], "__version__"):
                    yield f"{path.relative_to(ROOT)}:{node.lineno}", parts[0], rest[0], rest


def test_imports_run_one_way():
    found = list(imports())
    assert ("engine", "inference") in {(source, target) for _, source, target, _ in found}
    assert [
        f"{where} imports {target}" for where, source, target, _ in found if LEVEL[target] < LEVEL[source]
    ] == []


def test_no_package_imports_anothers_private_names():
    names = [(where, name) for where, _, _, name in imports()]
    assert names
    assert [f"{where}: {'.'.join(name)}" for where, name in names if any(p[0] == "_" for p in name)] == []
