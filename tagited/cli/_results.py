"""The folder that `fit` and `demo` write."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from .._files import replacing
from ..report import Report
from ._console import say

MODEL, PHENOTYPES, LOADINGS, PAGE = "model.npz", "phenotypes.csv", "loadings.csv", "report.html"
RESULTS = (MODEL, PHENOTYPES, LOADINGS, PAGE)


def check_folder(folder: Path, names: Iterable[str], inputs: Iterable[str | None] = ()) -> None:
    """Refuse, before any long step, files that cannot be written or would replace an input."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"Cannot write to {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write to {folder}: permission denied.")
    sources = {Path(path).expanduser().resolve() for path in inputs if path}
    for path in (folder / name for name in names):
        if path.is_dir() or path.resolve() in sources:
            what = "a folder" if path.is_dir() else "one of the inputs"
            raise ValueError(f"Cannot write {path}: it is {what}. Choose another --out.")


def write_results(report: Report, folder: Path) -> None:
    """Replace the files only once all are complete, and then print the report."""
    writers: dict[str, Callable[[Path], None]] = {
        MODEL: report.model.save,
        PHENOTYPES: report.write_phenotypes,
        LOADINGS: report.write_loadings,
    }
    folder.mkdir(parents=True, exist_ok=True)
    no_page = None
    with ExitStack() as stack:
        for name, write in writers.items():
            write(stack.enter_context(replacing(folder / name)))
        try:
            report.write_page(folder / PAGE)  # the last to be written needs no draft of ours
        except ModuleNotFoundError as error:
            no_page = error
    if no_page:
        (folder / PAGE).unlink(missing_ok=True)  # it would describe an earlier model

    if report.remark:
        say(f"{report.remark}\n")
    say(f"{report.account or report.X}\n\n{report}\n")
    say(f"Wrote {', '.join(writers if no_page else RESULTS)} to {folder}")
    if no_page:
        say(f"No page was written. {no_page}")
