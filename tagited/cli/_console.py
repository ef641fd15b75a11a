"""Printing results on standard output, and remarks on standard error."""

import re
import sys

# A terminal obeys these, and a code or a file name may hold them.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(text: object) -> None:
    """Print a result on standard output, without control characters."""
    print(CONTROL_CHARACTERS.sub(" ", str(text)))


def note(text: object) -> None:
    """Print a remark on standard error, without control characters."""
    print(CONTROL_CHARACTERS.sub(" ", str(text)), file=sys.stderr)


def shows_progress() -> bool:
    return sys.stderr.isatty()
