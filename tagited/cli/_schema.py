"""How a model's training files held their data, so that later commands read new files alike."""

from typing import Any, Self

import msgspec

from .._tables import Flags

METADATA_KEY = "tagited fit"


class FileSchema(msgspec.Struct, omit_defaults=True, rename={"chosen_by": "chosen by"}):
    """The options of `tagited fit` that a model keeps in its `metadata_`."""

    # By mode: its columns or ranges of them, which hold codes or are flags.
    columns: dict[str, list[str]] = {}
    flags: dict[str, list[str]] = {}
    # By mode: the columns that fed it in training, with every range expanded.
    found: dict[str, list[str]] = {}
    yes: list[str] | None = None
    counted: bool = True  # a file of format 2 does not say, and took a flag's number for a count
    split: list[tuple[str, str]] = []
    verbatim: bool = False
    missing: list[str] = []
    chosen_by: list[str] = []  # the columns of --where and --without, whose values may be ids
    weight: str | None = None
    times: dict[str, str] = {}  # by outcome, its column of times
    descriptions: dict[str, dict[str, str]] = {}  # by mode and code

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        return msgspec.convert(metadata.get(METADATA_KEY, {}), cls)

    def to_metadata(self) -> dict[str, Any]:
        settings = msgspec.to_builtins(self)
        return {METADATA_KEY: settings} if settings else {}

    @property
    def wide_modes(self) -> dict[str, Any]:
        """The columns of each mode that has several, as `read_events` takes them."""
        flags = {mode: Flags(names, self.yes, self.counted) for mode, names in self.flags.items()}
        return self.columns | flags
