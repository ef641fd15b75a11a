"""From files, frames and streams to batches of typed columns, with their row numbers."""

from .opening import ARCHIVES, TABLES, TEXTS, TableReader
from .source import Batch, Cells
from .stored import (
    SIDECAR_SUFFIX,
    StoredFile,
    check_path,
    find_partition_keys,
    is_table_file,
    list_files,
    match_paths,
    refuse_transactional_table,
)
from .text import SNIFF_BYTES, detect_encoding
