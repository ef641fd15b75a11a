"""Which rows a named positive class takes in."""

import numpy as np
import pandas as pd
import pytest

from tagited.io import Table, TableError, read_events


def read_outcome(cells, positive, missing=()):
    rows = pd.DataFrame({"id": range(len(cells)), "dx": "a", "y": cells})
    cohort = read_events(rows, ["id", "dx"])
    return cohort.with_labels(Table(rows, missing=missing), "y", positive=positive).targets["y"]


@pytest.mark.parametrize(
    ("cells", "positive", "expected"),
    [
        (["F", "N", "Y"], "F", [1, 0, 0]),
        (["F", "N"], "N", [0, 1]),
        (["No", "N", "Yes"], "No", [1, 1, 0]),
        (["None", "Mild", "Severe"], "None", [1, 0, 0]),
        (["Unknown", "Mild", "Severe"], "Severe", [np.nan, 0, 1]),
    ],
)
def test_the_positive_class_takes_in_its_synonyms_and_no_other(cells, positive, expected):
    np.testing.assert_array_equal(read_outcome(cells, positive).values, expected)


def test_none_among_classes_may_be_a_class_or_unknown():
    cells = ["None", "Mild", "Severe"]
    with pytest.raises(TableError, match="set `missing`"):
        read_outcome(cells, "Severe")
    np.testing.assert_array_equal(read_outcome(cells, "Severe", ["None"]).values, [np.nan, 0, 1])


def test_a_positive_class_that_no_row_has_is_named():
    with pytest.raises(TableError, match="cannot be 'z'"):
        read_outcome(["a", "b", "c"], "z")
