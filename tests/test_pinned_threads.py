"""Pinning OpenMP's threads changes no result."""

import os
import subprocess
import sys

import numpy as np
from cohorts import demo
from numpy.testing import assert_array_equal

from tagited import PoissonCP, TaGiTeDClassifier

SCRIPT = """
import sys
import numpy as np
from tagited import PoissonCP, TaGiTeDClassifier
from tagited.datasets import demo_cohort

cohort = demo_cohort(1500)
risks = TaGiTeDClassifier(n_threads=2).fit(cohort.X, cohort.y_binary).predict_proba(cohort.X)
weights = PoissonCP(3, max_iter=2, n_threads=2).fit(cohort.X).weights_
np.savez(sys.argv[1], risks=risks, weights=weights)
"""


def test_a_fit_on_pinned_threads_equals_one_on_a_single_thread(tmp_path):
    path = tmp_path / "pinned.npz"
    variables = os.environ | {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SCRIPT, path], env=variables, check=True, timeout=120)
    cohort = demo(1500)
    classifier = TaGiTeDClassifier(n_threads=1).fit(cohort.X, cohort.y_binary)
    decomposition = PoissonCP(3, max_iter=2, n_threads=1).fit(cohort.X)
    with np.load(path) as pinned:
        assert_array_equal(pinned["risks"], classifier.predict_proba(cohort.X))
        assert_array_equal(pinned["weights"], decomposition.weights_)
