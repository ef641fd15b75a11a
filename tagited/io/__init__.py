"""From a hospital's own tables to a CountTensor. See docs/inputs.md."""

from .._checks import requires_extra
from .._tables import Flags, LabelFormat, TableError

with requires_extra("tables"):
    from ._account import Account, Step
    from ._table import Table, as_table, ends_of
    from ._tns import read_tns
    from .cells import (
        Columns,
        Lookup,
        Numbering,
        RowChoice,
        Scan,
        has_column,
        read_code_map,
        read_columns,
    )
    from .cohorts import (
        EXCLUDED,
        Cohort,
        Dates,
        Events,
        Exclusion,
        Notes,
        Outcome,
        Persons,
        SameVisit,
        Target,
        WithinDays,
        build_cohort,
        find_covariates,
        find_formats,
        find_separate_parts,
        find_stating_columns,
        join_covariates,
        join_labels,
        read_code_labels,
        read_events,
        read_partition,
        trim_rollup,
    )
    from .formats import find_partition_keys, is_table_file, refuse_logged_table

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
