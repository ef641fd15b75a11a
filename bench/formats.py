"""Each format's reader beside its library's own time to read the file, at two sizes."""

import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyreadstat
import python_calamine

from tagited.io import Table, read_events
from tagited.io.formats import TableReader

from .tools import Options, best_time, table

MODES = ["patient", "diagnosis", "medicine"]


def events(n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    sizes = zip(MODES, "PDM", (n_rows // 50, 2000, 500), strict=True)
    return pd.DataFrame(
        {mode: np.char.add(a, rng.integers(n, size=n_rows).astype(str)) for mode, a, n in sizes}
    )


def write_zip(rows: pd.DataFrame, path: Path) -> None:
    rows.to_csv(path, index=False, compression={"method": "zip", "archive_name": "events.csv"})


def read_zip(path: Path) -> pa.Table:
    with zipfile.ZipFile(path) as archive:
        return pyarrow.csv.read_csv(archive.open("events.csv"))


def read_sheet(path: Path) -> list:
    book = python_calamine.load_workbook(path)
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python()


# By suffix: how to write the file, and how its library reads it.
FORMATS: dict[str, tuple[Callable[..., Any], Callable[[Path], Any]]] = {
    ".xlsx": (
        partial(pd.DataFrame.to_excel, index=False),
        read_sheet,
    ),
    ".dta": (pyreadstat.write_dta, pyreadstat.read_dta),
    ".xpt": (pyreadstat.write_xport, pyreadstat.read_xport),
    ".zip": (write_zip, read_zip),
    "DuckDB": (pd.DataFrame.to_parquet, lambda path: stream_of(path).to_arrow_table()),
}


def stream_of(path: Path) -> Any:
    return duckdb.read_parquet(str(path))


def table_at(path: Path) -> Any:
    return stream_of(path) if path.name.endswith("DuckDB") else path


def read_rows(path: Path) -> None:
    for _ in TableReader(Table(table_at(path)), MODES, "events").read(MODES):
        pass


def read_tensor(path: Path) -> None:
    read_events(table_at(path), MODES)


def rows(n_rows: int, folder: Path) -> Iterator[list[str]]:
    small = events(n_rows)
    large = events(10 * n_rows)
    for name, (write, theirs) in FORMATS.items():
        path = folder / f"events{name}"
        seconds = []
        for each in (small, large):
            write(each, path)
            seconds.append(
                [best_time(partial(f, path), 3) for f in (theirs, read_rows, read_tensor)]
            )
        (_, _, few), (library, reader, tensor) = seconds
        ratios = reader / library, tensor / library, tensor / few
        yield [name, f"{library:.2f} s", *(f"{ratio:.1f}" for ratio in ratios)]


def run(options: Options) -> None:
    n_rows = 200 if options.quick else 100_000
    header = "Format | Its library | Our reader, times that | To the tensor | That, over a tenth's"
    with tempfile.TemporaryDirectory() as folder:
        table(f"Reading {10 * n_rows:,} rows", header, rows(n_rows, Path(folder)))
