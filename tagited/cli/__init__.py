"""The command line. See docs/commands.md.

`_parser.py` has the arguments. Each command is a module with `run(args)`, imported only to run.
"""

import argparse
import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from threadpoolctl import threadpool_limits

from .._model import UnknownCodesWarning
from ._console import note
from ._options import as_option
from ._parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # not a Windows code page
    try:
        command = import_module(f".{args.command}", __name__)
        with (
            threadpool_limits(vars(args).get("threads"), "blas"),  # the baselines' threads
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", UnknownCodesWarning)  # the commands count them
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left. Python flushes standard output again at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        note("tagited: interrupted")
        return 130  # as a shell reports SIGINT
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        note(f"tagited: error: {_format_error(error, args)}")
        return 1
    return 0


def _format_error(error: Exception, args: Namespace) -> str:
    """Return an error's message as one line, with options in place of the library's arguments."""
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."

    def to_option(match: re.Match[str]) -> str:
        """Spell a backticked `min_patients` as --min-patients, if the command has that option."""
        quoted, name = match.group(0, 1)
        return as_option(name) if name in args else quoted

    text = re.sub(r"`(\w+)`", to_option, str(error))
    return " ".join(text.split())
