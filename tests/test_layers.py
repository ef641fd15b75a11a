"""Imports go one way, from the command line down to the kernels, and only through front doors."""

import ast
from graphlib import TopologicalSorter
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
    {"datasets", "evaluation"},
    {"_estimators", "_versions"},
    {"io", "_sql"},
    {"_solvers"},
    {"_model"},
    {"_tensor", "_metrics"},
    {"_survival"},
    {"_tables"},
    {"_kernels"},
    {"_display"},
    {"_blocks", "_checks", "_files", "_progress", "_small_groups"},
    {"_types"},
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_modules(source, package):
    """Yield the modules of tagited that one imports, be it at its top or in a function."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
            names = [name if name in FILES else base for name in names]
        yield from (name for name in names if name.split(".")[0] == "tagited")


IMPORTS = {
    name: set(
        imported_modules(
            path.read_bytes(), name if path.stem == "__init__" else name.rpartition(".")[0]
        )
    )
    for name, path in FILES.items()
}


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def test_imports_go_down_and_reach_no_other_packages_inner_module():
    pairs = [
        (importer, other)
        for importer in IMPORTS
        for other in IMPORTS[importer]
        if part_of(importer) != part_of(other)
    ]
    assert len(pairs) > 100
    assert [pair for pair in pairs if DEPTHS[part_of(pair[1])] <= DEPTHS[part_of(pair[0])]] == []
    assert [(importer, other) for importer, other in pairs if other.count(".") > 1] == []


def test_the_readers_go_from_formats_to_cells_to_cohorts_through_their_front_doors():
    stages = ["formats", "cells", "cohorts"]
    pairs = [
        (importer.split(".")[2], imported.split(".")[2:])
        for importer in IMPORTS
        for imported in IMPORTS[importer]
        if importer.startswith("tagited.io.") and imported.startswith("tagited.io.")
    ]
    crossings = [(stage, path) for stage, path in pairs if stage in stages and path[0] in stages]
    crossings = [(stage, path) for stage, path in crossings if stage != path[0]]
    assert len(crossings) > 10
    assert all(len(path) == 1 and path[0] in stages[: stages.index(s)] for s, path in crossings)


def test_no_files_import_each_other_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(FILES)


@pytest.mark.parametrize(
    ("source", "modules"),
    [
        ("from ..io._table import Table", ["tagited.io._table"]),
        ("from .. import cli, PoissonCP", ["tagited.cli", "tagited"]),
        ("def f():\n import tagited, tagited.dask, dask", ["tagited", "tagited.dask"]),
        ("from . import fit", ["tagited._solvers.fit"]),
    ],
)
def test_every_form_of_import_is_seen(source, modules):
    assert list(imported_modules(source, "tagited._solvers")) == modules
