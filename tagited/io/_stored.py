"""Files as bytes: plain, compressed or in a zip, and the paths that name them."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from .._files import INSIDE
from .._tensor import TableError

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# Real tables pack 5 to 50 times, and a wide one of zeros 200. Small ones do no harm at any ratio.
MAX_PACKING, HARMLESS_BYTES = 300, 1 << 28
MAX_HELD_BYTES = 1 << 33  # of a file that can only be read whole, in memory
PIECE_BYTES = 1 << 24
# What editors and macOS leave beside a file, and what `Cohort.write` does.
LITTER = re.compile(r"(^|/)(\.|~\$|__MACOSX/)[^/]*$|\.rollup\.json$")


@dataclass(frozen=True)
class Stored:
    """A file, or one member of a zip."""

    path: Path
    member: zipfile.ZipInfo | None = None

    def __str__(self) -> str:
        return f"{self.path}{INSIDE}{self.member.filename}" if self.member else str(self.path)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(Path(str(self)).suffix.lower())

    @property
    def suffix(self) -> str:
        """That of the format, as .csv is of claims.CSV.gz."""
        name = Path(str(self).lower())
        return Path(name.stem).suffix if self.compression else name.suffix

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """Yield the unpacked bytes as a stream. Its reader must `check_unpacked` as it goes."""
        with ExitStack() as stack:
            if self.member is None:
                file = stack.enter_context(pa.OSFile(str(self.path)))
            else:
                self.check_unpacked(self.member.file_size)
                try:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    file = stack.enter_context(archive.open(self.member))
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise TableError(f"{self} must be unpacked first: {error}") from error
            yield pa.input_stream(file, compression=self.compression)

    def whole(self) -> bytes:
        pieces = list[bytes]()
        with self.opened() as stream:
            while piece := stream.read(PIECE_BYTES):
                pieces.append(piece)
                self.check_unpacked(sum(map(len, pieces)), is_held=True)
        return b"".join(pieces)

    def check_unpacked(self, n_bytes: int, is_held: bool = False) -> None:
        packed = self.member.compress_size if self.member else self.path.stat().st_size
        if n_bytes > max(MAX_PACKING * packed, HARMLESS_BYTES):
            raise TableError(
                f"{self} unpacks to more than the limit of {MAX_PACKING} times its size. If it "
                "really is a table, unpack it first, or save it as CSV."
            )
        if is_held and n_bytes > MAX_HELD_BYTES:
            raise TableError(
                f"{self} unpacks to more than the limit of {MAX_HELD_BYTES >> 30} GiB. Unpack it "
                "first, or save it as CSV or Parquet."
            )

    def members(self) -> list["Stored"]:
        """Return a zip's files."""
        with zipfile.ZipFile(self.path) as archive:
            filled = [each for each in archive.infolist() if each.file_size]
        return [Stored(self.path, each) for each in filled if not LITTER.search(each.filename)]


def matching_paths(source: str | os.PathLike) -> tuple[list[Path], str | None]:
    """Return the files that a path or a glob names, and the sheet or member after its `::`."""
    text, inner = os.fspath(Path(source).expanduser()), None
    if INSIDE in text and not Path(text).exists():
        text, inner = text.split(INSIDE, 1)
    found = [] if Path(text).exists() else sorted(glob.glob(text, recursive=True))  # noqa: PTH207
    tables = [path for path in found if not LITTER.search(Path(path).as_posix())]
    return list(map(existing_path, tables or [text])), inner


def existing_path(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (path.is_file() or path.is_dir()):
        raise TableError(f"{path} is a pipe or a device. Save the table to a file first.")
    return path
