"""What a written cohort's events cannot show, which a small file beside them keeps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._tables import Grouping, Rule, TableError, checked_rollup, name_key, plan_groupings
from ..._types import FilePath
from .._table import as_table, is_path
from ..formats import NOTES_SUFFIX, list_files, match_paths


def locate_notes(events: FilePath) -> Path:
    return Path(f"{Path(events).expanduser()}{NOTES_SUFFIX}")


@dataclass(frozen=True)
class Notes:
    rollups: dict[str, tuple[Rule, ...]] = field(default_factory=dict)  # that each mode has had
    is_closed: bool = False
    systems: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read_beside(cls, table: Any, modes: Sequence[str]) -> Self:
        """Return the notes of all of a table's files."""
        named = (match_paths(source)[0] for source in as_table(table).sources if is_path(source))
        files = (file for paths in named for path in paths for file in list_files(path))
        paths = list(filter(Path.is_file, map(locate_notes, files)))
        notes = [cls._read(path, modes) for path in paths] or [cls()]
        for path, other in zip(paths, notes, strict=False):
            if (other.rollups, other.systems) != (notes[0].rollups, notes[0].systems):
                raise TableError(
                    f"{paths[0]} and {path} record different roll-ups or systems. Build one cohort."
                )
        return cls(notes[0].rollups, any(each.is_closed for each in notes), notes[0].systems)

    @classmethod
    def _read(cls, path: Path, modes: Sequence[str]) -> Self:
        names = {name_key(mode): mode for mode in modes}

        def rename(by_mode: dict[str, Any]) -> dict[str, Any]:
            return {names[name_key(m)]: v for m, v in by_mode.items() if name_key(m) in names}

        try:
            noted = cls(**json.loads(path.read_bytes()))
            rollups = {
                mode: tuple(checked_rollup({mode: rule}, modes)[mode] for rule in rules)
                for mode, rules in rename(noted.rollups).items()
            }
            return cls(rollups, bool(noted.is_closed), rename(noted.systems))
        except (ValueError, AttributeError, TypeError) as error:
            raise TableError(f"{path} is not a cohort's notes: {error}") from error

    def plan_groupings(
        self, modes: list[str], rollup: Mapping[str, Any] | None, systems: Mapping[str, str] | None
    ) -> dict[str, Grouping]:
        return plan_groupings(modes, rollup, {**self.systems, **(systems or {})}, self.rollups)
