"""Seconds and bytes per pass on two one-thread Dask workers, beside two threads in one process.

python -m bench.cluster [--quick] [--scale N] [--repeats N] [--folder DIR]
python -m bench.cluster --agreement [--quick] [--dtype float64]
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

import tagited.dask
from tagited import CountTensor, PoissonCP, TaGiTeDClassifier
from tagited._tables.joins import find_positions
from tagited._tensor.operations import recode
from tagited.datasets import planted_cohort, planted_tensor

MODES = ["patient", "diagnosis", "medicine"]
RANK = 50
PASSES_PER_ITERATION = 10
ROWS_PER_FILE = 2_000_000
MAX_RATIO = 1.5
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
PATIENTS = 100_000_000  # for the estimate
WORKERS = 32
THREADS = 8
BYTES_PER_SECOND = 1.25e9


def with_codes(X, labels):
    """Return X over other vocabularies, one per code mode, without the codes that those lack."""
    places = list(map(find_positions, X.labels[1:], labels))
    return recode(X, places, [np.array(codes) for codes in labels])


def labelled(X: CountTensor) -> CountTensor:
    """Pad the labels, so that as text they sort as the indices do."""
    labels = [[f"{i:08d}" for i in range(size)] for size in X.shape]
    return CountTensor(X.coords, X.counts, labels=labels, modes=MODES)


def trimmed(X: CountTensor) -> CountTensor:
    """Drop the codes without events, which a table of events would not show."""
    used = [np.flatnonzero(np.bincount(codes)) for codes in X.codes.T]
    if tuple(map(len, used)) == X.shape[1:]:
        return X
    return with_codes(X, [names[values] for names, values in zip(X.labels[1:], used, strict=True)])


def write_events(X: CountTensor, folder: Path) -> None:
    labels = [pa.array(names) for names in X.labels]
    columns = [X._entry_rows, *X.codes.T]
    for start in range(0, X.nnz, ROWS_PER_FILE):
        rows = slice(start, start + ROWS_PER_FILE)
        texts = [names.take(column[rows]) for names, column in zip(labels, columns, strict=True)]
        table = pa.table([*texts, X.counts[rows]], [*MODES, "count"])
        pq.write_table(table, folder / f"{start}.parquet")


def loopback_bytes() -> int:
    counters = psutil.net_io_counters(pernic=True)
    return sum(counters[name].bytes_sent for name in counters if name in ("lo", "lo0"))


def timed(fit: Callable[[PoissonCP], PoissonCP], model: PoissonCP) -> tuple[float, float, float]:
    """Return the least seconds per pass, loopback bytes per pass, and the last objective.

    A pass is a tenth of an iteration, which also computes the objective once.
    """
    before = loopback_bytes()
    history = fit(model).history_
    sent = (loopback_bytes() - before) / len(history)
    seconds = np.diff([iteration.seconds for iteration in history]).min()
    return seconds / PASSES_PER_ITERATION, sent / PASSES_PER_ITERATION, history[-1].objective


@contextmanager
def two_workers(X: CountTensor, parent: str | None) -> Iterator[tagited.dask.ClusterCohort]:
    """Start a cluster on loopback, and have it read X from Parquet."""
    workers = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        LocalCluster(**workers, dashboard_address=None, scheduler_kwargs=NO_DASHBOARD) as cluster,
        Client(cluster),
    ):
        write_events(X, Path(folder))
        start = time.perf_counter()
        cohort = tagited.dask.read_events(folder, X.modes, "count")
        print(f"{cohort}, read and shuffled in {time.perf_counter() - start:.1f} s", flush=True)
        yield cohort


def agreement(args: argparse.Namespace) -> None:
    """Compare default fits on the cluster with those of one process, on held-out patients."""
    n = 500 if args.quick else 3_000
    planted = planted_cohort(2 * n)
    X = labelled(planted.X)
    y = planted.y_binary
    training = trimmed(X[:n])
    test = with_codes(X[n:], training.labels[1:])
    with two_workers(training, args.folder) as cohort:
        cohort = cohort.with_labels(pd.DataFrame({"patient": training.labels[0], "y": y[:n]}), "y")
        print("| Fit | Seconds: one process, cluster | Largest gap in a code's weight | ", end="")
        print("Gap in probability: mean, largest | AUC |\n|---|---|---|---|---|")
        for kind in (PoissonCP, TaGiTeDClassifier):
            here = kind(random_state=0, dtype=args.dtype).fit(training, y[:n])
            there = tagited.dask.fit(kind(random_state=0, dtype=args.dtype), cohort)
            gap = np.abs(np.vstack(here.factors_[1:]) - np.vstack(there.factors_[1:])).max()
            seconds = f"{here.history_[-1].seconds:.1f}, {there.history_[-1].seconds:.1f}"
            cells = [kind.__name__, seconds, f"{gap:.0e}", "", ""]
            if kind is TaGiTeDClassifier:
                risks = np.array([model.predict_proba(test)[:, 1] for model in (here, there)])
                gaps = np.ptp(risks, axis=0)
                cells[3] = f"{gaps.mean():.0e}, {gaps.max():.0e}"
                cells[4] = ", ".join(f"{roc_auc_score(y[n:], values):.4f}" for values in risks)
            print(f"| {' | '.join(cells)} |", flush=True)


def speed(args: argparse.Namespace) -> bool:
    X = (planted_tensor("small") if args.quick else planted_tensor("big", scale=args.scale)).X
    X = trimmed(labelled(X))
    rng = np.random.default_rng(0)
    init = [rng.random((size, RANK)) for size in (0, *X.shape[1:])]
    options = {"max_iter": args.repeats + 1, "max_inner_iter": PASSES_PER_ITERATION, "tol": 0}
    warnings.simplefilter("ignore", ConvergenceWarning)  # these fits are cut short on purpose
    print(f"{X}, rank {RANK}", flush=True)

    local, _, objective = timed(
        lambda model: model.fit(X), PoissonCP(RANK, init=init, n_threads=2, **options)
    )
    with two_workers(X, args.folder) as cohort:
        remote, sent, their_objective = timed(
            lambda model: tagited.dask.fit(model, cohort), PoissonCP(RANK, init=init, **options)
        )
        keys = [future.key for future in cohort.blocks]
        held = sum(cohort.blocks[0].client.nbytes(keys, summary=False).values())
    if not np.isclose(objective, their_objective, rtol=1e-5):
        raise RuntimeError(f"The fits disagree: {objective} and {their_objective}")

    table = sum(X.shape[1:]) * RANK * 8
    print("| Run | Seconds per pass | Ratio | Loopback bytes per pass |\n|---|---|---|---|")
    print(f"| two threads | {local:.3f} | 1 | |")
    print(f"| two workers | {remote:.3f} | {remote / local:.2f} | {sent / 1e6:.1f} MB |")
    print(f"The code factors take {table / 1e6:.2f} MB. Other loopback traffic counts as ours.")

    per_nonzero = 2 * local / X.nnz
    per_patient = X.nnz / len(X)
    overhead = max(remote - local, 0)
    per_worker = sent / 2
    print(
        f"\nMeasured: {per_nonzero * 1e9:.1f} ns per nonzero on a thread, {per_patient:.0f} "
        f"nonzeros and {held / len(X):,.0f} bytes of tensor per patient; for each worker and pass, "
        f"{overhead / 2 * 1e3:.0f} ms of overhead and {per_worker / 1e6:.1f} MB."
    )
    computing = PATIENTS * per_patient * per_nonzero / (WORKERS * THREADS)
    talking = WORKERS * (overhead / 2 + per_worker / BYTES_PER_SECOND)
    print(
        f"Estimate for {PATIENTS:,} such patients on {WORKERS} workers of {THREADS} threads at "
        f"10 Gbit/s: {computing:.1f} s of computing and up to {talking:.1f} s of messages per "
        f"pass; {held / len(X) * PATIENTS / WORKERS / 1e9:.1f} GB of tensor and "
        f"{PATIENTS * RANK * 4 / WORKERS / 1e9:.1f} GB per copy of the loadings on each worker."
    )
    return args.quick or remote / local <= MAX_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small tensor, without the target")
    parser.add_argument("--scale", type=int, default=10, help="multiplies the patients of 'big'")
    parser.add_argument("--repeats", type=int, default=3, help="keep the best of these iterations")
    parser.add_argument("--agreement", action="store_true", help="compare whole fits instead")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="for --agreement")
    parser.add_argument("--folder", help="where to put the Parquet files")
    args = parser.parse_args()
    if args.agreement:
        agreement(args)
        return 0
    return 0 if speed(args) else 1


if __name__ == "__main__":
    sys.exit(main())
