"""Checks on arguments and on optional dependencies, whose errors name the remedy."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, kind: Any = Real
) -> None:
    if not (isinstance(value, kind) and low <= value <= high and math.isfinite(value)):
        what = "a number" if kind is Real else "a whole number"
        bounds = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be {what} {bounds}, not {value!r}.")


def check_whole(name: str, value: Any, low: int, high: float = math.inf) -> None:
    check_number(name, value, low, high, Integral)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (isinstance(value, str | bool | None) and value in choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}.")


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing package names its remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This feature needs {error.name}. Install it with: pip install 'tagited[{extra}]'",
            name=error.name,
        ) from error
