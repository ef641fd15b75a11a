"""What a table's cells mean, by the same rules for files, frames and a cluster. Needs no Arrow."""

from .arrays import is_missing, known_values, pad, take_or_missing, to_shares
from .column import MAX_COUNT, Column, Notation
from .covariates import (
    TextCounts,
    find_categories,
    is_row_number,
    read_covariate,
    read_measurements,
)
from .errors import MissingColumnError, TableError, shorten
from .flags import MARKS, Flags
from .frames import (
    column_values,
    factorise,
    factorise_objects,
    find_columns,
    is_categorical,
    named_columns,
    read_coordinates,
    split_columns,
)
from .icd import (
    GROUPERS,
    ICD_9,
    ICD_SHAPE,
    check_systems,
    find_names,
    looks_like_ahrq_group,
    split_code,
    standardise,
)
from .joins import (
    MANY_PATIENTS,
    CodeIndex,
    canonical_key,
    check_labels,
    count_shared,
    differ_by_case,
    find_positions,
    match_codes,
    match_ids,
    may_differ_by_case,
    refuse_dotted_and_undotted,
)
from .keys import (
    EMPTY,
    HEADER,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    MISSING,
    NUMBER,
    SPREADSHEET_DIGITS,
    TOTAL,
    UNKNOWN,
    UNMAPPED,
    Labelled,
    Role,
    as_text_list,
    clean_text,
    clean_texts,
    is_concept_column,
    is_named,
    name_key,
    read_keys,
    sort_keys,
    sort_order,
    to_text,
    to_texts,
)
from .numerals import is_numeral
from .outcomes import FLAGS, THE_REST, Kind, LabelFormat
from .pandas_index import find_ids_in_index, is_default_index
from .rollup import (
    CODE_SHAPE,
    SEVERAL_CODES,
    Grouping,
    RollUp,
    Rule,
    apply_rules,
    check_codes,
    check_rollup,
    has_map,
    plan_groupings,
    to_code_texts,
    trim_rules,
)
