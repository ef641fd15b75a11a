"""Blocks of patients on the workers. Their later states are kept outside Dask's graph.

As tasks, a block's passes would each leave their code factors on the scheduler, to be replayed
after a loss. Here the scheduler only forwards messages, and a fit that loses a worker starts again.
"""

import asyncio
import pickle
import sys
import weakref
from collections.abc import Callable
from functools import partial
from itertools import chain, count
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.sizeof import sizeof
from distributed import Future, Worker, wait

from .._blocks import Block, Blocks, Local, Other, Sums, add_up
from ..io import Cohort

MAX_ATTEMPTS = 5
Result = TypeVar("Result")
# A method of `Local` with the number of the state that it reads, that of the state that it makes,
# and its pickled arguments; or, with no method, the number of a state to drop.
Order = tuple[str | None, int, int, bytes]


def run_on_blocks(blocks: list[Future], work: Callable[[Blocks], Result]) -> Result:
    """Do some work on the blocks, from the start again whenever a worker is lost."""
    for _ in range(MAX_ATTEMPTS):
        residence = _Residence(blocks)
        try:
            return work(ClusterBlocks(residence, 0))
        except OSError as error:
            # Dask's own errors of communication have no number. A full disk's has.
            if error.errno and not isinstance(error, ConnectionError | TimeoutError):
                raise
            failure = error
        finally:
            residence.client.cancel(residence.futures)
    raise ConnectionError(f"Workers were lost in each of {MAX_ATTEMPTS} attempts.") from failure


def map_blocks(function: Callable, *blocks: list[Future], **options: Any) -> list[Future]:
    """Apply a function to each block, in Dask's graph: a lost result is computed again."""
    # As bytes, the options are neither searched for futures nor hashed. Dask would make a large
    # keyword argument a task of that name, which the next call would collide with.
    call = partial(_call, pickled=cloudpickle.dumps(partial(function, **options)))
    # A large vocabulary makes a large graph, and Dask's advice against that does not apply.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return blocks[0][0].client.map(call, *blocks, pure=False)


def sum_blocks(function: Callable, *blocks: list[Future], **options: Any) -> Any:
    futures = map_blocks(function, *blocks, **options)
    return add_up(futures[0].client.gather(futures))


def _call(*blocks: Any, pickled: bytes) -> Any:
    return pickle.loads(pickled)(*blocks)


@sizeof.register(Cohort)
def _size(block: Cohort) -> int:
    """The scheduler moves whatever looks small."""
    return sum(part.codes.nbytes + part.counts.nbytes for part in block.X.parts)


class ClusterBlocks(Blocks[Block]):
    """`map` sends nothing, and goes with the next `step` or `sum` in its one round trip."""

    def __init__(self, residence: "_Residence", number: int) -> None:
        self._residence = residence
        self._number = number
        weakref.finalize(self, residence.orders.append, (None, number, number, b""))

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple[Blocks[Other], Any]:
        return self._ordered("step", function, *arguments), self._residence.send()

    def map(self, function: Callable[..., Other], *arguments: Any) -> Blocks[Other]:
        return self._ordered("map", function, *arguments)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        self._ordered("sum", function, *arguments)
        return self._residence.send()

    def _ordered(self, method: str, *arguments: Any) -> "ClusterBlocks":
        number = next(self._residence.numbers)
        self._residence.orders.append((method, self._number, number, cloudpickle.dumps(arguments)))
        return ClusterBlocks(self._residence, number)


class _Residence:
    """The client's side: where each block lives, and the orders that are yet to be sent."""

    def __init__(self, blocks: list[Future]) -> None:
        self.client = blocks[0].client
        self.numbers = count(1)
        self.orders = list[Order]()
        # An actor is neither moved nor spilled, and goes when its future does.
        self.futures = self.client.map(_States, blocks, actor=True, pure=False)
        wait(self.futures)
        if any(future.status == "error" for future in self.futures):
            self.client.gather(self.futures)  # raises the error
        self.workers = set(chain(*self.client.who_has(self.futures).values()))

    def send(self) -> Any:
        """Carry out the orders, and return the sums of the last that has any, in block order."""
        if any(future.status != "finished" for future in self.futures):
            raise ConnectionError("A worker was lost.")
        orders = self.orders.copy()
        keys = [future.key for future in self.futures]
        del self.orders[: len(orders)]
        replies = self.client.run(_obey, keys, orders, workers=[*self.workers])
        sums = {key: reply[key] for reply in replies.values() for key in reply}
        if len(sums) < len(keys):
            raise ConnectionError("A block was lost.")
        return add_up(pickle.loads(sums[key]) for key in keys)


class _States:
    """A worker's side: what one block has become, by the states' numbers."""

    def __init__(self, block: Any) -> None:
        self.states: dict[int, Any] = {0: Local(block)}

    def obey(self, orders: list[Order]) -> bytes:
        for method, old, new, pickled in orders:
            arguments = pickle.loads(pickled) if method else ()
            if method is None:
                self.states.pop(old, None)
            elif method == "map":
                self.states[new] = self.states[old].map(*arguments)
            elif method == "step":
                self.states[new], sums = self.states[old].step(*arguments)
            else:
                sums = self.states[old].sum(*arguments)
        return cloudpickle.dumps(sums)


async def _obey(keys: list[str], orders: list[Order], dask_worker: Worker) -> dict[str, bytes]:
    """Run this worker's blocks side by side on its threads, so that it can still answer."""
    actors: dict[Any, Any] = dask_worker.state.actors
    keys = [key for key in keys if key in actors]
    run = asyncio.get_running_loop().run_in_executor
    sums = await asyncio.gather(*(run(dask_worker.executor, actors[k].obey, orders) for k in keys))
    return dict(zip(keys, sums, strict=True))
