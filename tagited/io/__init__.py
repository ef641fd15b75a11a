"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._checks import requires_extra
from .._tables import Flags, TableError

with requires_extra("tables"):
    from ._table import Table
    from ._tns import read_tns
    from .cells import read_code_map, read_columns
    from .cohorts import (
        Cohort,
        Dates,
        Events,
        Exclusion,
        Outcome,
        Persons,
        SameVisit,
        TensorBuilder,
        WithinDays,
        build_cohort,
        read_code_labels,
        read_events,
        trim_rollup,
    )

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
    "read_code_labels",
    "read_code_map",
    "read_columns",
    "read_events",
    "read_tns",
    "trim_rollup",
]

# Internal: the names below are for tagited's other packages, and may change in any release.
from ._account import Account, Step
from ._table import as_table, split_column_range
from .cells import Columns, Lookup, RowFilter, Scan, has_column
from .cohorts import (
    Sidecar,
    Target,
    find_covariate_categories,
    find_format_columns,
    find_label_formats,
    find_separate_parts,
    read_partition,
)
from .formats import find_partition_keys, is_table_file, refuse_transactional_table
