import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pyttb
import scipy.sparse
import sparse
from cohorts import with_codes

from tagited import CountTensor
from tagited._tensor import as_tensor

EVENTS = {
    "id": ["b", "a", "b", "b", "c"],
    "diagnosis": ["0117", "117", "0117", "250.0", "250.00"],
    "medicine": ["NA", "None", "NA", "NA", "None"],
    "n": [1, 2, 3, 4, 5],
}
MODES = ["id", "diagnosis", "medicine"]
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


def dense(X):
    array = np.zeros(X.shape)
    array[tuple(X.coords.T)] = X.counts
    return array


@pytest.fixture
def labelled():
    return CountTensor.from_frame(pd.DataFrame(EVENTS), MODES, "n")


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_duplicates_add_and_zeros_vanish(order):
    rng = np.random.default_rng(order)
    coords = rng.integers(0, 3, (200, order))
    counts = rng.integers(0, 3, 200)
    expected = np.zeros((3,) * order)
    np.add.at(expected, tuple(coords.T), counts)
    X = CountTensor(coords, counts, expected.shape)
    np.testing.assert_array_equal(X.coords, np.argwhere(expected))
    np.testing.assert_array_equal(dense(X), expected)
    np.testing.assert_array_equal(X.events, expected.reshape(3, -1).sum(1))


def test_a_shape_too_large_for_a_flat_index_still_sorts():
    top = 69_999
    X = CountTensor([[top] * 4, [0, top, 0, 1], [top] * 4], [1, 2, 3], (70_000,) * 4)
    assert X.coords.tolist() == [[0, top, 0, 1], [top] * 4]
    assert X.counts.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("coords", "counts", "shape", "message"),
    [
        ([[0, 0], [1, -1]], [1, 1], None, r"negative: entry 1 at \(1, -1\)"),
        ([[0, 0], [1, 2]], [1, 1], (2, 2), r"out of range.*entry 1 at \(1, 2\)"),
        ([[0, 0.5]], [1], None, "not whole: entry 0"),
        ([[0, 0], [1, 1]], [1, np.nan], None, "NaN or infinite: entry 1"),
        ([[0, 0], [1, 1]], [np.inf, 1], None, "NaN or infinite: entry 0"),
        ([[0, 0], [1, 1]], [1, -2], None, "Negative.*entry 1.*count -2"),
        ([[0, 0]], [1e300], None, "above the limit"),
        ([[0, 2**40]], [1], None, "size must be"),
        ([[0], [1]], [1, 1], None, "order >= 2"),
        ([[0, 0]], [1, 1], None, "one value for each"),
        ([[0, 0]], [1], (1, 1, 1), "does not fit"),
        (np.empty((0, 3)), [], None, "no events"),
    ],
)
def test_bad_entries_are_named(coords, counts, shape, message):
    with pytest.raises(ValueError, match=message):
        CountTensor(coords, counts, shape)


@pytest.mark.parametrize("frame", FRAMES)
def test_frames_keep_codes_as_typed(frame):
    X = CountTensor.from_frame(frame(EVENTS), MODES, "n")
    assert [list(labels) for labels in X.labels] == [
        ["a", "b", "c"],
        ["0117", "117", "250.0", "250.00"],
        ["NA", "None"],
    ]
    assert X.coords.tolist() == [[0, 1, 1], [1, 0, 0], [1, 2, 0], [2, 3, 1]]
    assert X.counts.tolist() == [2, 4, 4, 5]


@pytest.mark.parametrize("frame", FRAMES)
def test_bad_frames_name_the_column(frame):
    with pytest.raises(ValueError, match="no column 'drug'"):
        CountTensor.from_frame(frame(EVENTS), ["id", "drug"])
    with pytest.raises(ValueError, match="row 2: medicine '' is no value"):
        CountTensor.from_frame(frame(EVENTS | {"medicine": ["a", None, "a", "a", "a"]}), MODES)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        scipy.sparse.coo_array,
        sparse.COO,
        sparse.GCXS,
        lambda array: pyttb.tensor(array.astype(float)).to_sptensor(),
    ],
)
@pytest.mark.parametrize("shape", [(4, 5), (4, 3, 5)])
def test_other_libraries_arrays(convert, shape):
    array = np.random.default_rng(0).poisson(0.5, shape)
    np.testing.assert_array_equal(dense(as_tensor(convert(array))), array)


@pytest.mark.parametrize(
    "rows", [[2, 0, 2], slice(1, None), np.array([True, False, True]), [], [-1]]
)
def test_row_selection_follows_numpy(labelled, rows):
    for selected in (labelled[rows], labelled[rows, ...], labelled[rows, :]):
        np.testing.assert_array_equal(dense(selected), dense(labelled)[rows])
        np.testing.assert_array_equal(selected.labels[0], labelled.labels[0][rows])


def test_selecting_codes_is_refused(labelled):
    with pytest.raises(IndexError, match="patients only"):
        labelled[:, 0]


def test_reindex_gives_unknown_patients_empty_rows(labelled):
    assert labelled.reindex(["c", "new", "b"]).events.tolist() == [5, 0, 8]


def test_with_codes_moves_known_codes_and_drops_the_rest(labelled):
    X = with_codes(labelled, [["250.0", "x", "117"], ["None", "NA"]])
    assert X.shape == (3, 3, 2)
    assert X.coords.tolist() == [[0, 2, 0], [1, 0, 1]]


def test_code_totals(labelled):
    array = dense(labelled)
    expected = np.hstack([array.sum(2), array.sum(1)])
    np.testing.assert_array_equal(labelled.code_totals().toarray(), expected)


@pytest.mark.parametrize("frame", [*FRAMES, dict, lambda t: pd.DataFrame(t).set_index("id")])
def test_covariates_join_by_id_and_follow_selection(labelled, frame):
    table = frame({"id": ["c", "z", "a"], "age": [70, 1, None], "sex": [None, "x", "F"]})
    covariates = labelled.with_covariates(table)[[2, 1, 0]].covariates
    np.testing.assert_array_equal(covariates["age"], [70, np.nan, np.nan])
    assert covariates["sex"].tolist() == [None, None, "F"]
    assert not labelled.covariates


def test_covariates_by_position_need_a_row_each(labelled):
    assert labelled.with_covariates([[1], [2], [3]]).covariates["x0"].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="2 rows, not 3"):
        labelled.with_covariates({"age": [1, 2]})


def test_side_matrix_joins_by_id_and_follows_selection(labelled):
    side = CountTensor([[0, 0], [1, 1]], [7, 9], labels=[["c", "a"], ["p", "q"]])
    assert dense(labelled.with_side(side)[[2, 1, 0]].side).tolist() == [[7, 0], [0, 0], [0, 9]]


def test_a_mistyped_covariate_is_refused():
    X = CountTensor([[0, 0], [1, 0]], [1, 1])
    with pytest.raises(ValueError, match="no column 'zipp'"):
        X.with_covariates({"zip": [2139, 10001]}, text="zipp")


def test_every_part_of_a_side_is_added():
    first, second, third = (
        CountTensor([[0, 0], [1, 0]], [n, n], modes=["id", mode])
        for n, mode in enumerate(["dx", "rx", "lab"], 1)
    )
    parts = first.with_side(second.with_side(third)).parts
    assert [part.events[0] for part in parts] == [1, 2, 3]


def test_a_wide_arrow_table_names_its_codes():
    table = pytest.importorskip("pyarrow").table({"I10": [1, 0], "E11": [2, 3]})
    assert as_tensor(table).labels[1].tolist() == ["I10", "E11"]
