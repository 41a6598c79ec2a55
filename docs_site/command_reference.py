"""The reference's page on the command line: what each command's --help says."""

import io
from collections.abc import Iterator

from cyclopts.help import HelpEntry, HelpPanel
from rich.console import Console

from agent_runtime.cli import COMMANDS, app
from agent_runtime.cli.help import COMMON_TITLE, default_of, panels_of, text_of
from docs_site import markdown

INTRODUCTION = """\
This page lists every command with its flags, as `agent-runtime COMMAND --help` shows them. A flag
that several commands share is described under the first of them.

| Exit status | Meaning |
|---|---|
| 0 | The command did all its work. |
| 1 | An episode failed, a batch stopped, `run` got no answer at a limit, or a gate failed. |
| 2 | The usage or the input was wrong, or a run could not be opened. |
| 130 | The command was interrupted. |"""


class CommandPage:
    def __init__(self) -> None:
        self.undocumented: list[str] = []
        self._listed_under: dict[str, str] = {}

    def text(self) -> str:
        blocks = ["# Command reference", INTRODUCTION]
        for command in COMMANDS:
            blocks += self._command(command)
        return markdown.page(blocks)

    def _command(self, command: str) -> Iterator[str]:
        panels = panels_of(app, command, Console(file=io.StringIO()))
        yield f"## {command}"
        yield f"```text\nagent-runtime {command} {' '.join(_usage(panels))}\n```"
        summary = app[command].default_command.__doc__.partition("Args:")[0]
        yield from map(markdown.one_line, summary.split("\n\n"))
        for panel in panels:
            yield f"### {command}: {str(panel.title).lower()}"
            yield from self._flags(command, panel)

    def _flags(self, command: str, panel: HelpPanel) -> Iterator[str]:
        elsewhere: dict[str, list[str]] = {}
        items = []
        for entry in panel.entries:
            item = self._flag(command, entry)
            first = self._listed_under.setdefault(item, command)
            if first == command or panel.title == COMMON_TITLE:
                items.append(item)
            else:
                elsewhere.setdefault(first, []).append(entry.display_labels[0])
        yield "\n".join(items)
        for other, names in elsewhere.items():
            yield f"These are described under [`{other}`](#{other}): {markdown.names(names)}."

    def _flag(self, command: str, entry: HelpEntry) -> str:
        name = " ".join(entry.display_labels_with_metavar)
        text = text_of(entry)
        if not text:
            self.undocumented.append(f"{command} {name}")
        facts = [
            "required" if entry.required else None,
            f"one of {markdown.names(entry.choices)}" if entry.choices else None,
            f"default `{entry.default}`" if default_of(entry) else None,
        ]
        return markdown.item(name, facts, text)


def _usage(panels: list[HelpPanel]) -> Iterator[str]:
    for panel in panels:
        for entry in panel.entries:
            if entry.required:
                yield " ".join(entry.display_labels_with_metavar)
            elif entry.positional_label:
                yield f"[{entry.positional_label}]"
    yield "[OPTIONS]"
