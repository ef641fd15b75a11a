"""Writing files whole or not at all."""

import glob
import os
import re
import secrets
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path

_DRAFT_PREFIX = re.compile(r"(\.[0-9a-f]{8}\.)+")
Writer = Callable[[Path], object]


@contextmanager
def replacing(path: str | PathLike[str], has_ids: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds.

    An existing file keeps its permissions. A new one that `has_ids` is for its owner alone.
    """
    path = Path(path).resolve()
    if _DRAFT_PREFIX.match(path.name):  # the caller is replacing it already
        yield path
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    _clear_drafts(path)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    earlier = path.stat() if path.exists() else None
    mode = 0o600 if has_ids or earlier else 0o666
    try:
        with os.fdopen(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode), "rb") as claim:
            with suppress(OSError):  # some network drives have no locks
                _lock(claim.fileno())
            yield draft
        if earlier:
            with suppress(OSError, AttributeError):  # not our group, or not on this system
                os.chown(draft, -1, earlier.st_gid)
            draft.chmod(earlier.st_mode & 0o777)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_all(writers: Mapping[Path, Writer], with_ids: Collection[Path] = ()) -> None:
    """Replace the files only once all of them are complete."""
    if folders := [path for path in writers if path.is_dir()]:
        raise IsADirectoryError(f"Cannot write {folders[0]}: it is a folder.")
    with ExitStack() as stack:
        for path, write in writers.items():
            write(stack.enter_context(replacing(path, path in with_ids)))


def _clear_drafts(path: Path) -> None:
    """Remove the drafts of killed runs. One that is still being written is locked, and stays."""
    for draft in path.parent.glob(f".*.{glob.escape(path.name)}"):
        if _DRAFT_PREFIX.fullmatch(draft.name.removesuffix(path.name)):
            with suppress(OSError):
                with draft.open("rb") as file:
                    _lock(file.fileno())
                draft.unlink()


def _lock(descriptor: int) -> None:
    if sys.platform != "win32":  # there, a file that is open cannot be removed anyway
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
