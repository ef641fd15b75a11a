"""Run as a script: from a workbook on standard input to its pickled sheets on standard output.

The library holds every cell up to a sheet's last, and ends the process if memory runs out. One
stray cell can do that, so it gets a process of its own.
"""

import copyreg
import gc
import io
import pickle
import sys
from typing import Any

import python_calamine as calamine


def read_sheet(book: calamine.CalamineWorkbook, name: str, is_ods: bool) -> tuple[list, list, Any]:
    """Return the numbers of the rows that are not blank, their columns, and any merged cells."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    if sheet.start is None:
        return [], [], []
    numbered = enumerate(sheet.iter_rows(empty_as_none=True, preserve_errors=True), 1)
    rows = {number: row for number, row in numbered if row.count(None) < len(row)}
    columns = list(zip(*rows.values(), strict=True))
    if is_ods:
        return list(rows), columns, None
    left = sheet.start[1]
    ranges = sheet.merged_cell_ranges
    merged = [(top + 1, first - left) for (top, first), (_, last) in ranges if first == last]
    return list(rows), columns, merged


def main() -> None:
    gc.disable()  # its passes over a million rows would take longer than reading them
    copyreg.pickle(calamine.CellError, lambda error: (str, (error.value,)))  # type: ignore[arg-type,return-value]
    try:
        book = calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
        sheets = {
            sheet.name: (
                sheet.visible != calamine.SheetVisibleEnum.Visible,
                *read_sheet(book, sheet.name, sys.argv[1] == ".ods"),
            )
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        }
    except calamine.CalamineError as error:
        sys.exit(str(error))
    pickler = pickle.Pickler(sys.stdout.buffer)
    pickler.fast = True  # no cell need be remembered
    pickler.dump(sheets)


if __name__ == "__main__":
    main()
