"""Imports go one way, from the command line down to the kernels."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tagited

PACKAGE = Path(tagited.__file__).parent
# A part may import from itself and from the layers below its own.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"dask", "report"},
    {"datasets", "evaluation", "io"},
    {"_estimators", "_versions"},
    {"_solvers"},
    {"_kernels", "_tensor"},
    {"_blocks", "_extras", "_files", "_progress", "_spreadsheets"},
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imported_parts(source, package):
    """Yield the parts of tagited that a module imports, be it at its top or in a function."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for top, part, *_ in (f"{name}.".split(".") for name in names):
            if top == "tagited":
                yield part if part in DEPTHS else "__init__"


def test_imports_go_down():
    faults = []
    for path in PACKAGE.rglob("*.py"):
        place = path.relative_to(PACKAGE.parent).with_suffix("").parts
        own = place[1]
        assert own in DEPTHS, f"Give {own} a place in LAYERS."
        for part in imported_parts(path.read_bytes(), ".".join(place[:-1])):
            if part != own and DEPTHS[part] <= DEPTHS[own]:
                faults.append(f"{'.'.join(place)} imports {part}")
    assert faults == []


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("from ..io._csv import read", ["io"]),
        ("from .. import cli, PoissonCP", ["cli", "__init__"]),
        ("def f():\n import tagited, tagited.dask, dask", ["__init__", "dask"]),
        ("from . import shard", ["_solvers"]),
    ],
)
def test_every_form_of_import_is_seen(source, parts):
    assert list(imported_parts(source, "tagited._solvers")) == parts
