"""Readable phenotypes that predict: supervised Poisson CP decomposition of health records."""

from ._tensor import CountTensor

__all__ = ["CountTensor"]
