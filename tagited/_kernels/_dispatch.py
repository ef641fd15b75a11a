"""The one place that chooses the instruction set and the number of threads."""

import os
from importlib import import_module
from types import ModuleType

from joblib import cpu_count

from . import machine

INSTRUCTION_SETS = ("baseline", "avx2") if machine.has_avx2() else ("baseline",)

instruction_set = os.environ.get("TAGITED_SIMD") or INSTRUCTION_SETS[-1]
if instruction_set not in INSTRUCTION_SETS:
    raise ImportError(
        f"TAGITED_SIMD is {instruction_set!r}, but this processor runs only {INSTRUCTION_SETS}."
    )

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=machine.release_threads)


def compiled(name: str) -> ModuleType:
    """Return a kernel module as built for the chosen instruction set."""
    return import_module(f"{__package__}.{instruction_set}.{name}")


def thread_count(requested: int | None = None) -> int:
    """Return the number asked for, or all that OpenMP's limit, affinity and CPU quota allow."""
    limit = machine.max_threads()
    if not limit:
        return 1
    return requested if requested is not None and requested > 0 else min(limit, cpu_count())
