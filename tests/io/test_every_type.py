"""One cohort, in every type of every format and container, gives one tensor and one outcome."""

import datetime
import uuid
import zipfile
from collections import Counter
from decimal import Decimal
from itertools import cycle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
import xlwt
from odf import opendocument, text
from odf import table as odf_table

from tagited.io import Events, Outcome, Table, build_cohort

INDEX = datetime.datetime(2023, 12, 31, 12, 30)
N_ROWS = 120


def draw_rows(seed):
    """Return columns of plain Python values. Amounts like 1.125 could pass for thousands."""
    rng = np.random.default_rng(seed)
    minutes = rng.integers(-40 * 1440, 40 * 1440, N_ROWS).tolist()
    minutes[:4] = [0, 1, -1, 600]
    times = [INDEX + datetime.timedelta(minutes=n) for n in minutes]
    return {
        "id": rng.integers(1, 13, N_ROWS).tolist(),
        "dx": rng.choice(["0389", "389", "250.00", "É11", "NA"], N_ROWS).tolist(),
        "drug": rng.choice([7, 80, 1503], N_ROWS).tolist(),
        "day": [time.date() for time in times],
        "at": times,
        "n": rng.choice([1.125, 2.0, 1200.5], N_ROWS).tolist(),
        "paid": (rng.integers(-500, 90_000, N_ROWS) / 100).tolist(),
    }


def expect(rows):
    cells = Counter()
    costs = Counter()
    for patient, dx, drug, day, at, n, paid in zip(*rows.values(), strict=True):
        if INDEX - datetime.timedelta(30) < at <= INDEX:
            cells[patient, dx, str(drug)] += n
        if 0 < (day - INDEX.date()).days <= 30:
            costs[patient] += Decimal(str(paid))
    return dict(cells), {patient: float(costs[patient]) for patient, _, _ in cells}


def read(source):
    cohort = build_cohort(
        Events(source, patient="id", date="at", codes=["dx", "drug"], count="n"),
        index_date=INDEX,
        observation_days=30,
        outcome=Outcome(source, patient="id", date="day", amount="paid"),
        prediction_days=30,
        follow_up_end="2025-01-01",
    )
    X = cohort.X
    ids = [uuid.UUID(key).int if "-" in key else int(key) for key in X.ids]
    keys = [(ids[p], X.labels[1][d], X.labels[2][m]) for p, d, m in X.coords]
    costs = cohort.targets["outcome"].values.tolist()
    return dict(zip(keys, X.counts.tolist(), strict=True)), dict(zip(ids, costs, strict=True))


def cast(*types):
    return [lambda values, kind=kind: pa.array(values).cast(kind) for kind in types]


def as_decimals(*types):
    return [lambda v, kind=kind: pa.array([Decimal(str(x)) for x in v], kind) for kind in types]


def in_zone(zone):
    return lambda values: pa.array(pd.DatetimeIndex(values).tz_localize(zone))


