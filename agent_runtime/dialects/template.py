"""Applies a model's own chat template, in the environment that transformers gives it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.dialects.base import HasSpec, as_specs, function_schema, groups, to_json
from agent_runtime.dialects.jinja import compiled, sandbox_environment
from agent_runtime.dialects.probe_conversation import CALLING, QUESTION, RESULT, TOOL
from agent_runtime.dialects.prompt_changes import Change
from agent_runtime.dialects.template_files import read_template
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Message, ToolCall, ToolSpec, trimmed_around_reasoning
from agent_runtime.protocols.reading import read_messages
from agent_runtime.support.declared_options import checked_value

_SECOND_CALL = ToolCall(TOOL.name, {"probe_key": "second_value"}, "call00002")
_TWO_CALLS = replace(CALLING, tool_calls=(*CALLING.tool_calls, _SECOND_CALL))
_SECOND_RESULT = replace(RESULT, content="second_result", tool_call_id=_SECOND_CALL.id)
_GARBLED = ('\\"probe_key\\"', "{'probe_key'")  # encoded twice, or printed as a Python dict


class _Form(Struct, frozen=True):
    """How a template wants an assistant's message."""

    string_arguments: bool = False
    calls_without_content: bool = False
    reasoning_key: str = "reasoning_content"
    reasoning_takes_content: bool = False  # beside calls, it refuses to be given both


