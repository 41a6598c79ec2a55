"""The reference's page on the toolkits: each one's options, from its function."""

import re
import tomllib
from collections.abc import Iterator

import griffe

from docs_site import markdown, source

INTRODUCTION = """\
This page lists the options of each toolkit. There are three ways to set one:

- On the command line, write `--tool-option web.backend=searxng`.
- In `agent.toml`, write `backend = "searxng"` under `[toolkits.web]`.
- In Python, write `load_tools("web", backend="searxng")`."""
MCP_SERVER = "agent_runtime_tools.mcp.config.ServerConfig"


class ToolkitPage:
    def __init__(self) -> None:
        self.undocumented: list[str] = []

    def text(self) -> str:
        project = tomllib.loads((source.ROOT / "pyproject.toml").read_text())["project"]
        blocks = ["# Toolkit reference", INTRODUCTION]
        for name, entry_point in project["entry-points"]["agent_runtime.toolkits"].items():
            blocks += [f"## {name}", *self._toolkit(source.find(entry_point.replace(":", ".")))]
            if name == "mcp":
                blocks += ["Each server can have these settings:", "\n".join(self._server())]
        return markdown.page(blocks)

    def _toolkit(self, toolkit: griffe.Object) -> Iterator[str]:
        if not toolkit.is_function:  # a plain list of tools, which has no options
            yield markdown.paragraphs(source.text_of(toolkit.module))
            return
        texts = {}
        for section in toolkit.docstring.parse("google", warnings=False):
            if section.kind is griffe.DocstringSectionKind.parameters:
                texts = {option.name: option.description for option in section.value}
            else:
                yield markdown.paragraphs(section.value)
        items = []
        for option in toolkit.parameters:
            default = option.default and source.spelled_out(option.default)
            items.append(
                self._option(option.name, option.annotation, default, texts.get(option.name))
            )
        yield "\n".join(items)

    def _server(self) -> Iterator[str]:
        for field in filter(source.is_field, source.members_of(source.find(MCP_SERVER))):
            name = re.sub("_(.)", lambda found: found[1].upper(), field.name)  # as files spell it
            default = source.default_of(field)
            yield self._option(name, field.annotation, default, source.text_of(field))

    def _option(self, name: str, kind: griffe.Expr, default: str | None, text: str | None) -> str:
        if not text:
            self.undocumented.append(f"the toolkit option {name}")
        return markdown.field(name, source.spelled_out(kind), default, text or "")
