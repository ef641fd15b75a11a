"""The paper's evaluation, and help in choosing a rank. See docs/evaluation.md."""

from ._raw_codes import raw_code_model

__all__ = ["raw_code_model"]
