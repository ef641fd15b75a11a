"""Blocks of patients, wherever they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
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

    n_threads = 1  # how many blocks this process works on at once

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

    def sum_jointly(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Like `sum`, for a function of several blocks, which adds them up better itself."""
        return self.sum(lambda block: function([block], *arguments))

    def only(self, purpose: str) -> Block:
        """Return the only block, for work that reads the tensor code by code."""
        raise ValueError(f"{purpose} needs the whole tensor on one machine.")


class Local(Blocks[Block]):
    """Blocks in this process."""

    def __init__(self, *blocks: Block, n_threads: int = 1) -> None:
        self.blocks = blocks
        self.n_threads = min(n_threads, len(blocks))

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple["Local[Other]", Any]:
        blocks = []

        def keep_block(result: tuple[Other, Any]) -> Any:
            blocks.append(result[0])
            return result[1]

        sums = add_up(map(keep_block, self._apply(function, arguments)))
        return Local(*blocks, n_threads=self.n_threads), sums

    def map(self, function: Callable[..., Other], *arguments: Any) -> "Local[Other]":
        return Local(*self._apply(function, arguments), n_threads=self.n_threads)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return add_up(self._apply(function, arguments))

    def sum_jointly(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return function(self.blocks, *arguments)

    def only(self, purpose: str) -> Block:
        return self.blocks[0] if len(self.blocks) == 1 else super().only(purpose)

    def _apply(self, function: Callable[..., Other], arguments: tuple) -> Iterator[Other]:
        if self.n_threads == 1:
            yield from (function(block, *arguments) for block in self.blocks)
            return
        # The kernels, NumPy and SciPy release the GIL. No thread is left over to spoil a fork.
        with ThreadPoolExecutor(self.n_threads) as pool:
            yield from pool.map(lambda block: function(block, *arguments), self.blocks)


def add_up(parts: Iterable[Any]) -> Any:
    """Add numbers or arrays as they come; tuples, lists and dicts are added place by place."""
    return reduce(_added, parts)


def _added(total: Any, part: Any) -> Any:
    if type(total) is dict:
        return {key: _added(total[key], part[key]) for key in total}
    return tuple(map(_added, total, part)) if isinstance(total, tuple | list) else total + part
