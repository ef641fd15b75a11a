import pytest
from numpy.testing import assert_array_equal

from tagited.io import TableError, read_code_labels, read_events

EVENTS = {"id": ["a", "b", "b"], "dx": ["E11", "I10", "i10"]}


def test_a_side_matrix_joins_by_id_and_loses_no_patient():
    side = read_events({"id": ["c", "b", "b"], "test": ["ecg", "ecg", "ecg"]}, ["id", "test"])
    cohort = read_events(EVENTS, ["id", "dx"]).with_side(side)
    assert cohort.ids.tolist() == ["a", "b", "c"]
    assert (cohort.X.events.tolist(), cohort.X.side.events.tolist()) == ([1, 2, 0], [0, 2, 1])
    with pytest.raises(ValueError, match="side matrix first"):
        cohort.with_labels({"id": ["a", "b"], "y": [0, 1]}, "y").with_side(side)


def test_code_labels_join_by_code():
    X = read_events(EVENTS, ["id", "dx"]).X
    table = {"dx": ["Z00", "I10", "E11"], "chronic": ["no", "no", "yes"]}
    assert_array_equal(read_code_labels(table, X, "dx", "chronic").values, [1, 0, 0])
    partial = read_code_labels({"dx": ["E11"], "chronic": ["yes"]}, X, "dx", "chronic")
    assert partial.labeled.tolist() == [True, False, False]
    with pytest.raises(TableError, match="shares no dx"):
        read_code_labels({"dx": ["Z00"], "chronic": ["no"]}, X, "dx", "chronic")


def test_the_account_counts_codes_that_differ_only_in_case():
    assert "1 code of dx kept apart" in str(read_events(EVENTS, ["id", "dx"]).account)
