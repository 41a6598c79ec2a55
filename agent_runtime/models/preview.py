"""Writes prompts and reads replies as the runtime would, for a model that is never asked."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from agent_runtime.dialects.prompt_changes import Change
from agent_runtime.dialects.reasoning import PROMPT_END, opens_reasoning
from agent_runtime.events import TextDelta
from agent_runtime.messages import Json, Message, ToolSpec
from agent_runtime.models.backends.base import TurnRequest
from agent_runtime.models.backends.reply import new_assembler
from agent_runtime.models.history import History, TemplatedHistory
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.template_cache import TemplateCache

if TYPE_CHECKING:
    from agent_runtime.dialects.template import ChatTemplate


class RequestPreview:
    """A model's prompts: in protocol completions with a chat `template`, and in chat without."""

    def __init__(
        self,
        name: str,
        *,
        dialect: str,
        template: "ChatTemplate | None" = None,
        template_options: Json | None = None,
    ) -> None:
        options = {
            "protocol": "completions" if template else "chat",
            "dialect": dialect,
            "profile": {"adds_bos": False},  # so the text keeps the token that a server would add
            "extra_body": {"chat_template_kwargs": template_options or {}},
        }
        settings = ModelSettings.read(name, options, in_process=True)
        self.name = settings.name
        self.protocol = settings.profile.protocol
        self.dialect = settings.dialect.name if settings.dialect else None
        self.result_template = settings.profile.result_template
        self._chat_template = template
        self._templates = TemplateCache(settings, warn=lambda problem: None)

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> "PreviewedPrompt":
        template = self._templates.get(TurnRequest(tools))
        if self._chat_template:
            history: History = TemplatedHistory(template, self._chat_template)
        else:
            history = History(template)
        history.update(messages)
        return PreviewedPrompt(template, history)

    def with_text(self, prompt: str, tools: Sequence[ToolSpec]) -> "PreviewedPrompt":
        """The request for a prompt that the chat template has written already."""
        return _with_text(self._templates.get(TurnRequest(tools)), prompt)

    def prompts(
        self, messages: Sequence[Message], places: Sequence[int], tools: Sequence[ToolSpec]
    ) -> list[Change]:
        """The chat template's prompt for each of the replies at these places."""
        assert self._chat_template
        template = self._templates.get(TurnRequest(tools))
        return TemplatedHistory(template, self._chat_template).prompts(messages, places)


class PreviewedPrompt:
    """One request. `sent` is the text of its prompt, or its Chat Completions messages."""

    def __init__(self, template: RequestTemplate, history: History) -> None:
        self._template = template
        self._history = history
        self.starts_in_reasoning = history.starts_in_reasoning

    @functools.cached_property
    def sent(self) -> Any:
        body = bytes(self._history.body(b"{"))
        return msgspec.json.decode(body)[self._template.codec.history_key]

    def reader_at(self, text: str, length: int) -> "PreviewedPrompt":
        """Reads replies as a request with these tools would, whose prompt is `text[:length]`."""
        return _with_text(self._template, text[max(0, length - PROMPT_END) : length])

    def read_reply(self, text: str) -> tuple[Message, list[str]]:
        """The message that the runtime would make of this reply, and the repairs to its text."""
        assembler = new_assembler(self._template, self._history)
        assembler.add([TextDelta(text)])
        message = assembler.finish(self._history.call_ids, self._template.codec.real_names)
        return message, assembler.repairs


def _with_text(template: RequestTemplate, prompt: str) -> PreviewedPrompt:
    history = History(template)
    history.starts_in_reasoning = opens_reasoning(prompt, template.profile.think_tag)
    request = PreviewedPrompt(template, history)
    request.sent = prompt
    return request
