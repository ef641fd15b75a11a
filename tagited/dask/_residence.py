"""A fit's blocks, kept on the workers outside Dask's graph.

As tasks, a block's passes would each leave their code factors on the scheduler, to be replayed
after a loss. Here the scheduler only forwards messages, and a fit that loses a worker starts again.
"""

import asyncio
import pickle
import weakref
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

import cloudpickle
from distributed import Worker, wait

from .._blocks import Block, Blocks, Local, Other, Sums, add_up
from ._blocks import ClusterBlocks, Held

MAX_ATTEMPTS = 5
Result = TypeVar("Result")
# A method of `Local` with the number of the state that it reads, that of the state that it makes,
# and its pickled arguments; or, with no method, the number of a state to drop.
Order = tuple[str | None, int, int, bytes]


def with_resident(blocks: ClusterBlocks, work: Callable[[Blocks], Result]) -> Result:
    """Do some work on the blocks, from the start again whenever a worker is lost."""
    for _ in range(MAX_ATTEMPTS):
        residence = _Residence(blocks)
        try:
            return work(ResidentBlocks(residence, 0))
        except OSError as error:
            # Dask's own errors of communication have no number. A full disk's has.
            if error.errno and not isinstance(error, ConnectionError | TimeoutError):
                raise
            failure = error
        finally:
            blocks.client.cancel(residence.futures)
    raise ConnectionError(f"Workers were lost in each of {MAX_ATTEMPTS} attempts.") from failure


class ResidentBlocks(Blocks[Block]):
    """`map` sends nothing, and goes with the next `step` or `sum` in its one round trip."""

    def __init__(self, residence: "_Residence", number: int) -> None:
        self._residence, self._number = residence, number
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

    def _ordered(self, method: str, *arguments: Any) -> "ResidentBlocks":
        number = next(self._residence.numbers)
        self._residence.orders.append((method, self._number, number, cloudpickle.dumps(arguments)))
        return ResidentBlocks(self._residence, number)


class _Residence:
    """The client's side: where each block lives, and the orders that are yet to be sent."""

    def __init__(self, blocks: ClusterBlocks) -> None:
        self.client, self.numbers, self.orders = blocks.client, count(1), list[Order]()
        # An actor is neither moved nor spilled, and goes when its future does.
        self.futures = self.client.map(_States, blocks.futures, actor=True, pure=False)
        wait(self.futures)
        if any(future.status == "error" for future in self.futures):
            self.client.gather(self.futures)  # raises the error
        self.workers = {own for each in self.client.who_has(self.futures).values() for own in each}

    def send(self) -> Any:
        """Carry out the orders, and return the sums of the last that has any, in block order."""
        if any(future.status != "finished" for future in self.futures):
            raise ConnectionError("A worker was lost.")
        orders, keys = self.orders.copy(), [future.key for future in self.futures]
        del self.orders[: len(orders)]
        replies = self.client.run(_obey, keys, orders, workers=[*self.workers])
        sums = {key: own for reply in replies.values() for key, own in reply.items()}
        if len(sums) < len(keys):
            raise ConnectionError("A block was lost.")
        return add_up(pickle.loads(sums[key]) for key in keys)


class _States:
    """A worker's side: what one block has become, by the states' numbers."""

    def __init__(self, held: Held) -> None:
        self.states: dict[int, Any] = {0: Local(held.block)}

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
    own, run = [key for key in keys if key in actors], asyncio.get_running_loop().run_in_executor
    sums = await asyncio.gather(*(run(dask_worker.executor, actors[k].obey, orders) for k in own))
    return dict(zip(own, sums, strict=True))