TEXTS = cast(pa.string(), pa.large_string())
TEXTS += [lambda v, k=k: pa.array(map(str, v), k) for k in (pa.string_view(), pa.binary())]
TEXTS += [lambda v: pa.array([str(x).encode() for x in v], pa.large_binary())]
TEXTS += [lambda v: pa.array(v).dictionary_encode()]
DECIMALS = as_decimals(pa.decimal128(9, 3), pa.decimal128(38, 10), pa.decimal256(50, 3))
FRACTIONS = [*cast(pa.float32(), pa.float64(), pa.string()), *DECIMALS]
WHOLES = cast(pa.int16(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64(), pa.float16())
ARROW_TYPES = {
    "id": [
        *cast(pa.int8(), pa.uint8()),
        lambda v: pa.array([uuid.UUID(int=n).bytes for n in v], pa.uuid()),
        *WHOLES,
        *FRACTIONS,
        *TEXTS,
    ],
    "dx": TEXTS,
    "drug": [*WHOLES, *FRACTIONS, *TEXTS],
    "day": [
        *cast(pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns", "UTC"), pa.string()),
        lambda v: pa.array([int(f"{day:%Y%m%d}") for day in v]),
        lambda v: pa.array([float(f"{day:%Y%m%d}") for day in v]),
        lambda v: pa.array(v).dictionary_encode(),
    ],
    "at": [
        *cast(*map(pa.timestamp, ["s", "ms", "us", "ns"]), pa.string()),
        *map(in_zone, ["UTC", "Asia/Kolkata", datetime.timezone(datetime.timedelta(hours=-5))]),
    ],
    "n": FRACTIONS,
    "paid": FRACTIONS,
}
N_VARIANTS = max(map(len, ARROW_TYPES.values()))


def to_arrow(rows, variant):
    """Over all variants, each column takes each of its types."""
    return pa.table({n: kinds[variant % len(kinds)](rows[n]) for n, kinds in ARROW_TYPES.items()})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 50)


def write_xlsx(rows, path):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        sheet = book.add_worksheet()
        for place, (name, values) in enumerate(rows.items()):
            sheet.write_column(2, place + 1, [name, *values])


def write_xls(rows, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    for place, (name, values) in enumerate(rows.items()):
        for number, value in enumerate([name, *values]):
            is_date = isinstance(value, datetime.date)
            sheet.write(number, place, value, DATE_STYLE if is_date else xlwt.Style.default_style)
    book.save(path)


DATE_STYLE = xlwt.easyxf(num_format_str="DD/MM/YY")


def write_ods(rows, path):
    book = opendocument.OpenDocumentSpreadsheet()
    sheet = odf_table.Table(name="rows")
    for values in [list(rows), *zip(*rows.values(), strict=True)]:
        row = odf_table.TableRow()
        for value in values:
            if isinstance(value, datetime.date):
                cell = odf_table.TableCell(valuetype="date", datevalue=value.isoformat())
            elif isinstance(value, str):
                cell = odf_table.TableCell(valuetype="string")
                cell.addElement(text.P(text=value))
            else:
                cell = odf_table.TableCell(valuetype="float", value=value)
            row.addElement(cell)
        sheet.addElement(row)
    book.spreadsheet.addElement(sheet)
    book.save(path)


def mix(rows):
    """Spell every third cell as text, as someone in Germany would type it."""

    def spell(value):
        if isinstance(value, datetime.date):
            return f"{value:%d.%m.%Y}" + f" {value:%H:%M}" * isinstance(value, datetime.datetime)
        return f"{value:.4f}".replace(".", ",") if isinstance(value, float) else str(value)

    return {
        name: [spell(v) if as_text else v for v, as_text in zip(values, cycle([0, 0, 1]))]
        for name, values in rows.items()
    }


def write_stata(rows, path, version):
    frame = pd.DataFrame(rows).astype({"id": "int8", "drug": "int16", "n": "float32"})
    frame = frame.astype({"day": "datetime64[s]"})
    labels = {"paid": {0: "None"}, "n": {2: "A pair"}}
    dates = {"day": "td", "at": "tc"}
    frame.to_stata(path, version=version, convert_dates=dates, value_labels=labels)


def write_with_formats(write, formats, per_second):
    def write_file(rows, path):
        days = [(day - datetime.date(1960, 1, 1)).days for day in rows["day"]]
        times = [(at - datetime.datetime(1960, 1, 1)).total_seconds() for at in rows["at"]]
        frame = pd.DataFrame(rows | {"day": days, "at": np.multiply(times, per_second)})
        write(frame, path, variable_format=dict(zip(["day", "at"], formats, strict=True)))

    return write_file


FILES = {
    "plain.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path, index=False),
    "german.csv": lambda rows, path: pd.DataFrame(rows).to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", encoding="utf-8-sig"
    ),
    "wide.tsv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep="\t", encoding="utf-16"),
    "plain.parquet": lambda rows, path: pq.write_table(pa.table(rows), path),
    "spark.parquet": lambda rows, path: pq.write_table(
        pa.table(rows), path, use_deprecated_int96_timestamps=True, store_schema=False
    ),
    "plain.feather": lambda rows, path: pyarrow.feather.write_feather(pa.table(rows), path),
    "plain.arrows": lambda rows, path: write_stream(pa.table(rows), path),
    "typed.xlsx": write_xlsx,
    "mixed.xlsx": lambda rows, path: write_xlsx(mix(rows), path),
    "typed.xls": write_xls,
    "mixed.xls": lambda rows, path: write_xls(mix(rows), path),
    "typed.ods": write_ods,
    "mixed.ods": lambda rows, path: write_ods(mix(rows), path),
    "old.dta": lambda rows, path: write_stata(rows, path, 114),
    "new.dta": lambda rows, path: write_stata(rows, path, 118),
    "styled.dta": write_with_formats(pyreadstat.write_dta, ["%tdDD/NN/CCYY", "%tcHH:MM"], 1000),
    "styled.xpt": write_with_formats(pyreadstat.write_xport, ["WORDDATE18.", "DATEAMPM."], 1),
    "old.xpt": lambda rows, path: pyreadstat.write_xport(
        pd.DataFrame(rows), path, file_format_version=5
    ),
}
FRAMES = {
    "dict": lambda rows: rows,
    "dict of mixed cells": mix,
    "dict of arrays": lambda rows: {
        n: np.asarray(v) for n, v in pa.table(rows).to_pandas().items()
    },
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda rows: pd.DataFrame(rows).convert_dtypes().set_index("id"),
    "pandas of categories": lambda rows: pd.DataFrame(rows).astype("category"),
    "pandas of mixed cells": lambda rows: pd.DataFrame(mix(rows)),
    "polars": pl.DataFrame,
    "polars, lazy": lambda rows: pl.LazyFrame(rows).cast({"dx": pl.Categorical}),
    "duckdb": lambda rows: duckdb.connect().from_arrow(pa.table(rows)),
    "arrow of rare types": lambda rows: pa.table(
        rows
        | {"n": as_decimals(pa.decimal32(9, 3))[0](rows["n"])}
        | {"dx": pc.run_end_encode(pa.array(rows["dx"]))}
    ),
    "halves in other types": lambda rows: [to_arrow(rows, 5)[:15], to_arrow(rows, 6)[15:]],
}


def pack(path, container):
    if container == "zip":
        with zipfile.ZipFile(path.with_name("all.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
        return archive.filename
    if container == "none" or path.suffix == ".parquet":
        return path
    with pa.output_stream(f"{path}.{container}") as stream:
        stream.write(path.read_bytes())
    return f"{path}.{container}"


def check(seed, make_source):
    rows = draw_rows(seed)
    for part in (rows, {name: values[:30] for name, values in rows.items()}):
        assert read(Table(make_source(part), dayfirst=True)) == expect(part)


@pytest.mark.parametrize("container", ["none", "gz", "bz2", "zst", "zip"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_in_every_container(tmp_path, name, container):
    def write(rows):
        FILES[name](rows, str(tmp_path / name))
        return pack(tmp_path / name, container)

    check(len(name + container), write)


@pytest.mark.parametrize("name", FRAMES)
def test_every_kind_of_frame(name):
    check(len(name), FRAMES[name])


@pytest.mark.parametrize("variant", range(N_VARIANTS))
@pytest.mark.parametrize(
    "holder", ["frame", "pandas", "parquet", "bare parquet", "folder", "arrow"]
)
def test_every_type_of_arrow(tmp_path, holder, variant):
    def hold(rows):
        table = to_arrow(rows, variant)
        path = Path(tmp_path, str(len(table)))
        if holder == "frame":
            return table
        if holder == "pandas":
            return table.to_pandas(types_mapper=pd.ArrowDtype)
        if holder == "arrow":
            pyarrow.feather.write_feather(table, f"{path}.arrow")
            return f"{path}.arrow"
        if holder == "folder":
            for half, part in enumerate([table[:15], table[15:]]):
                (path / f"half={half}").mkdir(parents=True)
                pq.write_table(part, path / f"half={half}" / "part-0")
            return path
        # Without Arrow's schema, Parquet keeps the instant of a time but not its zone.
        if holder == "bare parquet":
            table = table.set_column(4, "at", pa.array(rows["at"]))
        pq.write_table(table, f"{path}.parquet", store_schema=holder == "parquet")
        return f"{path}.parquet"

    check(variant, hold)
