"""Phenotypes for people: held-out accuracy, a page and tables. See docs/commands.md."""

from ._outputs import Output, outputs_of, predicted
from ._report import Report, build_report

__all__ = ["Output", "Report", "build_report", "outputs_of", "predicted"]
