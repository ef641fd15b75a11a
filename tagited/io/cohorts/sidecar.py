"""The sidecar: a small JSON file, NAME.notes.json, beside a written cohort's events."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._tables import Grouping, Rule, TableError, check_rollup, name_key, plan_groupings
from ..._tensor import CountTensor
from ..._types import FilePath
from .._table import as_table, is_path
from ..formats import SIDECAR_SUFFIX, list_files, match_paths


def locate_sidecar(events: FilePath) -> Path:
    """Return where the sidecar of a file of events is, or would be."""
    return Path(f"{Path(events).expanduser()}{SIDECAR_SUFFIX}")


@dataclass
class Sidecar:
    """What a cohort's rows cannot show: its modes' roll-ups and systems, and if it is closed."""

    rollups: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    is_closed: bool = False
    systems: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_tensor(cls, X: CountTensor, is_closed: bool = False) -> Self:
        """Collect the roll-ups and the systems of all the tensor's parts."""
        sidecar = cls(is_closed=is_closed)
        for part in X.parts:
            sidecar.rollups.update(part._origin.rollups or {})
            sidecar.systems.update(part._origin.systems)
        return sidecar

    @classmethod
    def read_beside(cls, table: Any, modes: Sequence[str]) -> Self:
        """Return the sidecar of a table's files. If there are several, they must agree."""
        paths: list[Path] = []
        for source in filter(is_path, as_table(table).sources):
            matches, _ = match_paths(source)
            for path in matches:
                paths += filter(Path.is_file, map(locate_sidecar, list_files(path)))
        if not paths:
            return cls()
        first, *others = paths
        sidecar = cls._read(first, modes)
        for path in others:
            other = cls._read(path, modes)
            if other.rollups != sidecar.rollups or other.systems != sidecar.systems:
                raise TableError(
                    f"{first} and {path} record different roll-ups or systems. Build one cohort."
                )
            sidecar.is_closed |= other.is_closed
        return sidecar

    @classmethod
    def _read(cls, path: Path, modes: Sequence[str]) -> Self:
        """Return what one file says of these modes, under their names as they are spelled here."""

        def rename(by_mode: dict[str, Any]) -> dict[str, Any]:
            by_key = {name_key(mode): value for mode, value in by_mode.items()}
            return {mode: by_key[name_key(mode)] for mode in modes if name_key(mode) in by_key}

        try:
            sidecar = cls(**json.loads(path.read_bytes()))
            rollups = {}
            for mode, rules in rename(sidecar.rollups).items():
                rollups[mode] = tuple(check_rollup({mode: rule}, modes)[mode] for rule in rules)
            return cls(rollups, bool(sidecar.is_closed), rename(sidecar.systems))
        except (ValueError, AttributeError, TypeError) as error:
            raise TableError(f"{path} is not a cohort's notes: {error}") from error

    def plan_groupings(
        self, modes: list[str], rollup: Mapping[str, Any] | None, systems: Mapping[str, str] | None
    ) -> dict[str, Grouping]:
        """Return each mode's `Grouping`, in which the user's roll-up follows the recorded ones."""
        return plan_groupings(modes, rollup, {**self.systems, **(systems or {})}, self.rollups)
