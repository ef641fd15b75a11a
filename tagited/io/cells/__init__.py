"""From batches of cells to keys, times and events, with an account of each row."""

from .filters import RowFilter, describe_values
from .lookups import Lookup, find_first_rows, has_column, read_code_map, read_columns
from .numbering import Numbering, expand_spans
from .scan import Chunk, ReadContext, Scan
from .times import DAY, FOREVER, NO_DATE, Times, day_end, find_zone, read_date_argument
from .visits import match_visits, read_visits
from .wide import Columns, EventFinder, RowEvents
