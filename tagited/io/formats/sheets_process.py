"""Run as a script: from a workbook on standard input to its pickled sheets on standard output.

The library holds every cell up to a sheet's last, and ends the process if memory runs out. One
stray cell can do that, so it gets a process of its own.
"""

import io
import pickle
import sys
from typing import Any

import python_calamine as calamine


def read_sheet(book: calamine.CalamineWorkbook, name: str, is_ods: bool) -> tuple[dict, Any]:
    """Return the rows that are not blank by their numbers, and the merged ranges if known."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    if sheet.start is None:
        return {}, []
    left = sheet.start[1]
    rows = {
        number: [cell.value if isinstance(cell, calamine.CellError) else cell for cell in row]
        for number, row in enumerate(sheet.iter_rows(empty_as_none=True, preserve_errors=True), 1)
        if row.count(None) < len(row)
    }
    if is_ods:
        return rows, None
    ranges = sheet.merged_cell_ranges
    return rows, [(top + 1, first - left) for (top, first), (_, last) in ranges if first == last]


def main() -> None:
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
    pickle.dump(sheets, sys.stdout.buffer)


if __name__ == "__main__":
    main()
