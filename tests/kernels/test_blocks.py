"""How the work is cut up and shared out changes no result."""

import ast
import inspect
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from tagited import _kernels as kernels
from tagited._kernels import _passes, _rows, baseline
from tagited._kernels._dispatch import compiled


@pytest.fixture
def many_blocks(draw_case, monkeypatch):
    """A skewed problem with more blocks than one wave of four threads takes."""
    monkeypatch.setattr(_rows, "MIN_BLOCK_WORK", 32)
    monkeypatch.setattr(_rows, "BLOCK_WORK_PER_CODE", 1)
    monkeypatch.setattr(_passes, "DENSE_BLOCK_ROWS", 7)
    case = draw_case(0, 13, 3, lengths=np.random.default_rng(0).zipf(1.7, 600).clip(max=300) - 1)
    assert len(case.rows.bounds) > 4 * _rows.BLOCKS_PER_THREAD + 1
    return case


def every_result(case, dtype, n_threads):
    rows, stack, loadings = arguments = case.arguments(dtype)
    rng = np.random.default_rng(0)
    shape = (len(rows), 3)
    labels = rng.normal(size=(3, case.rank)), rng.normal(size=shape), rng.random(shape).round()
    return [
        *kernels.apportion(*arguments, 0.1, n_threads),
        kernels.likelihood(*arguments, n_threads),
        kernels.totals_by_code(rows, 0, rows.n_codes, n_threads).counts,
        kernels.matmul(rows, stack, n_threads),
        kernels.rmatmul(rows, loadings, n_threads),
        *kernels.multiplicative(*arguments, 3, 2, n_threads),
        kernels.project(*arguments, 0.1, 1e-3, 50, n_threads),
        kernels.proximal(
            loadings, loadings + 1, np.arange(3, dtype=np.int32), *labels, np.ones(shape), n_threads
        ),
    ]


@pytest.mark.parametrize("n_threads", [2, 4])
def test_threads_change_no_bit(many_blocks, dtype, n_threads):
    one, several = (every_result(many_blocks, dtype, n) for n in (1, n_threads))
    for expected, result in zip(one, several, strict=True):
        assert_array_equal(result, expected)


def test_the_length_of_waves_changes_no_bit(many_blocks, dtype, monkeypatch):
    long = every_result(many_blocks, dtype, 1)
    monkeypatch.setattr(_passes, "SUMS_BYTES", 0)
    monkeypatch.setattr(_rows, "SHORT_WAVE_SECONDS", 0)
    for expected, result in zip(long, every_result(many_blocks, dtype, 1), strict=True):
        assert_array_equal(result, expected)


def test_many_blocks_equal_one(many_blocks, monkeypatch):
    many = every_result(many_blocks, np.float64, 2)
    monkeypatch.setattr(_rows, "MIN_BLOCK_WORK", 10**9)
    monkeypatch.setattr(_passes, "DENSE_BLOCK_ROWS", 10**9)
    case = replace(many_blocks, rows=replace(many_blocks.rows))
    assert len(case.rows.bounds) == len(case.rows.fine_bounds) == 2
    for result, expected in zip(many, every_result(case, np.float64, 1), strict=True):
        assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    assert_allclose(many[1][:, :13], twins.apportion(case.rows, case.stack, case.loadings, 0)[1])


@pytest.mark.parametrize("seed", range(10))
def test_blocks_cover_each_row_once(draw_case, seed):
    rng = np.random.default_rng(seed)
    rows = draw_case(seed, 1, 2, rng.zipf(1.4, rng.integers(1, 200)).clip(max=20_000) - 1).rows
    for bounds in (rows.bounds, replace(rows, n_codes=10**6).bounds, rows.fine_bounds):
        assert (bounds[0], bounds[-1]) == (0, len(rows))
        assert (np.diff(bounds) > 0).all()


def test_a_large_table_takes_one_buffer_per_thread(many_blocks, monkeypatch):
    rows, stack, loadings = many_blocks.arguments(np.float64)
    stack = np.resize(stack, (10_000, stack.shape[1]))
    monkeypatch.setattr(_passes, "SUMS_BYTES", stack.nbytes)
    tracemalloc.start()
    try:
        kernels.apportion(rows, stack, loadings, 0.1, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * stack.nbytes  # the total, two buffers and the scratch


def test_the_stubs_name_the_compiled_arguments():
    stubs = list(Path(baseline.__file__).parent.glob("[a-z]*.pyi"))
    assert stubs
    for stub in stubs:
        module = getattr(compiled, stub.stem)
        for node in ast.parse(stub.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                kernel = getattr(module, node.name)
                [typed, *_] = getattr(kernel, "__signatures__", {"not fused": kernel}).values()
                names = inspect.signature(typed).parameters
                assert [argument.arg for argument in node.args.args] == list(names)
