"""Past a column's first thousand ids, Arrow spells them. They must give the same keys."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tagited.io import Events, SameVisit, TableError, build_cohort

FIRST = list(range(2, 1502))


def pair(left, right):
    tables = []
    for mode, visits in ("dx", left), ("rx", right):
        n = len(visits)
        rows = {"id": ["a"] * n, "day": ["2024-01-01"] * n, "visit": visits, mode: ["x"] * n}
        tables.append(Events(rows, patient="id", date="day", visit="visit", codes=mode))
    return build_cohort(
        tables, pairing=SameVisit("pair"), index_date="2024-01-01", observation_days=1
    )


@pytest.mark.parametrize(
    ("ids", "last"),
    [
        (pa.array([*FIRST, None, 2**62 + 1]), str(2**62 + 1)),
        (np.array([*FIRST, np.nan, 10**15 + 1]), str(10**15 + 1)),
        ([*FIRST, None, 2**70 + 1], str(2**70 + 1)),
        ([*FIRST, None, True], "true"),
        ([*FIRST, None, "V1"], "V1"),
        ([*FIRST, None, Decimal("9000.00")], "9000"),
        ([*map(str, FIRST), None, " 9000.0 "], "9000"),
        ([*map(str, FIRST), "NULL", b"V1"], "V1"),
    ],
)
def test_ids_of_any_type_pair_with_their_text(ids, last):
    cohort = pair(ids, [*map(str, FIRST), last])
    assert cohort.X.counts.tolist() == [len(FIRST) + 1]
    assert cohort.account.left_out == {"no visit": 1}


@pytest.mark.parametrize(("dtype", "too_large"), [(np.float64, 2**53), (np.float32, 2**24)])
def test_a_float_that_may_have_lost_digits_is_refused(dtype, too_large):
    with pytest.raises(TableError, match=r"row 1501: .* has lost digits"):
        pair(np.array([*FIRST, too_large], dtype), FIRST)


def test_bytes_that_are_not_text_are_refused():
    with pytest.raises(TableError, match="'visit' holds bytes that are not UTF-8"):
        pair([b"V1", b"V2", b"\xff"], ["V1"])


@pytest.mark.parametrize("order", [1, -1])
def test_visits_with_nothing_to_pair_count_the_same_in_either_table(order):
    diagnoses = {"id": ["a"], "day": ["2023-01-01"], "visit": ["v1"], "dx": ["E11"]}
    drugs = {"id": ["a"] * 4, "day": ["2023-01-01"] * 4, "drug": ["x"] * 4}
    drugs["visit"] = ["v1", "v2", "v3", "v4"]
    tables = [
        Events(table, patient="id", date="day", codes=mode, visit="visit")
        for table, mode in [(diagnoses, "dx"), (drugs, "drug")][::order]
    ]
    cohort = build_cohort(
        tables, index_date="2023-12-31", observation_days=365, pairing=SameVisit("visit")
    )
    [set_aside] = [step for step in cohort.account.steps if step.what.startswith("set aside")]
    assert set_aside.count == 3
