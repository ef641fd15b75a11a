"""Talking to the person at the terminal."""

import re
import sys

# A terminal obeys these, and a code or a file name may hold them.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(text: object = "") -> None:
    """Print a result."""
    print(CONTROL_CHARACTERS.sub(" ", str(text)))


def note(text: object) -> None:
    """Print a remark, apart from the results."""
    print(CONTROL_CHARACTERS.sub(" ", str(text)), file=sys.stderr)


def shows_progress() -> bool:
    return sys.stderr.isatty()
