"""Finds the head of the Markdown or CSV table that a page starts in, so that it can be repeated."""

import bisect
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_HEAD_CHARS = 1000
MAX_ROW_CHARS = 10_000
OPENING_ROWS = 12  # a table's header is looked for among these

_SEPARATORS = "|\t,;"
_LINE = re.compile(r".+")
# A spreadsheet saves an empty row as its separators.
_GAP = re.compile(r"\n(?:[ \t,;]*+\n|(?P<heading>#++ .*+\n))++")
_NUMBER = re.compile(r"\W{0,3}\d")
_HAS_NUMBER = re.compile(r"(?:^|[\t,;])\W{0,3}\d")


class _Head(NamedTuple):
    separator: str
    lines: list[str]
    """All lines up to the first that is as full as any. A title may stand above the header."""
    width: int
    text_columns: list[int]
    """Those in which the last of the lines has no number."""

    def fits(self, line: str) -> bool:
        return len(_cells(line, self.separator)) == self.width

    def goes_on(self, before: str, after: str) -> bool:
        """Whether the rows around a gap have numbers in a column in which the header has none."""
        below = _cells(after, self.separator)
        if self.separator == "|" or len(below) != self.width:
            return False
        above = _cells(before, self.separator)
        for at in self.text_columns:
            if at < len(above) and _NUMBER.match(below[at]) and _NUMBER.match(above[at]):
                return True
        return False


def table_heads(pages: list[str]) -> list[str]:
    """For each page, the head of the table that runs into it, on one line, or ""."""
    pages = [_with_plain_line_ends(page) for page in pages]
    text = "\n" + "".join(pages)  # so that the first line is like any other
    starts = list(_block_starts(text))
    heads = []
    for offset in itertools.accumulate(map(len, pages[:-1]), initial=1):
        start = starts[bisect.bisect_right(starts, offset) - 1]
        head = _head_of(text, start, offset)
        is_inside = head and head.fits(_line_after(text, offset))
        heads.append(" ⏎ ".join(head.lines) if head and is_inside else "")
    return heads


def _with_plain_line_ends(page: str) -> str:
    return page.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _block_starts(text: str) -> Iterator[int]:
    """Where a table may begin: after a heading, or after an empty row that ends the last one."""
    yield (start := 0)
    head = None
    for gap in _GAP.finditer(text):
        after = _line_after(text, gap.end())
        if not gap["heading"] and _HAS_NUMBER.search(after):
            head = head or _head_of(text, start, gap.start())
            if head and head.goes_on(_line_before(text, gap.start()), after):
                continue
        yield (start := gap.end())
        head = None


def _head_of(text: str, start: int, end: int) -> _Head | None:
    """None unless the opening lines settle on one number of cells, as prose and JSON do not."""
    end = min(end, start + OPENING_ROWS * MAX_ROW_CHARS)
    found = itertools.islice(_LINE.finditer(text, start, end), OPENING_ROWS)
    lines = [line[0][:MAX_ROW_CHARS] for line in found]
    if len(lines) < 2:
        return None
    heads = [_head(lines, separator) for separator in _SEPARATORS if separator in lines[-2]]
    # Decimal commas look like separators too, but the header has none.
    return min(filter(None, heads), key=lambda head: len(head.lines), default=None)


def _head(lines: list[str], separator: str) -> _Head | None:
    rows = [_cells(line, separator) for line in lines]
    width = len(rows[-2])  # the end of a page may have cut the last line
    if width < 2 or any(len(row) != width for row in rows[-4:-1]):
        return None
    filled = {at: sum(map(bool, row)) for at, row in enumerate(rows) if len(row) == width}
    last = min(filled) if separator == "|" else max(filled, key=filled.__getitem__)
    head = lines[: last + 1]
    if sum(map(len, head)) > MAX_HEAD_CHARS or lines[last].startswith(("{", "[", " ")):
        return None
    if last and separator == "," and ", " in lines[last]:  # prose whose commas happen to agree
        return None
    text_columns = [at for at, cell in enumerate(rows[last]) if not _NUMBER.match(cell)]
    return _Head(separator, [line.strip() for line in head], width, text_columns)


def _line_after(text: str, offset: int) -> str:
    line = _LINE.match(text, offset, offset + MAX_ROW_CHARS)
    return line[0] if line else ""


def _line_before(text: str, offset: int) -> str:
    return text[text.rfind("\n", 0, offset) + 1 : offset][:MAX_ROW_CHARS]


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\\|", "")
    if '"' not in line:  # much quicker than a reader for each line
        return [*map(str.strip, line.split(separator))]
    try:
        return [*map(str.strip, next(csv.reader([line], delimiter=separator)))]
    except csv.Error:
        return []
