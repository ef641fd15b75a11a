"""The account: an audit trail of the rows that were read, and of why any were left out."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from .._tables import pad
from .._types import Mask

NOT_IN_COHORT = "the patient is not in the cohort"
SURPLUS_DATE = "another row gives the patient's date"  # the one cause that drops no event


@dataclass(frozen=True)
class Step:
    """One line of an account, such as 12 "rows" "left out: no diagnosis" of "events.csv".

    `patients` is how many patients the step left without any event. A remark has no `count`.
    No step names a patient, but small counts are not suppressed here.
    """

    source: str
    what: str
    count: int | float | None = None
    unit: str = "rows"
    patients: int = 0
    cause: str | None = None  # why it leaves something out, if it is such a step


@dataclass(frozen=True)
class Account:
    """Each step from the tables to the tensor. Print it."""

    steps: tuple[Step, ...] = ()

    @property
    def left_out(self) -> dict[str, float]:
        """How much was left out for each cause, in its step's unit, such as rows or events."""
        totals: dict[str, float] = {}
        for step in self.steps:
            if step.cause and step.count:
                totals[step.cause] = totals.get(step.cause, 0) + step.count
        return totals

    def __add__(self, later: "Account") -> "Account":
        return Account(self.steps + later.steps)

    def __str__(self) -> str:
        lines = []
        for source, steps in groupby(self.steps, lambda step: step.source):
            lines.append(source)
            for step in steps:
                number = ""
                text = step.what
                if step.count is not None:
                    number = f"{step.count:,.12g}"
                    text = f"{_inflect(step.count, step.unit)} {text}"
                if step.patients:
                    patients = f"{step.patients:,} {_inflect(step.patients, 'patients')}"
                    text += f" ({patients} left with no event)"
                lines.append(f"{number:>12} {text}")
        return "\n".join(lines)


class AccountBuilder:
    """Adds up the steps of an `Account` while tables are read. They keep their first order."""

    def __init__(self) -> None:
        self._steps: dict[tuple[str, str], Step] = {}  # by source and text
        # By patient: the position of the last step that dropped one of their rows, or -1.
        self._last_steps = np.empty(0, np.int32)

    def note(self, source: str, what: str) -> None:
        """Add a remark, which has no count."""
        self._steps[source, what] = Step(source, what)

    def count(
        self, source: str, what: str, count: float, unit: str = "rows", cause: str | None = None
    ) -> None:
        """Add to a step's count, which stays an `int` while it is whole."""
        step = self._steps.get((source, what), Step(source, what, 0, unit, cause=cause))
        total = float((step.count or 0) + count)
        self._steps[source, what] = replace(step, count=int(total) if total % 1 == 0 else total)

    def leave_out(
        self,
        source: str,
        cause: str,
        count: float,
        patients: NDArray | None = None,
        unit: str = "rows",
    ) -> None:
        """Count what is left out. `patients` has the indices of those who lost a row."""
        what = f"left out: {cause}"
        self.count(source, what, count, unit, cause)
        if patients is not None and len(patients):
            position = list(self._steps).index((source, what))
            self._last_steps = pad(self._last_steps, patients.max() + 1, -1)
            self._last_steps[patients] = np.maximum(self._last_steps[patients], position)

    def build(self, eventless: Mask | None = None) -> Account:
        """Return the account, by source and without the steps that counted nothing.

        Each `eventless` patient is attributed to the last step that dropped one of their rows.
        """
        steps = list(self._steps.values())
        if eventless is not None:
            last_steps = pad(self._last_steps, len(eventless), -1)[np.flatnonzero(eventless)]
            for i, n_patients in enumerate(np.bincount(last_steps[last_steps >= 0]).tolist()):
                steps[i] = replace(steps[i], patients=n_patients)
        sources = [step.source for step in steps]
        steps.sort(key=lambda step: sources.index(step.source))  # by where the source first occurs
        # The rows read are shown even if there are none.
        return Account(tuple(step for step in steps if step.count != 0 or step.what == "read"))


def _inflect(count: float, plural: str) -> str:
    """Return a unit such as "rows", in the singular if the count is 1."""
    return plural.removesuffix("s") if count == 1 else plural
