"""Phenotypes for people: held-out accuracy, a page and tables. See docs/commands.md."""

from ._report import Report, build_report, write_validation_page

__all__ = ["Report", "build_report", "write_validation_page"]
