"""The folder that `fit` and `demo` write."""

import glob
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .._checks import requires_extra
from .._files import INSIDE, Writer, write_folder
from ..report import Report
from ._console import say

MODEL, PHENOTYPES, LOADINGS, PAGE = "model.npz", "phenotypes.csv", "loadings.csv", "report.html"
RESULTS = (MODEL, PHENOTYPES, LOADINGS, PAGE)


def check_folder(args: Namespace, names: Iterable[str]) -> None:
    """Refuse, before any long step, files that cannot be written or would replace an input."""
    folder: Path = args.out
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"Cannot write to {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write to {folder}: permission denied.")
    words = (os.path.expanduser(own) for own in _words(list(vars(args).values())))  # noqa: PTH111
    inputs = [path for word in words for path in _named_by(word.partition(INSIDE)[0])]
    for path in (folder / name for name in names):
        if path.is_dir() or (path.exists() and any(map(path.samefile, inputs))):
            what = "a folder" if path.is_dir() else "one of the inputs"
            raise ValueError(f"Cannot write {path}: it is {what}. Choose another --out.")


def _named_by(word: str) -> list[str]:
    is_pattern = "." in word and not os.path.exists(word)  # noqa: PTH110
    return glob.glob(word if is_pattern else glob.escape(word))  # noqa: PTH207


def _words(value: Any) -> Iterator[str]:
    """Yield whatever in the arguments could be a path, so that no option can be forgotten."""
    if isinstance(value, str):
        yield from (value, value.partition("=")[2])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)


def missing_for_pages() -> ModuleNotFoundError | None:
    try:
        with requires_extra("report"):
            for package in ("jinja2", "matplotlib"):
                import_module(package)
    except ModuleNotFoundError as error:
        return error
    return None


def write_results(report: Report, folder: Path) -> None:
    """Replace the files only once all are complete, and then print the report."""
    writers: dict[str, Writer] = {MODEL: report.model.save, PHENOTYPES: report.write_phenotypes}
    writers[LOADINGS] = report.write_loadings
    if not (no_page := missing_for_pages()):
        writers[PAGE] = report.write_page
    write_folder(folder, writers, with_ids=[LOADINGS])
    if no_page:
        (folder / PAGE).unlink(missing_ok=True)  # it would describe an earlier model

    if report.remark:
        say(f"{report.remark}\n")
    say(f"{report.account or report.X}\n\n{report}\n")
    say(f"Wrote {', '.join(writers)} to {folder}")
    if no_page:
        say(f"No page was written. {no_page}")
