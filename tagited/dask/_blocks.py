"""Blocks of patients as futures. A lost block is computed again from Dask's record of its steps."""

import dataclasses
import pickle
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

import cloudpickle
import dask
import numpy as np
from dask.sizeof import sizeof
from dask.utils import funcname
from distributed import Client, Future
from numpy.typing import NDArray

from .._blocks import Block, Blocks, Other, Sums, add_up
from .._tensor import CountTensor


class ClusterBlocks(Blocks[Block]):
    """`map` returns at once, and `step` and `sum` wait for one round trip.

    The workers drop the blocks as soon as nothing refers to this object.
    """

    def __init__(self, client: Client, futures: list[Future]) -> None:
        self.client, self.futures = client, futures

    @classmethod
    def spread(
        cls,
        client: Client,
        function: Callable[..., Block],
        inputs: Sequence[Any],
        workers: Sequence[str],
    ) -> Self:
        """Make a block from each input, on the worker given. Later steps follow their block."""
        futures = [
            client.submit(
                _first,
                function,
                own,
                key=_key(function),
                workers=[worker],
                allow_other_workers=True,
            )
            for own, worker in zip(inputs, workers, strict=True)
        ]
        return cls(client, futures)

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple["ClusterBlocks[Other]", Any]:
        futures = self._submit(_step, function, arguments)
        sums = self.client.map(_sums, futures, pure=False)
        return ClusterBlocks(self.client, futures), add_up(self.client.gather(sums))

    def map(self, function: Callable[..., Other], *arguments: Any) -> "ClusterBlocks[Other]":
        return ClusterBlocks(self.client, self._submit(_map, function, arguments))

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return add_up(self.client.gather(self.results(function, *arguments)))

    def results(self, function: Callable[..., Any], *arguments: Any) -> list[Future]:
        """Return a future of the function's value for each block."""
        return self._submit(_apply, function, arguments)

    def join(
        self, function: Callable[..., tuple[Other, Any]], others: "ClusterBlocks", *arguments: Any
    ) -> tuple["ClusterBlocks[Other]", Any]:
        """Take a `step` in which each block comes paired with its own element of `others`."""
        pairs = [
            self.client.submit(_paired, future, other, pure=False)
            for future, other in zip(self.futures, others.futures, strict=True)
        ]
        return ClusterBlocks(self.client, pairs).step(function, *arguments)

    def _submit(self, runner: Callable, function: Callable, arguments: tuple) -> list[Future]:
        # As bytes, the arguments are not searched for futures or hashed, and the scheduler gets
        # and keeps one copy for all the blocks. As an array, they travel without further copies.
        call = _Call(runner, np.frombuffer(cloudpickle.dumps((function, arguments)), np.uint8))
        keys = [_key(function) for _ in self.futures]
        # A large vocabulary makes a large graph, and Dask's advice against that does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
            return self.client.map(call, self.futures, key=keys, pure=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Held:
    """A block on a worker, with the sums of the step that made it."""

    block: Any
    sums: Any = None

    def __sizeof__(self) -> int:
        # The scheduler moves whatever looks small.
        return _size(self.block, set())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Call:
    runner: Callable
    pickled: NDArray[np.uint8]

    def __call__(self, held: Held) -> Any:
        return self.runner(held, *pickle.loads(self.pickled.data))


def _first(function: Callable, own: Any) -> Held:
    return Held(function(own))


def _paired(held: Held, other: Held) -> Held:
    return Held((held.block, other.block))


def _apply(held: Held, function: Callable, arguments: tuple) -> Any:
    return function(held.block, *arguments)


def _map(held: Held, function: Callable, arguments: tuple) -> Held:
    return Held(function(held.block, *arguments))


def _step(held: Held, function: Callable, arguments: tuple) -> Held:
    return Held(*function(held.block, *arguments))


def _sums(held: Held) -> Any:
    return held.sums


def _key(function: Callable) -> str:
    return f"{funcname(function).strip('_')}-{uuid.uuid4().hex}"


def _size(value: Any, seen: set[int]) -> int:
    """Return the bytes of the arrays in a block, each counted once."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if dataclasses.is_dataclass(value) or isinstance(value, CountTensor):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return sum(_size(part, seen) for part in value)
    return sizeof(value)
