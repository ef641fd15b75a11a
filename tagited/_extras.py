"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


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
