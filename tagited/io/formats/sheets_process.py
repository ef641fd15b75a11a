"""Run as a script: from a workbook on standard input to its pickled sheets on standard output.

calamine allocates every cell up to a sheet's last, and aborts the process if memory runs out. One
stray cell can cause that, so it runs in a separate process.
"""

import copyreg
import gc
import io
import pickle
import sys
from typing import Any

import python_calamine as calamine


def read_sheet(sheet: calamine.CalamineSheet, is_ods: bool) -> dict[str, Any]:
    """Return the arguments of `SheetSource` that describe a sheet's cells."""
    if sheet.start is None:
        return {"row_numbers": [], "columns": [], "merged": []}
    numbered = enumerate(sheet.iter_rows(empty_as_none=True, preserve_errors=True), 1)
    rows = {number: row for number, row in numbered if row.count(None) < len(row)}
    columns = list(zip(*rows.values(), strict=True))
    merged = None
    if not is_ods:
        _, first_column = sheet.start
        merged = [
            (top + 1, left - first_column)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges
            # A wide merge over otherwise blank rows is only a title or a footnote.
            if left == right or not rows.keys().isdisjoint(range(top + 2, bottom + 2))
        ]
    return {"row_numbers": list(rows), "columns": columns, "merged": merged}


def main() -> None:
    gc.disable()  # its passes over a million rows would take longer than reading them
    # An error such as #N/A is sent as its text.
    copyreg.pickle(calamine.CellError, lambda error: (str, (error.value,)))  # type: ignore[arg-type,return-value]
    is_ods = ".ods" in sys.argv  # the only argument is the file's suffix
    sheets = {}
    try:
        book = calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
        for metadata in book.sheets_metadata:
            if metadata.typ == calamine.SheetTypeEnum.WorkSheet:
                is_hidden = metadata.visible != calamine.SheetVisibleEnum.Visible
                sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
                sheets[metadata.name] = read_sheet(sheet, is_ods) | {"is_hidden": is_hidden}
    except calamine.CalamineError as error:
        sys.exit(str(error))
    pickler = pickle.Pickler(sys.stdout.buffer)
    pickler.fast = True  # without the memo, which would hold a reference to every cell
    pickler.dump(sheets)


if __name__ == "__main__":
    main()
