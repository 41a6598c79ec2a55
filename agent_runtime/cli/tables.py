"""Tables and notes as text, Markdown or CSV. Whatever a cell holds stays plain text in each."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from rich.cells import cell_len

from agent_runtime.cli.terminal import emit, emit_json, plain, say
from agent_runtime.errors import UsageError
from agent_runtime.evals import Comparison, ComparisonTable, Report
from agent_runtime.evals.figures import selection_lines
from agent_runtime.support.declared_options import Options

Format = Literal["text", "markdown", "csv", "json"]

MAX_CELL = 60  # characters, in a terminal
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~&$\#]
    | (?<![^\W_])_ | _(?![^\W_])        # emphasis, which a word's inner underscore is not
    | :(?=//|\w+:) | (?<=www)\.         # links and emoji
    | ^[-+](?!\d) | (?<=\d)[.)](?=\ |$) # lists and rules""",
    re.IGNORECASE | re.VERBOSE,
)
_MENTION = re.compile(r"@(?!(\d+|k)\b(?![.-]\w))")  # but not that of pass@k
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold text, and the others numbers.

    If it `is_stacked`, a terminal gives each part of a heading such as "a=1, b=2" its own line.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    is_stacked: bool = False


Block = Table | list[str]  # or lines of prose


@dataclass(frozen=True, kw_only=True, eq=False)
class FormatFlags(Options):
    format: Format | None = None
    """How to print the result (default text). CSV has one figure in each row."""

    json: bool = False
    """The same as --format json."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.json and self.format not in (None, "json"):
            raise UsageError(f"choose either --json or --format {self.format}")

    @property
    def chosen_format(self) -> Format:
        return "json" if self.json else self.format or "text"


def show(
    format: Format,
    result: Report | Comparison | ComparisonTable,
    blocks: Iterable[Block],
    rows: Iterable[Sequence[object]],
) -> None:
    """Prints the one form that was asked for. Beside JSON and CSV, remarks go to stderr."""
    remarks = [f"note: {note}" for note in result.notes]
    remarks += [f"warning: {warning}" for warning in result.warnings]
    if format in ("text", "markdown"):
        render = _markdown if format == "markdown" else _text
        shown = [block for block in (*blocks, remarks) if not _is_empty(block)]
        emit("\n\n".join("\n".join(render(block)) for block in shown))
        return
    remarks[:0] = selection_lines(result.selection)[:1]
    if format == "json":
        emit_json(result, indent=2)
    else:
        emit(_csv(rows))
    for remark in remarks:
        say(one_line(remark), "yellow")


def _is_empty(block: Block) -> bool:
    return not (block.rows if isinstance(block, Table) else block)


def one_line(text: str) -> str:
    return plain(" ".join(text.split()))


def _text(block: Block) -> list[str]:
    if not isinstance(block, Table):
        return [one_line(line) for line in block]
    stacks = [cell.split(", ") if block.is_stacked else [cell] for cell in block.header]
    header = list(itertools.zip_longest(*stacks, fillvalue=""))
    rows = [[_cut(one_line(cell)) for cell in row] for row in (*header, *block.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(len(header), ["─" * width for width in widths])

    def padded(n: int, cell: str) -> str:
        space = " " * (widths[n] - cell_len(cell))
        return cell + space if n < block.labels else space + cell

    return ["  ".join(padded(n, cell) for n, cell in enumerate(row)).rstrip() for row in rows]


def _cut(cell: str) -> str:
    return cell if len(cell) <= MAX_CELL else f"{cell[: MAX_CELL // 2]}…{cell[1 - MAX_CELL // 2 :]}"


def _markdown(block: Block) -> list[str]:
    if not isinstance(block, Table):
        return [f"- {_escaped(line)}" for line in block]
    rows = [[_escaped(cell) for cell in row] for row in (block.header, *block.rows)]
    rows.insert(1, ["---" if n < block.labels else "---:" for n in range(len(block.header))])
    return [f"| {' | '.join(row)} |" for row in rows]


def _escaped(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    # GitHub finds mentions and mail addresses after undoing escapes, so a word joiner splits them.
    return _MENTION.sub("@&#8288;", escaped)


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(_cell, row) for row in rows
    )
    return text.getvalue().removesuffix("\n")


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    return f"'{plain(value)}" if _FORMULA.match(value) else plain(value)
