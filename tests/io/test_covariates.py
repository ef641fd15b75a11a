"""A covariate means the same by a cohort and by a tensor, in a small table and a large one."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from tagited import TaGiTeDRegressor
from tagited.io import TableError, read_events

NAN = np.nan


def by_cohort(cohort, table, **options):
    return cohort.with_covariates(table, **options).X


def by_tensor(cohort, table, **options):
    return cohort.X.with_covariates(table, **options)


@pytest.fixture(params=[by_cohort, by_tensor])
def join(request):
    def join_values(values, frame=dict, **options):
        ids = list(range(100, 100 + len(values)))
        cohort = read_events({"id": ids, "dx": [n % 3 for n in ids]}, ["id", "dx"])
        return request.param(cohort, frame({"id": ids, "v": values}), **options)

    return join_values


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["71", "NA"], [71, NAN]),
        (["1,200.5", "unknown", "#N/A", "(null)"], [1200.5, NAN, NAN, NAN]),
        (["TRUE", "false"], [1, 0]),
        (["NA", ""], [NAN, NAN]),
        ([True, None], [1, NAN]),
        (["F", "f", "NULL", "None", "Na"], ["F", "F", None, "None", "Na"]),
        (["02134", "10001"], ["02134", "10001"]),
    ],
)
def test_both_routes_read_a_column_alike(join, frame, values, expected):
    assert_array_equal(join(values, frame).covariates["v"], expected)


@pytest.mark.parametrize("n_words", [1, 500])
def test_numerals_beside_words_are_categories_only_if_declared(join, n_words):
    values = [*map(str, range(25))] * 12 + ["UNK"] * n_words
    with pytest.raises(TableError, match=r"row 301: v 'UNK' is not a number.*set `text`"):
        join(values)
    X = join(values, text="v")
    model = TaGiTeDRegressor(2, guidance=0, max_iter=1).fit(X, np.arange(len(X)) % 7)
    assert "24" in model.model_.head.covariates[0].categories


def test_padded_numbers_can_be_declared_numbers(join):
    assert join(["07", "12"], numeric="v").covariates["v"].tolist() == [7, 12]


def test_a_column_that_counts_the_rows_is_refused_unless_declared(join):
    with pytest.raises(TableError, match=r"counts the rows.*`numeric`"):
        join(range(1, 31), pd.DataFrame)
    assert join(range(1, 31), pd.DataFrame, numeric="v").covariates["v"][-1] == 30


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_tensor_reads_frames_without_arrow(library):
    script = f"""if True:
        import sys
        class Absent:
            def find_spec(self, name, *_):
                if name == "pyarrow":
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent())
        from {library} import DataFrame
        from tagited import CountTensor
        X = CountTensor.from_frame(DataFrame({{"id": [2, 1], "dx": ["a", "b"]}}), ["id", "dx"])
        X = X.with_covariates(DataFrame({{"id": [2, 1], "age": ["71", "NA"]}}))
        X = X.with_side(DataFrame({{"id": [2, 1], "ecg": [3, 0]}}))
        print(X.covariates["age"].tolist(), X.side.events.tolist())
    """
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.stdout == "[nan, 71.0] [0.0, 3.0]\n", child.stderr
