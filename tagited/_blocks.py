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
    """A cohort cut into blocks of patients, in this process or on a cluster: map and reduce.

    Each method calls `function(block, *arguments)` on every block. The function must be pure, and
    the collection is immutable. So a solver undoes a trial by keeping the old collection, and a
    cluster can compute a lost block again.
    """

    n_threads = 1  # how many blocks this process works on at once

    @abstractmethod
    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple["Blocks[Other]", Any]:
        """Map and sum at once. The function returns a new block and a term of the sum."""

    @abstractmethod
    def map(self, function: Callable[..., Other], *arguments: Any) -> "Blocks[Other]":
        """Return the collection of the function's results."""

    @abstractmethod
    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Return the `add_up` of the function's results, in block order."""

    def sum_jointly(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Like `sum`, but the function takes a list of all the blocks that share a process."""
        return self.sum(lambda block: function([block], *arguments))

    def get_only(self, purpose: str) -> Block:
        """Return the only block. If there are several, raise an error that names `purpose`."""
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

        def terms() -> Iterator[Any]:
            """Keep each new block and yield its term, so that the terms are never all in memory."""
            for block, term in self._apply(function, arguments):
                blocks.append(block)
                yield term

        sums = add_up(terms())
        return Local(*blocks, n_threads=self.n_threads), sums

    def map(self, function: Callable[..., Other], *arguments: Any) -> "Local[Other]":
        return Local(*self._apply(function, arguments), n_threads=self.n_threads)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return add_up(self._apply(function, arguments))

    def sum_jointly(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return function(self.blocks, *arguments)

    def get_only(self, purpose: str) -> Block:
        return self.blocks[0] if len(self.blocks) == 1 else super().get_only(purpose)

    def _apply(self, function: Callable[..., Other], arguments: tuple) -> Iterator[Other]:
        """Yield the function's result for each block, in block order."""
        if self.n_threads == 1:
            yield from (function(block, *arguments) for block in self.blocks)
            return
        # The kernels, NumPy and SciPy release the GIL. No thread is left over to spoil a fork.
        with ThreadPoolExecutor(self.n_threads) as pool:
            yield from pool.map(lambda block: function(block, *arguments), self.blocks)


def add_up(terms: Iterable[Any]) -> Any:
    """Add numbers or arrays in order. Tuples, lists and dicts of them are added item by item."""
    return reduce(_add, terms)


def _add(total: Any, term: Any) -> Any:
    if type(total) is dict:  # not a Counter, which has its own sum
        return {key: _add(total[key], term[key]) for key in total}
    if isinstance(total, tuple | list):
        return tuple(map(_add, total, term))
    return total + term
