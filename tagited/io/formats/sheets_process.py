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


def read_sheet(book: calamine.CalamineWorkbook, name: str, is_ods: bool) -> tuple[list, list, Any]:
    """Return the numbers of the non-blank rows, their cells by column, and the merged cells.

    A cell that is merged with those below it is given as (row number, column index). calamine
    cannot find them in .ods, for which None is returned.
    """
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    if sheet.start is None:
        return [], [], []
    numbered = enumerate(sheet.iter_rows(empty_as_none=True, preserve_errors=True), 1)
    rows = {number: row for number, row in numbered if row.count(None) < len(row)}
    columns = list(zip(*rows.values(), strict=True))
    if is_ods:
        return list(rows), columns, None
    merged = [
        (top + 1, left - sheet.start[1])
        for (top, left), (_, right) in sheet.merged_cell_ranges
        if left == right
    ]
    return list(rows), columns, merged


def main() -> None:
    gc.disable()  # its passes over a million rows would take longer than reading them
    # An error such as #N/A is sent as its text.
    copyreg.pickle(calamine.CellError, lambda error: (str, (error.value,)))  # type: ignore[arg-type,return-value]
    sheets = {}
    try:
        book = calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
        for sheet in book.sheets_metadata:
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                is_hidden = sheet.visible != calamine.SheetVisibleEnum.Visible
                sheets[sheet.name] = is_hidden, *read_sheet(book, sheet.name, sys.argv[1] == ".ods")
    except calamine.CalamineError as error:
        sys.exit(str(error))
    pickler = pickle.Pickler(sys.stdout.buffer)
    pickler.fast = True  # without the memo, which would hold a reference to every cell
    pickler.dump(sheets)


if __name__ == "__main__":
    main()
