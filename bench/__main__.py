"""Run the benchmarks and print their tables as Markdown."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import tagited

from . import accuracy, formats, interfaces, speed, study
from .tools import Options


def _program(name: str) -> Callable[[Options], None]:
    def run(options: Options) -> None:
        print(f"\n### {name.capitalize()}\n", flush=True)
        command = [sys.executable, "-m", f"bench.{name}", *["--quick"] * options.quick]
        subprocess.run(command, check=True)

    return run


SECTIONS = {
    "accuracy": accuracy.run,
    "speed": speed.run,
    "claims": speed.run_claims,
    "interfaces": interfaces.run,
    "study": study.run,
    "reading": _program("reading"),
    "formats": formats.run,
    "cluster": _program("cluster"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny workloads, to see that all runs")
    parser.add_argument(
        "--cohorts", type=Path, help="a folder of real cohorts: see bench/cohorts.py"
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    if args.cohorts and not any(args.cohorts.glob("*/events.csv.gz")):
        parser.error(f"no subfolder of {args.cohorts} has an events.csv.gz")
    tagited.show_versions()
    for name in args.sections or SECTIONS:
        SECTIONS[name](Options(args.quick, args.cohorts))


if __name__ == "__main__":
    main()
