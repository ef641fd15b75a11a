"""Blocks of patients, wherever they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Generic, TypeVar

Block = TypeVar("Block")
Other = TypeVar("Other")
Sums = TypeVar("Sums")


class Blocks(ABC, Generic[Block]):
    """An immutable collection. Functions go to the blocks, and only small sums come back.

    The functions must be pure. A trial is then undone by keeping the old collection, and a block
    that a cluster loses can be computed again.
    """

    @abstractmethod
    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple["Blocks[Other]", Any]:
        """Return the new blocks, and their sums added up in block order by `add_up`."""

    @abstractmethod
    def map(self, function: Callable[..., Other], *arguments: Any) -> "Blocks[Other]":
        """Return the new blocks."""

    @abstractmethod
    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Return the blocks' sums, added up in block order by `add_up`."""

    def only(self, purpose: str) -> Block:
        """Return the only block, for work that reads the tensor code by code."""
        raise ValueError(f"{purpose} needs the whole tensor on one machine.")


class Local(Blocks[Block]):
    """Blocks in this process, taken in turn. The kernels share each one out among threads."""

    def __init__(self, *blocks: Block) -> None:
        self.blocks = blocks

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple["Local[Other]", Any]:
        blocks, sums = zip(*self.map(function, *arguments).blocks, strict=True)
        return Local(*blocks), add_up(sums)

    def map(self, function: Callable[..., Other], *arguments: Any) -> "Local[Other]":
        return Local(*(function(block, *arguments) for block in self.blocks))

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return add_up(function(block, *arguments) for block in self.blocks)

    def only(self, purpose: str) -> Block:
        return self.blocks[0] if len(self.blocks) == 1 else super().only(purpose)


def add_up(parts: Iterable[Any]) -> Any:
    """Add numbers or arrays as they come; tuples, lists and dicts are added place by place."""
    return reduce(_added, parts)


def _added(total: Any, part: Any) -> Any:
    if type(total) is dict:
        return {key: _added(total[key], part[key]) for key in total}
    return tuple(map(_added, total, part)) if isinstance(total, tuple | list) else total + part
