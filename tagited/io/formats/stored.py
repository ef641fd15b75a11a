"""Files as bytes: plain, compressed or in a zip, and the paths that name them."""

import glob
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ..._files import MEMBER_SEPARATOR
from ..._tables import TableError
from ..._types import FilePath

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# In `x.parquet.gzip` the last suffix only names the codec that is used inside the file.
PARQUET = re.compile(r"\.(parquet|parq|pq)(\.(gzip|gz|snappy|zstd|zst|brotli|br|lz4))?$", re.I)
# Limits against decompression bombs. Real tables compress 5 to 50 times, and a wide one of zeros
# 200 times. Small files do no harm at any ratio.
MAX_COMPRESSION_RATIO = 300
HARMLESS_BYTES = 1 << 28
MAX_IN_MEMORY_BYTES = 1 << 33  # of a file that can only be read whole, in memory
PIECE_BYTES = 1 << 24
SIDECAR_SUFFIX = ".notes.json"  # of the file that `Cohort.write` puts beside the events
# Hidden files, Office's lock files and macOS's resource forks.
LITTER = re.compile(r"(^|/)(\.|~\$|__MACOSX/)[^/]*$")
# These formats keep superseded files beside the live ones, and only a log tells them apart.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class StoredFile:
    """A file, or one member of a zip."""

    path: Path
    member: zipfile.ZipInfo | None = None

    def __str__(self) -> str:
        if self.member:
            return f"{self.path}{MEMBER_SEPARATOR}{self.member.filename}"
        return str(self.path)

    @property
    def compression(self) -> str | None:
        """Arrow's name for the codec that the last suffix stands for, if any."""
        if PARQUET.search(str(self)):
            return None
        return COMPRESSIONS.get(Path(str(self)).suffix.lower())

    @property
    def suffix(self) -> str:
        """The suffix that names the format: .csv for claims.CSV.gz."""
        name = Path(str(self).lower())
        if PARQUET.search(name.name):
            return ".parquet"
        return Path(name.stem).suffix if self.compression else name.suffix

    @property
    def is_packed(self) -> bool:
        """Whether it is compressed, or inside a zip."""
        return bool(self.member or self.compression)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield a stream of the unpacked bytes. Call `check_unpacked_size` often as you read."""
        with ExitStack() as stack:
            if self.member is None:
                file = stack.enter_context(pa.OSFile(str(self.path)))
            else:
                self.check_unpacked_size(self.member.file_size)
                try:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    file = stack.enter_context(archive.open(self.member))
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise TableError(f"{self} must be unpacked first: {error}") from error
            yield pa.input_stream(file, compression=self.compression)

    def open_seekable(self) -> pa.NativeFile:
        """Open the file for random access. A packed file is first unpacked into memory."""
        return pa.BufferReader(self.read()) if self.is_packed else pa.OSFile(str(self.path))

    def read(self) -> bytes:
        """Return all the unpacked bytes."""
        pieces = list[bytes]()
        with self.open() as stream:
            while piece := stream.read(PIECE_BYTES):
                pieces.append(piece)
                self.check_unpacked_size(sum(map(len, pieces)), in_memory=True)
        return b"".join(pieces)

    def check_unpacked_size(self, n_bytes: int, in_memory: bool = False) -> None:
        """Refuse a file that unpacks to too many bytes. With `in_memory`, they stay in memory."""
        n_packed = self.member.compress_size if self.member else self.path.stat().st_size
        if n_bytes > max(MAX_COMPRESSION_RATIO * n_packed, HARMLESS_BYTES):
            raise TableError(
                f"{self} unpacks to more than the limit of {MAX_COMPRESSION_RATIO} times its size. "
                "If it really is a table, unpack it first, or save it as CSV."
            )
        if in_memory and n_bytes > MAX_IN_MEMORY_BYTES:
            raise TableError(
                f"{self} unpacks to more than the limit of {MAX_IN_MEMORY_BYTES >> 30} GiB. "
                "Unpack it first, or save it as CSV or Parquet."
            )

    def list_members(self) -> dict[str, "StoredFile"]:
        """Return the files in this zip that may hold a table, by name."""
        with zipfile.ZipFile(self.path) as archive:
            return {
                member.filename: StoredFile(self.path, member)
                for member in archive.infolist()
                if member.file_size and not is_litter(member.filename)
            }


def is_litter(path: str) -> bool:
    """Whether this is a file that a program leaves beside a table."""
    return bool(LITTER.search(path)) or path.endswith(SIDECAR_SUFFIX)


def is_table_file(relative_path: str) -> bool:
    """Whether a file in a folder has rows. Spark and Hive start their other files with `_`."""
    return not (is_litter(relative_path) or re.search(r"(^|/)[._]", relative_path))


def match_paths(source: FilePath) -> tuple[list[Path], str | None]:
    """Return the paths that a path or a glob matches, and the sheet or member after its `::`."""
    text = os.fspath(Path(source).expanduser())
    inner = None
    if MEMBER_SEPARATOR in text and not Path(text).exists():
        text, inner = text.split(MEMBER_SEPARATOR, 1)
    found = [] if Path(text).exists() else sorted(glob.glob(text, recursive=True))  # noqa: PTH207
    tables = [path for path in found if not is_litter(Path(path).as_posix())]
    for folder in {Path(path).resolve().parent for path in tables}:
        refuse_transactional_table(folder.as_posix(), glob.glob)
    # Without a match the text is a plain path, which `check_path` refuses if it does not exist.
    return list(map(check_path, tables or [text])), inner


def check_path(source: FilePath) -> Path:
    """Return the path with `~` expanded, if it is an existing file or folder."""
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (path.is_file() or path.is_dir()):
        raise TableError(f"{path} is a pipe or a device. Save the table to a file first.")
    return path


def list_files(path: Path) -> list[Path]:
    """Return the files of the table in a folder, or the path itself if it is a file."""
    if not path.is_dir():
        return [path]
    refuse_transactional_table(path.resolve().as_posix(), glob.glob)
    names = sorted(glob.glob("**", root_dir=path, recursive=True))  # noqa: PTH207
    entries = (path / name for name in names if is_table_file(Path(name).as_posix()))
    files = list(filter(Path.is_file, entries))
    if not files:
        raise TableError(f"{path} is a folder without files of a table.")
    return files


def find_partition_keys(relative_path: str) -> dict[str, str]:
    """Return the subfolders `key=value` as text. Left to itself, Arrow reads dx=0389 as 389."""
    found = re.findall(r"([^/=]+)=(?:__HIVE_DEFAULT_PARTITION__|([^/]*))/", relative_path)
    return {unquote(key): unquote(value) for key, value in found}


def refuse_transactional_table(folder: str, expand_glob: Callable[[str], Any]) -> None:
    """Refuse a folder of a Delta, Hudi or Iceberg table."""
    root = re.sub(r"(/[^/]+=[^/]*)*/*$", "", folder)  # without the partitions' folders
    for log, kind in TABLE_LOGS.items():
        roots = {root, root.removesuffix("/data")} if kind == "Iceberg" else {root}
        if any(expand_glob(f"{glob.escape(path)}/{log}") for path in roots):
            raise TableError(
                f"{folder} belongs to a {kind} table, whose folder also holds superseded rows. "
                f"Export it as plain Parquet, or read it with a {kind} library and pass the frame."
            )
