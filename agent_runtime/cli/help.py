"""A command's --help, with the few flags that most people need above the rest."""

import cyclopts
from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel, InlineText
from rich.console import Console, ConsoleOptions

COMMON_TITLE = "Start here"

_MODEL = ("--model", "--base-url", "--config")
_TOOLS = ("--tools", "--system")
_COMMON_FLAGS = {
    "run": (*_MODEL, *_TOOLS, "--corpus", "--out", "--json", "--dry-run"),
    "chat": (*_MODEL, *_TOOLS, "--corpus", "--out"),
    "batch": (
        *("--out", *_MODEL, *_TOOLS, "--score", "--rollouts"),
        *("--limit", "--concurrency", "--max-run-cost", "--dry-run"),
    ),
    "score": ("--score", "--judge-model", "--config", "--rescore", "--limit"),
    "export": ("--format", "--out", "--tokenizer", "--min-score", "--where", "--dry-run"),
    "fork": ("--out", "--turn", "--episode", *_MODEL, *_TOOLS, "--rollouts", "--score"),
    "serve": (*_MODEL, "--port", "--record"),
    "check": _MODEL,
}


class _Collector(DefaultFormatter):
    """Keeps the panels instead of drawing them."""

    def __init__(self) -> None:
        super().__init__()
        self.panels: list[HelpPanel] = []

    def __call__(self, console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
        self.panels.append(panel)


def show_help(app: cyclopts.App, command: str) -> None:
    console = app.console
    draw = DefaultFormatter()
    for panel in panels_of(app, command, console):
        entries = [_for_terminal(entry) for entry in panel.entries]
        draw(console, console.options, panel.copy(entries=entries))


def panels_of(app: cyclopts.App, command: str, console: Console) -> list[HelpPanel]:
    """Prints the command's usage and summary, and returns its groups of flags."""
    app.help_formatter = collector = _Collector()
    try:
        app.help_print([command], console=console)
    finally:
        app.help_formatter = None
    panels = [
        panel.copy(entries=[_with_one_type(entry) for entry in panel.entries])
        for panel in collector.panels
        if panel.entries
    ]
    return _common_first(panels, _COMMON_FLAGS[command]) if command in _COMMON_FLAGS else panels


def text_of(entry: HelpEntry) -> str:
    """A flag's help, without the line breaks that it has in the source."""
    return " ".join(entry.description.primary_renderable.plain.split())


def default_of(entry: HelpEntry) -> str | None:
    """A switch is off unless it is typed, which goes without saying."""
    return None if entry.default == "False" else entry.default


def _with_one_type(entry: HelpEntry) -> HelpEntry:
    """`PATH|STR` names what Python takes. On the command line, both are typed alike."""
    return entry.copy(metavar=entry.metavar and entry.metavar.partition("|")[0])


def _for_terminal(entry: HelpEntry) -> HelpEntry:
    text = InlineText.from_format(text_of(entry).replace("`", ""), "plaintext")
    return entry.copy(description=text, default=default_of(entry))


def _common_first(panels: list[HelpPanel], flags: tuple[str, ...]) -> list[HelpPanel]:
    entries = [entry for panel in panels for entry in panel.entries]
    by_name = {name: entry for entry in entries for name in entry.names}
    common = [entry for entry in entries if entry.positional_label]
    common += [by_name[flag] for flag in flags]
    first = HelpPanel(format="parameter", title=COMMON_TITLE, entries=common)
    rest = [
        panel.copy(entries=[entry for entry in panel.entries if entry not in common])
        for panel in panels
    ]
    return [first, *(panel for panel in rest if panel.entries)]
