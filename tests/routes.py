"""One random cohort, and the many ways in which its tables reach the library."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = ["id", "dx", "drug_concept_id"]
OUTCOMES = ["stay", "cost", "tier"]
NUMBERS = ["id", "drug_concept_id", "n", "stay"]
GROUPS = {
    "0389": "038",
    "25000": "250",
    "25001": "250",
    "E9342": "E934",
    "E8497": "E849",
    "NA": "NA",
}


def random_cohort(seed):
    """Return events and patients as lists by column, and the `contents` that they must give."""
    rng = np.random.default_rng(seed)
    everyone = [*rng.choice(3000, 40, replace=False).tolist(), 100_000]
    events = {
        "id": [*everyone[5:], *rng.choice([*everyone[5:], None], 200).tolist()],
        "dx": rng.choice([*GROUPS, None], 236).tolist(),
        "drug_concept_id": rng.choice([0, 7, 80, 1503297, None], 236).tolist(),
        "n": rng.integers(4, size=236).tolist(),
    }
    patients = {
        "id": rng.permutation(everyone[:-3]).tolist(),
        "stay": rng.choice([0, 1, None], 38).tolist(),
        "cost": (rng.integers(10_000, size=38) / 8).tolist(),
        "tier": rng.choice(["low", "mid", "top", None], 38).tolist(),
    }
    cells = Counter()
    for patient, dx, drug, n in zip(*events.values(), strict=True):
        if patient is not None and dx and drug and n:
            cells[str(patient), GROUPS[dx], str(drug)] += n
    outcomes = {str(patient): (None,) * 3 for patient in everyone}
    outcomes |= {str(p): tuple(values) for p, *values in zip(*patients.values(), strict=True)}
    return events, patients, (dict(cells), outcomes)


def contents(X, targets):
    """Return each cell's count and each patient's outcomes, by name."""
    cells = zip(*(map(str, X.labels[m][X.coords[:, m]]) for m in range(X.ndim)), strict=True)
    columns = [
        [v if v == v else None for v in target.values.tolist()] for target in targets.values()
    ]
    outcomes = dict(zip(X.ids, zip(*columns, strict=True), strict=True)) if targets else {}
    return dict(zip(cells, X.counts.tolist(), strict=True)), outcomes


def typed(table, number=pa.int64(), text=pa.string()):  # noqa: B008
    def column(name, values):
        if name in NUMBERS and pa.types.is_decimal(number):
            return pa.array([None if v is None else Decimal(v) for v in values], number)
        array = pa.array(values)
        return (
            array.cast(number) if name in NUMBERS else array if name == "cost" else array.cast(text)
        )

    return pa.table({name: column(name, values) for name, values in table.items()})


def parquet(*types):
    def write(table, path):
        pq.write_table(typed(table, *types), path.with_suffix(".parquet.gzip"))
        return path.with_suffix(".parquet.gzip")

    return write


def csv(number=str, null="", separator=","):
    def write(table, path):
        def spelled(name, value):
            if value is None:
                return "" if name == "dx" and null != "\\N" else null
            return number(value) if name in NUMBERS else str(value)

        columns = [[name, *(spelled(name, v) for v in values)] for name, values in table.items()]
        path.write_text("\n".join(map(separator.join, zip(*columns, strict=True))))
        return path

    return write


def mixed_objects(table, _):
    """Text in the first rows and numbers later, and bytes as pandas.read_sas gives them."""
    frame = pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in table.items()})
    frame.loc[:120, "id"] = [v if v is None else str(v) for v in frame.loc[:120, "id"]]
    for name in {"dx", "tier"} & set(table):
        frame[name] = [(value or "").ljust(6).encode() for value in table[name]]
    return frame


ROUTES = {
    "csv": csv(),
    "csv by pandas": csv(lambda value: str(float(value))),
    "csv by R": csv(lambda value: str(value).replace("100000", "1e+05"), "NA"),
    "csv by MySQL": csv(null="\\N", separator="\t"),
    "csv by Oracle": csv(lambda value: f"{value:.10f}", "NULL"),
    "parquet": parquet(),
    "parquet of floats": parquet(pa.float64(), pa.large_string()),
    "parquet of float32": parquet(pa.float32(), pa.dictionary(pa.int8(), pa.string())),
    "parquet of decimals": parquet(pa.decimal128(38, 10), pa.binary()),
    "parquet of text": parquet(pa.string()),
    "pandas": lambda table, _: pd.DataFrame(table),
    "pandas, nullable": lambda table, _: pd.DataFrame(table).convert_dtypes().set_index("id"),
    "pandas of categories": lambda table, _: pd.DataFrame(table).astype("category"),
    "pandas of objects": mixed_objects,
    "polars": lambda table, _: pl.DataFrame(table),
    "polars of decimals": lambda table, _: pl.from_arrow(typed(table, pa.decimal128(20, 4))),
    "arrow": lambda table, _: typed(table, pa.uint32(), pa.string_view()),
    "dict": lambda table, _: table,
}
