"""The types of the options' values, and their use once they are parsed."""

import argparse
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def names(text: str) -> list[str]:
    """Parse `a,b,c`."""
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of names with commas between")
    return items


def assignment(text: str) -> tuple[str, str]:
    """Parse `name=value`."""
    name, _, value = text.partition("=")
    if not name.strip() or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), value.strip() or value  # the mark of --split may be a space


def named_list(text: str) -> tuple[str, list[str]]:
    """Parse `name=a,b,c`."""
    name, value = assignment(text)
    return name, names(value)


def at_least(least: int) -> Callable[[str], int]:
    """Return a parser of whole numbers from `least`."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def split_name(text: str, among: Sequence[str], mark: str = "=") -> tuple[str, str]:
    """Parse `[NAME=]VALUE` into (name, value). The name is "" if the text has none.

    Only a name in `among` counts, as the value may hold the mark too.
    """
    name, found, value = text.partition(mark)
    return (name, value) if found and name in among else ("", text)


def value_for(name: str, settings: Iterable[str], among: Sequence[str]) -> str | None:
    """Return the value that repeated `[NAME=]VALUE` options give to `name`, or None.

    A value without a name is the default for all the names in `among`.
    """
    values = dict(split_name(text, among) for text in settings)
    return values.get(name, values.get(""))


def numbers(text: str) -> list[float]:
    return list(map(float, names(text)))


def ranks(text: str) -> list[int]:
    return list(map(at_least(1), names(text)))


def rank(text: str) -> str | int:
    return text if text == "auto" else at_least(1)(text)


def guidance(text: str) -> str | float:
    return text if text == "auto" else float(text)


def weights(text: str) -> float | list[float]:
    return numbers(text) if "," in text else float(text)


def as_option(name: str) -> str:
    """Return "--min-patients" for "min_patients"."""
    return "--" + name.replace("_", "-")


def find_phenotype(text: str, phenotypes: Sequence[str]) -> str:
    """Return the name that a user means: "3" is "phenotype 3", unless a phenotype is named "3"."""
    return f"phenotype {text}" if text.isdecimal() and text not in phenotypes else text


def check_requires(args: Namespace, **needs: str) -> None:
    """Refuse an option without its companion: `labels="target"` means --labels needs --target."""
    for option, needed in needs.items():
        if vars(args)[option] and not vars(args)[needed]:
            raise ValueError(f"`{option}` needs `{needed}`.")


def given_options(args: Namespace, options: str) -> dict[str, Any]:
    """Return {option: value} for the space-separated `options`, less those that are None."""
    return {name: vars(args)[name] for name in options.split() if vars(args)[name] is not None}
