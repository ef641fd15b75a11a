"""Blocks of patients, wherever they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable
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


class Whole(Blocks[Block]):
    """A cohort in this process: one block, which the kernels share out among threads."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple[Blocks[Other], Any]:
        block, sums = function(self.block, *arguments)
        return Whole(block), sums

    def map(self, function: Callable[..., Other], *arguments: Any) -> Blocks[Other]:
        return Whole(function(self.block, *arguments))

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return function(self.block, *arguments)

    def only(self, purpose: str) -> Block:
        return self.block


def add_up(parts: list[Any]) -> Any:
    """Add numbers or arrays; tuples, lists and dicts are added place by place."""
    if type(parts[0]) is dict:
        return {key: add_up([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple | list):
        return tuple(add_up(list(place)) for place in zip(*parts, strict=True))
    return reduce(lambda total, part: total + part, parts)
