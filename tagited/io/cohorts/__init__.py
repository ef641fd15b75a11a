"""From rows to a cohort: its tensor, windows, pairs, outcomes and covariates."""

from .building import build_cohort
from .cohort import Cohort, find_covariate_categories
from .design import Dates, Events, Exclusion, Outcome, Persons, SameVisit, WithinDays
from .events import find_separate_parts, read_events, read_partition, trim_rollup
from .sidecar import Sidecar
from .targets import Target, find_format_columns, find_label_formats, read_code_labels
from .tensors import TensorBuilder
