import gzip
import tracemalloc

import numpy as np
import pytest

from tagited.io import TableError, read_tns

CLEAN = "# made up\n1 2 3 1.5\n\n4\t1 1  2  # twice\n4 1 1 3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_entries_start_at_one_and_add_up(tmp_path, encoding):
    path = tmp_path / "x.tns.gz"
    path.write_bytes(gzip.compress(CLEAN.replace("\n", "\r\n").encode(encoding)))
    X = read_tns(path)
    assert (X.shape, X.coords.tolist(), X.counts.tolist()) == (
        (4, 2, 3),
        [[0, 1, 2], [3, 0, 0]],
        [1.5, 5],
    )
    assert read_tns(path, shape=(9, 9, 9)).shape == (9, 9, 9)
    with pytest.raises(TableError, match=r"row 4: .* above the shape"):
        read_tns(path, shape=(3, 9, 9))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 1 1 1", "not a whole number from 1"),
        ("1.5 1 1 1", "not a whole number from 1"),
        ("2000000000 1 1 1", "above 30,000,000"),
        ("1 99999999999999999999999 1 1", "above 30,000,000"),
        ("1 1 1 -1", "has no count"),
        ("1 1 1 nan", "has no count"),
        ("1 1 1", "is not indices and a value"),
        ("1 1 x 1", "is not indices and a value"),
        ("1 " * 9000, "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_entry_is_named(tmp_path, line, cause):
    (tmp_path / "x.tns").write_text(f"{CLEAN}{line}\n1 1 1 1\n")
    with pytest.raises(TableError, match=rf"x\.tns, row 6: .*{cause}"):
        read_tns(tmp_path / "x.tns")


def test_a_few_entries_cannot_claim_millions_of_patients(tmp_path):
    (tmp_path / "x.tns").write_text("25000000 1 1\n")
    with pytest.raises(TableError, match="first index 25,000,000 but only 1 entries"):
        read_tns(tmp_path / "x.tns")


def test_mutated_files_give_a_tensor_or_a_clear_error_in_little_memory(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "x.tns"
    n_read = 0
    pieces = [b"", b"-", b"e9", b"999999999", b"9" * 30, b" ", b"\n", b"#", b"\0", b"\xff", b"inf"]
    path.write_text(CLEAN)
    read_tns(path)
    tracemalloc.start()
    try:
        for _ in range(200):
            data = bytearray(CLEAN.encode())
            for at in rng.integers(len(data), size=rng.integers(1, 4)):
                piece = pieces[rng.integers(len(pieces))] if rng.random() < 0.8 else rng.bytes(1)
                data[at : at + rng.integers(3)] = piece
            path.write_bytes(data)
            try:
                X = read_tns(path)
            except TableError:
                continue
            assert (X.coords < X.shape).all()
            assert (X.counts > 0).all()
            n_read += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 10 < n_read < 190
    assert peak < 100e6
