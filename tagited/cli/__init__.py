"""The command line. See docs/commands.md.

Each command is a module with `register(subparsers)`, whose parser sets a default `run(args)`.
A command imports the packages of an extra only when it runs.
"""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from threadpoolctl import threadpool_limits

from .._versions import __version__
from . import cohort, demo, evaluate, fit, predict
from ._console import note

COMMANDS = (demo, cohort, fit, predict, evaluate)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = _Parser(prog="tagited", description="Readable phenotypes that predict an outcome.")
    parser.add_argument("--version", action="version", version=f"tagited {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.register(subparsers)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # not a Windows code page
    try:
        with (
            threadpool_limits(vars(args).get("threads"), "blas"),  # the baselines' threads
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "The stage")  # the report says so, in its own words
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        return 0
    except KeyboardInterrupt:
        note("tagited: interrupted")
        return 130
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        note(f"tagited: error: {_one_line(error)}")
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _one_line(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    # The readers name their Python arguments, each of which has an option here.
    text = re.sub(r"`(kind|text|decimal|dayfirst|encoding|positive|missing)`", r"--\1", str(error))
    return " ".join(text.split())


def _discard_output() -> None:
    """Python flushes standard output again on its way out, which would fail aloud."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
