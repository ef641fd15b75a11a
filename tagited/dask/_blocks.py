"""Blocks of patients on the workers. Their later states are kept outside Dask's graph.

As tasks, a block's passes would each leave their code factors on the scheduler, to be replayed
after a loss. Here the scheduler only forwards messages, and a fit that loses a worker starts again.
"""

import asyncio
import pickle
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from itertools import chain, count
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.sizeof import sizeof
from distributed import Future, Worker, wait

from .._blocks import Block, Blocks, Other, Sums, add_up
from ..io import Cohort

MAX_ATTEMPTS = 5
Result = TypeVar("Result")
# (method, old state, new state, pickled function and arguments). The method is "map", "step" or
# "sum", as in `Blocks`, or "drop" to delete the old state. A state is a number, and the first is 0.
Command = tuple[str, int, int, bytes]


def run_on_blocks(blocks: list[Future], work: Callable[[Blocks], Result]) -> Result:
    """Return `work(blocks)`, which starts again whenever a worker is lost."""
    for _ in range(MAX_ATTEMPTS):
        dispatcher = _Dispatcher(blocks)
        try:
            return work(ClusterBlocks(dispatcher, state=0))
        except OSError as error:
            # Dask's communication errors have no errno, unlike those such as a full disk.
            if error.errno and not isinstance(error, ConnectionError | TimeoutError):
                raise
            failure = error
        finally:
            dispatcher.client.cancel(dispatcher.actors)
    raise ConnectionError(f"Workers were lost in each of {MAX_ATTEMPTS} attempts.") from failure


def map_blocks(function: Callable, *blocks: list[Future], **options: Any) -> list[Future]:
    """Apply a function to each block, in Dask's graph: a lost result is computed again.

    Each of `blocks` is a list with a future for each block, and gives the function one argument.
    """
    # As bytes, the options are neither searched for futures nor hashed. Dask would make a large
    # keyword argument a task of that name, which the next call would collide with.
    pickled = cloudpickle.dumps(partial(function, **options))
    # A large vocabulary makes a large graph, and Dask's advice against that does not apply.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        client = blocks[0][0].client
        return client.map(lambda *inputs: pickle.loads(pickled)(*inputs), *blocks, pure=False)


def sum_blocks(function: Callable, *blocks: list[Future], **options: Any) -> Any:
    """Apply a function to each block, and add up the results on the client."""
    futures = map_blocks(function, *blocks, **options)
    return add_up(futures[0].client.gather(futures))


@sizeof.register(Cohort)
def _sizeof_block(block: Cohort) -> int:
    """Return a block's bytes. Otherwise it would look small, and the scheduler would move it."""
    return sum(part.codes.nbytes + part.counts.nbytes for part in block.X.parts)


class ClusterBlocks(Blocks[Block]):
    """One numbered state of the blocks. `map` is only queued, and goes with a `step` or a `sum`."""

    def __init__(self, dispatcher: "_Dispatcher", state: int) -> None:
        self._dispatcher = dispatcher
        self._state = state
        weakref.finalize(self, dispatcher.queue.append, ("drop", state, state, b""))

    def step(
        self, function: Callable[..., tuple[Other, Any]], *arguments: Any
    ) -> tuple[Blocks[Other], Any]:
        return self._enqueue("step", function, *arguments), self._dispatcher.send()

    def map(self, function: Callable[..., Other], *arguments: Any) -> Blocks[Other]:
        return self._enqueue("map", function, *arguments)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        self._enqueue("sum", function, *arguments)
        return self._dispatcher.send()

    def _enqueue(self, method: str, *arguments: Any) -> "ClusterBlocks":
        """Queue a call, and return the state that it will make."""
        state = next(self._dispatcher.new_states)
        self._dispatcher.queue.append((method, self._state, state, cloudpickle.dumps(arguments)))
        return ClusterBlocks(self._dispatcher, state)


class _Dispatcher:
    """The client's side: an actor for each block, and the commands that are yet to be sent."""

    def __init__(self, blocks: list[Future]) -> None:
        self.client = blocks[0].client
        self.new_states = count(1)
        self.queue: list[Command] = []
        # An actor is neither moved nor spilled, and goes when its future does.
        self.actors = self.client.map(_BlockActor, blocks, actor=True, pure=False)
        wait(self.actors)
        if any(actor.status == "error" for actor in self.actors):
            self.client.gather(self.actors)  # raises the error
        self.workers = list(set(chain(*self.client.who_has(self.actors).values())))

    def send(self) -> Any:
        """Run the queue in one round trip, and return its last sums, added up in block order."""
        if any(actor.status != "finished" for actor in self.actors):
            raise ConnectionError("A worker was lost.")
        # The garbage collector may add a command at any moment, which `clear` would lose.
        commands = self.queue.copy()
        del self.queue[: len(commands)]
        keys = [actor.key for actor in self.actors]
        replies = self.client.run(_execute_on_worker, keys, commands, workers=self.workers)
        sums = ChainMap(*replies.values())  # by actor's key
        if len(sums) < len(keys):
            raise ConnectionError("A block was lost.")
        return add_up(pickle.loads(sums[key]) for key in keys)


class _BlockActor:
    """A worker's side: the states of one block, by number."""

    def __init__(self, block: Any) -> None:
        self.states: dict[int, Any] = {0: block}

    def execute(self, commands: list[Command]) -> bytes:
        """Run the commands, and return the pickled sums of the last that has any."""
        for method, old, new, pickled in commands:
            if method == "drop":
                self.states.pop(old, None)
                continue
            function, *arguments = pickle.loads(pickled)
            result = function(self.states[old], *arguments)
            if method == "map":
                self.states[new] = result
            elif method == "step":
                self.states[new], sums = result
            else:
                sums = result
        return cloudpickle.dumps(sums)


async def _execute_on_worker(
    keys: list[str], commands: list[Command], dask_worker: Worker
) -> dict[str, bytes]:
    """Run the commands on each of this worker's blocks, and return their pickled sums by key.

    They run on the worker's threads, which leaves its event loop free to answer the scheduler.
    """
    actors: dict[Any, Any] = dask_worker.state.actors
    keys = [key for key in keys if key in actors]
    run = asyncio.get_running_loop().run_in_executor
    tasks = [run(dask_worker.executor, actors[key].execute, commands) for key in keys]
    return dict(zip(keys, await asyncio.gather(*tasks), strict=True))
