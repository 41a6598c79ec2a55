"""Tables in text, as people save them: with any usual separator, and titles above the header."""

import collections
import csv
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from agent_runtime.errors import UsageError
from agent_runtime.support.json_values import Rows
from agent_runtime.support.lines import MAX_ROW_CHARS
from agent_runtime.tasks import headers

MAX_HEADER_CHARS = 100_000

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # for a table of one column


class Layout(NamedTuple):
    titles: int  # the lines above the header
    separator: str


def find_layout(lines: list[str], columns: Collection[str]) -> Layout | None:
    """Where the header is among a file's first lines, and what separates its cells."""
    lines = [line[:MAX_HEADER_CHARS] for line in lines]
    found: list[tuple[headers.Header, int, Layout]] = []
    for separator in _SEPARATORS:
        starts, rows = _split(lines, separator)
        if header := headers.find_header(rows, columns):
            layout = Layout(starts[header.row], separator)
            found.append((header, len(rows[header.row]), layout))
    if not found:
        return None
    _, cells, layout = max(found)
    if cells > 1:
        return layout
    # A line of one word is a header only if no separator puts it inside a quoted cell or a table.
    is_undisputed = sum(other.titles == layout.titles for *_, other in found) == len(_SEPARATORS)
    return Layout(layout.titles, _NO_SEPARATOR) if is_undisputed else None


def _split(lines: list[str], separator: str) -> tuple[list[int], list[list[str]]]:
    """The index of each row's first line, and the rows."""
    csv.field_size_limit(MAX_ROW_CHARS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    starts = [0]
    rows = []
    for row in reader:
        rows.append(row)
        starts.append(reader.line_num)
    return starts, rows


def table_rows(lines: Iterator[str], columns: Collection[str]) -> Rows:
    head = list(itertools.islice(lines, headers.HEADER_SEARCH_ROWS))
    layout = find_layout(head, columns)
    if layout is None:
        raise headers.no_header(columns, next(filter(None, map(str.strip, head)), ""))
    table = _Table(itertools.chain(head[layout.titles :], lines), layout, head[layout.titles])
    place, cells = next(table.records())
    names = headers.checked_names(cells, place)
    for place, cells in table.records(width=len(names)):
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UsageError(
                f"{place}: it has {len(cells)} cells, and the header {len(names)}. "
                f"Put quotes around text that holds {layout.separator!r}"
            )
        if row := headers.named_cells(names, cells):
            yield place, row


class _Table:
    def __init__(self, lines: Iterator[str], layout: Layout, header: str) -> None:
        self._lines = lines
        self._separator = layout.separator
        self._line = layout.titles + 1  # on which the next record starts
        self._taken: list[str] = []  # the lines of the record that is being read
        self._put_back: collections.deque[str] = collections.deque()
        names = header.rstrip("\r\n").split(self._separator)
        self._is_padded = any(name != name.strip() for name in names)
        self._skips_spaces = self._separator != "\t" and f"{self._separator} " in header

    def records(self, width: int = 0) -> Iterator[tuple[str, list[str]]]:
        """Each record's place and cells. `width` is the header's."""
        while cells := self._next_record(width):
            place = f"line {self._line}"
            self._line += len(self._taken)
            yield place, cells

    def _next_line(self) -> str:
        line = self._put_back.popleft() if self._put_back else next(self._lines, "")
        if line:
            self._taken.append(line)
        return line

    def _next_record(self, width: int) -> list[str] | None:
        self._taken = []
        reader = csv.reader(
            iter(self._next_line, ""),
            delimiter=self._separator,
            strict=True,
            skipinitialspace=self._skips_spaces,
        )
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if self._are_whole_rows(self._taken[:1], width):
                return self._first_line_without_quoting()
            fault = f"a quote is misplaced or never closed ({error})"
            raise UsageError(f"line {self._line}: {fault}") from None
        if cells is None:
            return None
        has_joined_rows = len(self._taken) > 1 or len(cells) < width
        if has_joined_rows and self._are_whole_rows(self._taken, width):
            return self._first_line_without_quoting()
        return self._trimmed(cells) or [""]

    def _are_whole_rows(self, lines: list[str], width: int) -> bool:
        """Many programs write tabs with no quoting at all, so a quote there may be only text."""
        tabs = {line.count("\t") for line in lines if line.strip()}
        return self._separator == "\t" and tabs == {width - 1}

    def _first_line_without_quoting(self) -> list[str]:
        self._put_back.extendleft(reversed(self._taken[1:]))
        del self._taken[1:]
        return list(map(self._without_padding, self._taken[0].rstrip("\r\n").split("\t")))

    def _trimmed(self, cells: list[str]) -> list[str]:
        """A quoted cell stays as it is. The csv module does not say which were quoted."""
        text = "".join(self._taken)
        position = 0
        trimmed = []
        for cell in cells:
            while self._skips_spaces and text.startswith(" ", position):
                position += 1
            if text.startswith('"', position):
                trimmed.append(cell)
                position += cell.count('"') + 2
            else:
                trimmed.append(self._without_padding(cell))
            position += len(cell) + 1
        return trimmed

    def _without_padding(self, cell: str) -> str:
        """Programs do not quote a line of code, so its indentation stays."""
        is_indented = cell.startswith(("  ", "\t")) and not self._is_padded
        return cell.rstrip() if is_indented else cell.strip()
