"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._extras import requires_extra

with requires_extra("tables"):
    from ._account import Account, Step
    from ._cohort import Cohort
    from ._events import read_events
    from ._lookups import Target, read_code_map, read_columns
    from ._rollup import trim_rollup
    from ._table import Table
    from ._text import TableError

__all__ = [
    "Account",
    "Cohort",
    "Step",
    "Table",
    "TableError",
    "Target",
    "read_code_map",
    "read_columns",
    "read_events",
    "trim_rollup",
]
