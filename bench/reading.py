"""Time and peak memory of `read_events` on 34 million rows, beside pyarrow's read and group.

python -m bench.reading [--quick] [--cases NAME ...] [--repeats N] [--folder DIR]
"""

import argparse
import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

MODES = ["patient_id", "diagnosis", "medicine"]
ROWS = 34_000_000
QUICK_ROWS = 1_000_000
ROWS_PER_PART = 1_000_000
ROWS_PER_PATIENT = 100
DIAGNOSES = 2_000
MEDICINES = 1_500
MAX_BYTES = 2e9
MAX_RATIO = 2.0
# How many different pairs a patient draws from, and whether a patient's rows are together.
CASES = {"repeats": (10, True), "shuffled": (10, False), "distinct": (1_000_000, False)}


def write_events(path: Path, n_rows: int, pairs_per_patient: int, together: bool) -> None:
    rng = np.random.default_rng(0)
    n_patients = n_rows // ROWS_PER_PATIENT
    names = [
        pa.array([f"{i:09d}" for i in rng.permutation(n_patients)]),
        pa.array([f"{i // 10:03d}.{i % 10}" for i in range(DIAGNOSES)]),
        pa.array([f"medicine {i}" for i in range(MEDICINES)]),
    ]
    schema = pa.schema([(mode, pa.string()) for mode in MODES])
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    cells = rng.permutation(DIAGNOSES * MEDICINES)
    with pyarrow.csv.CSVWriter(str(path), schema, write_options=options) as writer:
        for start in range(0, n_rows, ROWS_PER_PART):
            in_order = np.arange(start, start + ROWS_PER_PART) // ROWS_PER_PATIENT
            patients = in_order if together else rng.integers(n_patients, size=ROWS_PER_PART)
            draws = rng.integers(pairs_per_patient, size=ROWS_PER_PART)
            codes = np.divmod(cells[(patients * pairs_per_patient + draws) % len(cells)], MEDICINES)
            columns = zip(names, [patients, *codes], strict=True)
            writer.write_table(pa.table([texts.take(rows) for texts, rows in columns], MODES))


def measure(reader: str, path: str) -> dict[str, float]:
    """Runs in a child process, so that the peak is this reader's alone."""
    if reader == "tagited":
        from tagited.io import read_events

        start = time.perf_counter()
        X = read_events(path, MODES).X
        nnz = X.nnz
        events = X.counts.sum()
    else:
        importlib.import_module("pyarrow.acero")  # grouping would import it on the clock

        start = time.perf_counter()
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(MODES, pa.string()))
        table = pyarrow.csv.read_csv(path, convert_options=as_text)
        groups = table.group_by(MODES).aggregate([([], "count_all")])
        nnz = len(groups)
        events = groups["count_all"].to_numpy().sum()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return {"seconds": seconds, "bytes": peak, "nnz": nnz, "events": float(events)}


def in_child(reader: str, path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.reading", "--child", reader, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a million rows, without the targets")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--repeats", type=int, default=1, help="keep the best time of this many")
    parser.add_argument("--folder", help="where to put the events file, of up to 1 GB")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(*args.child)))
        return 0

    n_rows = QUICK_ROWS if args.quick else ROWS
    passed = True
    print(f"{n_rows:,} rows of CSV; pyarrow {pa.__version__} on {pa.cpu_count()} threads")
    print("| Case | Nonzeros | tagited | pyarrow | Ratio | tagited's peak | pyarrow's peak |")
    print("|---|---|---|---|---|---|---|")
    for case in args.cases:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = Path(folder, "events.csv")
            write_events(path, n_rows, *CASES[case])
            runs = [
                [in_child(reader, path) for reader in ("tagited", "pyarrow")]
                for _ in range(args.repeats)
            ]
        ours, theirs = zip(*runs, strict=True)
        if len({(run["nnz"], run["events"]) for run in ours + theirs}) != 1:
            raise RuntimeError(f"The readers disagree: {runs}")
        seconds = [min(run["seconds"] for run in side) for side in (ours, theirs)]
        peaks = [max(run["bytes"] for run in side) for side in (ours, theirs)]
        ratio = seconds[0] / seconds[1]
        print(
            f"| {case} | {ours[0]['nnz']:,} | {seconds[0]:.1f} s | {seconds[1]:.1f} s "
            f"| {ratio:.2f} | {peaks[0] / 1e9:.2f} GB | {peaks[1] / 1e9:.2f} GB |",
            flush=True,
        )
        passed &= args.quick or (ratio <= MAX_RATIO and peaks[0] < MAX_BYTES)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
