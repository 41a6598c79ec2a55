"""The student as the runtime would call it, with the very prompts and parser of inference."""

import functools
from collections.abc import Sequence

import msgspec

from agent_runtime.dialects import ChatTemplate, get_dialect
from agent_runtime.dialects.prompt_changes import Change
from agent_runtime.episodes.wording import shared_length
from agent_runtime.errors import ModelError
from agent_runtime.messages import Json, Message, ToolSpec
from agent_runtime.models.preview import PreviewedPrompt, RequestPreview


class Student:
    """With a template it is sent a prompt's text, and otherwise chat messages."""

    def __init__(
        self,
        name: str | None,
        dialect: str,
        template: ChatTemplate | None = None,
        variables: Json | None = None,
    ) -> None:
        self.dialect = get_dialect(dialect)
        preview = functools.partial(
            RequestPreview, name or "student", dialect=dialect, template=template
        )
        self._asking = preview(template_options=variables)
        self._finishing = preview(
            template_options={**(variables or {}), "add_generation_prompt": False}
        )

    def request(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> PreviewedPrompt:
        """The request for the reply that follows these messages."""
        return self._asking.prompt(messages, tools)

    def request_for(self, prompt: str, tools: Sequence[ToolSpec]) -> PreviewedPrompt:
        """The request that has this text, which `prompts` gave."""
        return self._asking.with_text(prompt, tools)

    def prompts(
        self, messages: Sequence[Message], places: Sequence[int], tools: Sequence[ToolSpec]
    ) -> list[Change]:
        """The text of the request for each of the replies at these places."""
        return self._asking.prompts(messages, places, tools)

    def finished(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
        """The template's text for these messages, without the opening of a further reply."""
        return str(self._finishing.prompt(messages, tools).sent)

    def described(self) -> Json:
        """What it must be run with."""
        return {
            "name": self._asking.name,
            "protocol": self._asking.protocol,
            "dialect": self._asking.dialect,
            "result_template": self._asking.result_template,
        }


def misreading(request: PreviewedPrompt, text: str, meant: Message) -> str | None:
    """How the runtime's reading of `text`, as the reply to `request`, differs from `meant`."""
    try:
        read, repairs = request.read_reply(text)
    except ModelError as error:
        return f"it cannot be read: {error}"
    found_parts = _parts(read)
    for part, wanted in _parts(meant).items():
        found = found_parts[part]
        if wanted != found:
            start = max(0, shared_length(wanted, found) - 30)
            around = slice(start, start + 80)
            return f"its {part} {wanted[around]!r} would be read as {found[around]!r}"
    repairs = [*repairs, *(repair for call in read.tool_calls for repair in call.repairs)]
    return f"reading it needs the repair {repairs[0]}" if repairs else None


def _parts(message: Message) -> dict[str, str]:
    """Templates and the parser trim white space. Calls compare as JSON, where 1 is not true."""
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return {
        "reasoning": message.reasoning.strip(),
        "content": message.text.strip(),
        "calls": msgspec.json.encode(calls, order="sorted").decode(),
    }
