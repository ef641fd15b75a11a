"""Under scripts/sanitize, the checks are really there."""

import os
import subprocess
import sys

import pytest

OVERRUN = """
import numpy as np
from tagited._kernels import Rows, likelihood
rows = Rows(np.array([0, 1]), np.array([[300]], np.int32), np.ones(1), np.array([0]), 300)
likelihood(rows, np.ones((300, 4)), np.ones((1, 4)), 1)
"""


@pytest.mark.skipif("libasan" not in os.environ.get("LD_PRELOAD", ""), reason="scripts/sanitize")
def test_a_read_just_past_the_table_is_caught(tmp_path):
    result = subprocess.run([sys.executable, "-c", OVERRUN], cwd=tmp_path, capture_output=True)
    assert b"heap-buffer-overflow" in result.stderr
