"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._checks import requires_extra
from .._tensor import TableError

with requires_extra("tables"):
    from ._account import Account, Ledger, Step
    from ._building import build_cohort
    from ._choosing import RowChoice
    from ._cohort import Cohort, joined_labels, with_covariates
    from ._design import (
        Columns,
        Dates,
        Events,
        Exclusion,
        Flags,
        Outcome,
        Persons,
        SameVisit,
        WithinDays,
    )
    from ._events import parts_apart, read_events, read_partition, trim_rollup
    from ._labels import FLAGS, THE_REST, Coding, Kind, Target, read_code_labels, stating_columns
    from ._lookups import Lookup, has_column, read_code_map, read_columns
    from ._notes import Notes
    from ._numbering import Numbering
    from ._scan import Scan
    from ._sources import partition_schema, refuse_logged_table
    from ._table import Table, as_table, ends_of, listed
    from ._tensors import excluded_rows
    from ._tns import read_tns

# For users. The other names above are for `tagited.dask` and the commands.
__all__ = [
    "Account",
    "Cohort",
    "Dates",
    "Events",
    "Exclusion",
    "Flags",
    "Outcome",
    "Persons",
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
