"""Reads the table of tasks in an Excel workbook."""

import datetime
import io
import itertools
import warnings
import zipfile
from collections.abc import Collection
from typing import IO, Any

import openpyxl

from agent_runtime.errors import UsageError
from agent_runtime.support.json_values import Rows
from agent_runtime.tasks import headers

MAX_UNPACKED_BYTES = 512 * 2**20


def workbook_rows(file: IO[bytes], columns: Collection[str]) -> Rows:
    data = file.read(MAX_UNPACKED_BYTES)
    sheet, header = _sheet_with_tasks(_load(data, formulas=False), columns)
    _require_calculated(_load(data, formulas=True)[sheet.title], sheet)
    merged = _merged_down(sheet)
    rows = sheet.iter_rows(min_row=header.row + 1)
    names = headers.checked_names([str(_value(cell)) for cell in next(rows)], "the header")
    for cells in rows:
        values = [_value(merged.get((cell.row, cell.column), cell)) for cell in cells]
        if row := headers.named_cells(names, values):
            yield f"row {cells[0].row}", row


def _load(data: bytes, *, formulas: bool) -> Any:
    """With `formulas`, each cell holds its formula in place of the value that was saved for it."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
                return openpyxl.load_workbook(
                    io.BytesIO(data), data_only=not formulas, read_only=formulas
                )
    except Exception as error:  # a damaged file raises many kinds
        raise UsageError(f"it cannot be read as a workbook: {error}") from None
    raise UsageError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB; save it as CSV")


def _sheet_with_tasks(book: Any, columns: Collection[str]) -> tuple[Any, headers.Header]:
    found = []
    first_row = ""
    for sheet in book.worksheets:
        top = itertools.islice(sheet.values, headers.HEADER_SEARCH_ROWS)
        rows = [["" if value is None else str(value) for value in row] for row in top]
        first_row = first_row or next((", ".join(row) for row in rows if any(row)), "")
        header = headers.find_header(rows, columns)
        if header and sheet.sheet_state == "visible":
            found.append((sheet, header))
    if not found:
        raise headers.no_header(columns, first_row)
    if len(found) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _ in found)
        raise UsageError(f"several sheets hold tasks ({titles}); hide all but one of them")
    return found[0]


def _require_calculated(formulas: Any, values: Any) -> None:
    """A workbook that a program wrote has its formulas, but not their values."""
    formulas.reset_dimensions()  # some programs state them wrongly
    for cell in itertools.chain.from_iterable(formulas.iter_rows()):
        if cell.data_type != "f":
            continue
        saved = values[cell.coordinate]
        if saved.value is None and saved.data_type == "n":
            raise UsageError(
                f"the formula in {cell.coordinate} was never calculated; "
                "open the file in a spreadsheet program, and save it again"
            )


def _merged_down(sheet: Any) -> dict[tuple[int, int], Any]:
    """A cell that is merged over several rows holds for each of them."""
    return {
        (row, area.min_col): area.start_cell
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }


def _value(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        raise UsageError(f"the cell {cell.coordinate} holds the error {value}")
    if isinstance(value, float):
        return float(f"{value:.15g}")  # as the sheet shows it
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return str(value)
    return "" if value is None else value
