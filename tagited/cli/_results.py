"""Checking a command's output folder, and writing its results there."""

import glob
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from .._checks import requires_extra
from .._files import MEMBER_SEPARATOR, Writer, write_folder
from ..report import Report
from ._console import say

MODEL = "model.npz"
PHENOTYPES = "phenotypes.csv"
LOADINGS = "loadings.csv"
PAGE = "report.html"
RESULTS = (MODEL, PHENOTYPES, LOADINGS, PAGE)


def check_folder(args: Namespace, names: Iterable[str]) -> None:
    """Refuse output files that cannot be written, or that would replace one of the inputs."""
    folder: Path = args.out
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"Cannot write to {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write to {folder}: permission denied.")
    # Any argument may be an input's path, so that no option can be forgotten here.
    inputs = list(_find_paths(list(vars(args).values())))
    for path in (folder / name for name in names):
        if path.is_dir() or (path.exists() and any(map(path.samefile, inputs))):
            what = "a folder" if path.is_dir() else "one of the inputs"
            raise ValueError(f"Cannot write {path}: it is {what}. Choose another --out.")


def _find_paths(value: Any) -> Iterator[str]:
    """Yield the existing paths that the strings in nested lists name, as they are or as globs."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _find_paths(item)
    elif isinstance(value, str):
        for word in (value, value.partition("=")[2]):  # FILE, or NAME=FILE
            path = os.path.expanduser(word.partition(MEMBER_SEPARATOR)[0])  # noqa: PTH111
            # A file's pattern has a suffix. A bare * is more likely a value of --where.
            is_pattern = "." in path and not os.path.exists(path)  # noqa: PTH110
            yield from glob.glob(path if is_pattern else glob.escape(path))  # noqa: PTH207


def write_results(report: Report, folder: Path) -> None:
    """Write the four files of a fit, and print its account and its report."""
    writers = {
        MODEL: report.model.save,
        PHENOTYPES: report.write_phenotypes,
        LOADINGS: report.write_loadings,
        PAGE: report.write_page,
    }
    cohort_summary = report.X if report.account is None else report.account
    publish(folder, writers, f"{report.remark}\n\n{cohort_summary}\n\n{report}".lstrip("\n"))


def publish(folder: Path, writers: Mapping[str, Writer | None], summary: str) -> None:
    """Write the files, replacing them only once all are complete, and print a summary.

    A file whose writer is None is not written, nor is a page without the `report` extra. An earlier
    file of that name is removed, as it would describe another run.
    """
    remark = ""
    chosen = {name: write for name, write in writers.items() if write}
    try:
        with requires_extra("report"):
            import_module("jinja2")
            import_module("matplotlib")
    except ModuleNotFoundError as error:
        remark = f"\nNo page was written. {error}"
        chosen = {name: write for name, write in chosen.items() if not name.endswith(".html")}
    write_folder(folder, chosen, with_ids=[LOADINGS])
    for name in writers.keys() - chosen.keys():
        (folder / name).unlink(missing_ok=True)
    say(f"{summary}\n\nWrote {', '.join(chosen)} to {folder}{remark}")
