"""The one place that chooses the instruction set and the number of threads."""

import math
import os
import threading
from contextlib import ContextDecorator
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

try:
    from .machine import binds_threads, has_avx2, max_threads, release_threads
except ModuleNotFoundError as error:
    raise ImportError(
        f"The kernels in {Path(__file__).parent} are not compiled. If this is a clone, start "
        "Python in another folder, or compile them in place with: pip install --editable ."
    ) from error

# With fewer nonzeros for each thread, the cost of waiting for one another outweighs the gain.
NONZEROS_PER_THREAD = 50_000

# A build for several kinds of processor at once, such as macOS's universal2, has no AVX2 kernels.
_has_avx2_build = find_spec(f"{__package__}.avx2.phi") is not None
INSTRUCTION_SETS = ("baseline", "avx2") if _has_avx2_build and has_avx2() else ("baseline",)

instruction_set = os.environ.get("TAGITED_SIMD") or INSTRUCTION_SETS[-1]
if instruction_set not in INSTRUCTION_SETS:
    raise ImportError(
        f"TAGITED_SIMD is {instruction_set!r}, but here there is only {INSTRUCTION_SETS}."
    )

# A forked child would wait for ever on its parent's OpenMP workers, which it does not have.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=release_threads)


_cached_import = cache(import_module)


class _Compiled:
    """The kernel modules, as built for the chosen instruction set."""

    def __getattr__(self, name: str) -> ModuleType:
        if name.startswith("_"):
            raise AttributeError(name)
        return _cached_import(f"{__package__}.{instruction_set}.{name}")


if TYPE_CHECKING:
    from . import baseline as compiled  # its stubs serve every instruction set
else:
    compiled = _Compiled()


def thread_count(requested: int | None = None, n_nonzeros: float = math.inf) -> int:
    """Return a positive `requested`, or else as many threads as the work and the machine allow."""
    limit = max_threads()
    if not limit:  # OpenMP cannot be used
        return 1
    if requested is not None and requested > 0:
        return requested
    useful = int(min(limit, n_nonzeros / NONZEROS_PER_THREAD + 1))
    # Where OpenMP pins its threads, this one has a single core, and `cpu_count` would say so.
    return useful if useful == 1 or binds_threads() else min(useful, cpu_count())


class _OneBlasThread(ContextDecorator):
    """Holds BLAS to one thread: more would spin against ours, and could change the rounding.

    The limit is the whole process's, so the last of several fits at once lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0

    @cached_property
    def _pools(self) -> ThreadpoolController:
        # OpenBLAS hangs if it cannot get its buffer, so have it take that before memory runs short.
        np.linalg.inv(np.eye(2))
        scipy.linalg.lu_factor(np.eye(2))
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._original = [pool.get_num_threads() for pool in self._pools.lib_controllers]
                self._set_threads([1] * len(self._original))
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._set_threads(self._original)

    def _set_threads(self, counts: list[int]) -> None:
        for pool, count in zip(self._pools.lib_controllers, counts, strict=True):
            if pool.get_num_threads() != count:
                pool.set_num_threads(count)
                # threadpoolctl 3.8 would let only this thread restore the limit.
                getattr(pool, "clear_controlling_thread", lambda: None)()


one_blas_thread = _OneBlasThread()


def describe_build() -> dict[str, str]:
    """Return what the kernels would run with, if they were called now."""
    return {
        "instruction set": instruction_set,
        "openmp": "yes" if max_threads() else "no",
        "threads": str(thread_count()),
    }
