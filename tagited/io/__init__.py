"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._extras import requires_extra

with requires_extra("tables"):
    from ._account import Account, Step
    from ._building import build_cohort
    from ._cohort import Cohort
    from ._design import Dates, Events, Outcome, SameVisit, WithinDays
    from ._events import read_events
    from ._lookups import Target, has_column, read_code_labels, read_code_map, read_columns
    from ._rollup import trim_rollup
    from ._table import Table
    from ._text import TableError
    from ._tns import read_tns

__all__ = [
    "Account",
    "Cohort",
    "Dates",
    "Events",
    "Outcome",
    "SameVisit",
    "Step",
    "Table",
    "TableError",
    "Target",
    "WithinDays",
    "build_cohort",
    "has_column",
    "read_code_labels",
    "read_code_map",
    "read_columns",
    "read_events",
    "read_tns",
    "trim_rollup",
]
