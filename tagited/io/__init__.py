"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._extras import requires_extra
from .._tensor import TableError

with requires_extra("tables"):
    from ._account import Account, Step
    from ._building import build_cohort
    from ._cohort import Cohort
    from ._design import Dates, Events, Outcome, SameVisit, WithinDays
    from ._events import read_events, trim_rollup
    from ._labels import Target, read_code_labels
    from ._lookups import has_column, read_code_map, read_columns
    from ._table import Table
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