class ChatTemplate:
    """A model's own Jinja chat template, applied as `transformers` does. It needs the `train`
    extra.

    `text` is the template, and `tool_text` a second one for conversations with tools. `tokens` maps
    names such as `bos_token` to their text, and `source` names the template in errors. A template
    that takes content only as a list of parts raises `UsageError`.
    """

    def __init__(
        self,
        text: str,
        *,
        tool_text: str = "",
        tokens: Mapping[str, str] | None = None,
        source: str = "given",
    ) -> None:
        self.text: str = checked_value("text", text, str)
        """The template's Jinja source."""
        self._tool_text = checked_value("tool_text", tool_text, str) or text
        self._source = source
        given_tokens = checked_value("tokens", tokens, dict[str, Any] | None) or {}
        self._tokens = {"bos_token": "", "eos_token": "", **given_tokens}
        if QUESTION.text not in self._render(_Form(), [QUESTION], (), {}):
            raise UsageError(
                f"the chat template {source} does not show a user's text when given it as a string"
            )

        self._shows_tools = TOOL.name in self._try(_Form(), [QUESTION])
        call_form = self._probe_calls()
        self._shows_calls = call_form is not None
        reasoning_form = self._probe_reasoning(call_form or _Form())
        self.shows_reasoning: bool = reasoning_form is not None
        """Whether the template has a place for a reply's reasoning."""
        self._form = reasoning_form or call_form or _Form()
        self._shows_parallel_calls = self._probe_parallel_calls()
        self.bos_token = self._probe_bos_token()
        """Internal. The token that a server may add before the prompt."""
        self.eos_token = self._tokens["eos_token"]
        """Internal. The tokenizer's own end token."""

    @classmethod
    def load(cls, source: str | Path) -> Self:
        """Reads a template of up to 16 MiB.

        `source` is a `.jinja` file, a `tokenizer_config.json`, a model's folder or its Hugging Face
        name.
        """
        text, tool_text, tokens = read_template(str(source))
        return cls(text, tool_text=tool_text, tokens=tokens, source=str(source))

    @property
    def shows_tools(self) -> bool:
        """Whether the template describes the tools that it is given."""
        return self._shows_tools

    @property
    def shows_calls(self) -> bool:
        """Whether the template writes calls and their results."""
        return self._shows_calls

    def render(
        self,
        messages: Sequence[Message | Json],
        *,
        tools: Iterable[ToolSpec | HasSpec] = (),
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """Writes the prompt for `Message` objects or dicts.

        `variables`, such as `enable_thinking`, go to the template. The arguments of a call that
        could not be read are shown as `{}`. Raises `UsageError` for images and PDFs, for calls that
        the template would leave out, and if the template fails. The sandbox fails a template that
        changes a list, as llama.cpp's copies of Kimi K2's do on a call.
        """
        if isinstance(messages, str) or not isinstance(messages, Sequence):
            raise UsageError(f"a chat template renders a list of messages, not {messages!r:.80}")
        history = [message for message in messages if isinstance(message, Message)]
        if len(history) < len(messages):
            history = read_messages(messages)
        variables["add_generation_prompt"] = add_generation_prompt
        return self._render(self._form, self._shown(history), as_specs(tools), variables)

    def prompts(
        self,
        messages: Sequence[Message],
        ends: Sequence[int],
        tools: Sequence[ToolSpec],
        variables: Json,
    ) -> list[Change]:
        """Internal. What `render` gives before each of `ends`, which are places of replies.

        With most templates, all of them together take time in proportion to the messages.
        """
        from agent_runtime.dialects.growing_prompt import GrowingPrompt  # it needs jinja2

        shown: list[Json] = []
        counts = []
        for start, end in itertools.pairwise([0, *ends]):
            shown += [_as_dict(message, self._form) for message in self._shown(messages[start:end])]
            counts.append(len(shown))
        text = self._tool_text if tools else self.text
        try:
            growing = GrowingPrompt(text, self._variables(tools, variables), shown)
            return [growing.up_to(count) for count in counts]
        except Exception as error:  # a template is a program, and can fail in any way
            raise self._failure(error) from error

    def _shown(self, history: Sequence[Message]) -> Sequence[Message]:
        if any(message.media for message in history):
            raise UsageError(
                "a chat template gives text only, so it cannot carry images or PDFs; "
                "use a chat endpoint"
            )
        if not self._shows_calls and any(message.tool_calls for message in history):
            raise UsageError(
                f"the chat template {self._source} leaves out tool calls or results; "
                "choose a dialect"
            )
        return history if self._shows_parallel_calls else self._one_call_a_turn(history)

    def _one_call_a_turn(self, messages: Sequence[Message]) -> list[Message]:
        """The conversation with each of a turn's calls in a turn of its own, before its result."""
        shown: list[Message] = []
        turns = groups(messages)
        for group in turns:
            reply = group[0]
            if len(reply.tool_calls) < 2:
                shown += group
                continue
            results = next(turns, [])
            by_id = {result.tool_call_id: result for result in results}
            call_ids = [call.id for call in reply.tool_calls]
            if by_id.keys() != set(call_ids) or not len(results) == len(by_id) == len(call_ids):
                raise UsageError(
                    f"the chat template {self._source} writes one call a turn, so it can show "
                    f"a turn's {len(call_ids)} calls only if each has its result"
                )
            for call in reply.tool_calls:
                shown += [replace(reply, tool_calls=(call,)), by_id[call.id]]
                reply = Message("assistant")  # the text and the reasoning go with the first
        return shown

    def _render(
        self, form: _Form, messages: Sequence[Message], tools: Sequence[ToolSpec], variables: Json
    ) -> str:
        environment = sandbox_environment()
        given = {"messages": [_as_dict(message, form) for message in messages]}
        try:
            template = compiled(environment, self._tool_text if tools else self.text)
            return str(template.render(self._variables(tools, variables) | given))
        except Exception as error:  # a template is a program, and can fail in any way
            raise self._failure(error) from error

    def _variables(self, tools: Sequence[ToolSpec], variables: Json) -> Json:
        defaults = {"documents": None, "add_generation_prompt": False, **self._tokens}
        return defaults | variables | {"tools": [function_schema(tool) for tool in tools] or None}

    def _failure(self, error: Exception) -> UsageError:
        line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
        cause = f"{type(error).__name__}{line}: {error}"
        return UsageError(f"the chat template {self._source} failed: {cause}")

    def _try(self, form: _Form, messages: Sequence[Message]) -> str:
        try:
            return self._render(form, messages, [TOOL], {})
        except UsageError:
            return ""

    def _probe_calls(self) -> _Form | None:
        for without_content in (False, True):
            for strings in (False, True):
                form = _Form(string_arguments=strings, calls_without_content=without_content)
                text = self._try(form, [QUESTION, CALLING, RESULT])
                shows_both = "probe_value" in text and RESULT.text in text
                if shows_both and not any(sign in text for sign in _GARBLED):
                    return form
        return None

    def _probe_parallel_calls(self) -> bool:
        text = self._try(self._form, [QUESTION, _TWO_CALLS, RESULT, _SECOND_RESULT])
        wanted = ("probe_value", "second_value", RESULT.text, _SECOND_RESULT.text)
        return all(word in text for word in wanted)

    def _probe_reasoning(self, form: _Form) -> _Form | None:
        plain = CALLING if self._shows_calls else Message("assistant", "An answer.")
        reply = replace(plain, reasoning="probe_thought")
        for key in ("reasoning_content", "reasoning", "thinking"):
            keyed = replace(form, reasoning_key=key)
            if reply.reasoning in self._try(keyed, [QUESTION, reply]):
                with_text = self._try(keyed, [QUESTION, replace(reply, content="Some text.")])
                return replace(keyed, reasoning_takes_content=not with_text)
        return None

    def _probe_bos_token(self) -> str:
        """SmolLM2 calls the token that opens every turn its BOS. No server adds that one."""
        token = str(self._tokens["bos_token"])
        prompt = self._render(_Form(), [QUESTION], (), {"add_generation_prompt": True})
        return token if prompt.count(token) < 2 else ""


def message_as_dict(message: Message, *, string_arguments: bool = False) -> Json:
    """As most templates take it."""
    return _as_dict(message, _Form(string_arguments=string_arguments))


def _as_dict(message: Message, form: _Form) -> Json:
    message = trimmed_around_reasoning(message)
    data: Json = {"role": message.role, "content": message.text}
    if message.role == "tool":
        data |= {"tool_call_id": message.tool_call_id or "", "name": message.name or ""}
    if message.reasoning:
        data[form.reasoning_key] = message.reasoning
    if message.tool_calls:
        data["content"] = message.text.rstrip()  # the template writes the space before a call
        data["tool_calls"] = [_call_as_dict(call, form) for call in message.tool_calls]
        if form.reasoning_takes_content and message.reasoning and message.text:
            data |= {form.reasoning_key: f"{message.reasoning}\n\n{message.text}", "content": ""}
        if form.calls_without_content:
            data["content"] = None
    return data


def _call_as_dict(call: ToolCall, form: _Form) -> Json:
    arguments: Json | str = call.arguments or {}
    if form.string_arguments:
        arguments = to_json(arguments)
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }
