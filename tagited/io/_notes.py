"""What a written cohort's events cannot show, which a small file beside them keeps."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from .._tensor import Rule, TableError, checked_rollup, name_key
from ._stored import matching_paths
from ._table import as_table, is_path


def notes_path(events: str | os.PathLike) -> Path:
    return Path(f"{Path(events).expanduser()}.notes.json")


class Notes(NamedTuple):
    rollups: dict[str, tuple[Rule, ...]]  # by mode, those that the codes have had
    is_closed: bool

    def as_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def beside(cls, table: Any, modes: Sequence[str]) -> Self:
        """Return the notes of all of a table's files."""
        named = (matching_paths(own)[0] for own in as_table(table).sources if is_path(own))
        paths = [path for own in named for file in own if (path := notes_path(file)).is_file()]
        notes = [cls._read(path, modes) for path in paths] or [cls({}, False)]
        for path, other in zip(paths, notes, strict=False):
            if other.rollups != notes[0].rollups:
                raise TableError(
                    f"{paths[0]} and {path} record different roll-ups. Build one cohort."
                )
        return cls(notes[0].rollups, any(own.is_closed for own in notes))

    @classmethod
    def _read(cls, path: Path, modes: Sequence[str]) -> Self:
        try:
            noted = cls(**json.loads(path.read_bytes()))
            rules = {name_key(mode): own for mode, own in noted.rollups.items()}
            rollups = {
                m: tuple(checked_rollup({m: rule}, modes)[m] for rule in rules[name_key(m)])
                for m in modes
                if name_key(m) in rules
            }
            return cls(rollups, bool(noted.is_closed))
        except (ValueError, AttributeError, TypeError) as error:
            raise TableError(f"{path} is not a cohort's notes: {error}") from error
