"""The calls of families that have no dialect here. They are read, but never written."""

import re
from collections.abc import Mapping
from typing import Any

from agent_runtime.dialects.base import CallForm, CallSyntax, to_json, unwrapped_form
from agent_runtime.dialects.listed import ListedCalls, read_listed_calls
from agent_runtime.dialects.pythonic import read_pythonic_calls
from agent_runtime.dialects.qwen_xml import QwenXmlCalls
from agent_runtime.dialects.sections import JsonBlock, SectionCalls
from agent_runtime.dialects.tagged import TaggedCalls
from agent_runtime.dialects.values import typed_value
from agent_runtime.messages import ToolCall, ToolSpec
from agent_runtime.support.json_repair import read_call, read_json


class _Seed(QwenXmlCalls):
    call_open = "<seed:tool_call>"
    call_close = "</seed:tool_call>"
    turn_end = "<seed:eos>"


class _MiniMax(TaggedCalls):
    call_open = "<minimax:tool_call>"
    call_close = "</minimax:tool_call>"
    turn_end = "[e~["
    calls_end_themselves = True
    head = re.compile(r'<invoke name="([^"<\n]++)">')
    key = re.compile(r'<parameter name="([^"<\n]*+)">')
    value_close = "</parameter>"
    tail = "</invoke>"


class _Invoke(_MiniMax):
    """As Claude writes calls, and the models that have learnt from it."""

    call_open = "<function_calls>"
    call_close = "</function_calls>"


class _Muse(TaggedCalls):
    call_open = "<atem:function_calls>"
    call_close = "</atem:function_calls>"
    calls_end_themselves = True
    head = re.compile(r'<atem:invoke name="([^"<\n]++)">')
    key = re.compile(r'<atem:parameter name="([^"<\n]*+)">')
    value_close = "</atem:parameter>"
    tail = "</atem:invoke>"


class _KimiK3(TaggedCalls):
    call_open = "<|open|>tools<|sep|>"
    call_close = "<|close|>tools<|sep|>"
    turn_end = "<|close|>message"
    calls_end_themselves = True
    head = re.compile(r'<\|open\|>call tool="([^"<\n]++)"[^<]*+<\|sep\|>')
    key = re.compile(r'<\|open\|>argument key="([^"<\n]*+)"[^<]*+<\|sep\|>')
    value_close = "<|close|>argument<|sep|>"
    tail = "<|close|>call<|sep|>"


class _Hunyuan(TaggedCalls):
    call_open = "<tool_calls:opensource>"
    call_close = "</tool_calls:opensource>"
    turn_end = "<｜hy_eos:opensource｜>"
    calls_end_themselves = True
    head = re.compile(r"<tool_call:opensource>([^<\n]++)<tool_sep:opensource>")
    key = re.compile(
        r"<arg_key:opensource>([^<\n]*+)</arg_key:opensource>\s*+<arg_value:opensource>"
    )
    value_close = "</arg_value:opensource>"
    tail = "</tool_call:opensource>"


class _MiniCpm(TaggedCalls):
    """A value that holds markup or a line break is written as XML's CDATA."""

    call_open = '<function name="'
    call_close = "</function>"
    head = re.compile(r'([^"<\n]++)">')
    key = re.compile(r'<param name="([^"<\n]*+)">')
    value_close = "</param>"

    def read_value(
        self, text: str, tool: ToolSpec | None, key: re.Match[str]
    ) -> tuple[Any, tuple[str, ...]]:
        if not text.startswith("<![CDATA["):
            return super().read_value(text, tool, key)
        if not text.endswith("]]>"):
            raise ValueError("a value does not end")
        return super().read_value(text.removeprefix("<![CDATA[").removesuffix("]]>"), tool, key)


class _MiniMaxM3(CallSyntax):
    """Every tag follows a control token. A call with nested values is unusable."""

    _TOKEN = "]<]minimax[>["
    call_open = f"{_TOKEN}<tool_call>"
    call_close = f"{_TOKEN}</tool_call>"
    turn_end = "[e~["

    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        invocations = body.split(f'{self._TOKEN}<invoke name="')[1:]
        return [self._read_call(text, tools) for text in invocations]

    def _read_call(self, text: str, tools: Mapping[str, ToolSpec]) -> ToolCall:
        head, *tags = text.strip().split(self._TOKEN)
        name = head.partition('"')[0]
        if len(tags) % 2 == 0 or tags.pop() != "</invoke>":
            return ToolCall(name, None, raw=text)
        arguments = {}
        for opening, closing in zip(tags[::2], tags[1::2], strict=True):
            key, _, value = opening.removeprefix("<").partition(">")
            if closing != f"</{key}>":
                return ToolCall(name, None, raw=text)
            arguments[key], _ = typed_value(value, tools.get(name), key)
        return ToolCall(name, arguments)


class _Solar(SectionCalls):
    call_open = "<|tool_calls|>"
    call_close = "<|calls|>"
    begin = "<|tool_call:begin|>"
    separator = "<|tool_call:args|>"
    end = "<|tool_call:end|>"

    def read_labelled(self, label: str, arguments: str) -> ToolCall:
        call_id, _, name = label.rpartition("<|tool_call:name|>")
        return read_call(name, arguments, call_id)


class _Olmo(JsonBlock):
    call_open = "<function_calls>"
    call_close = "</function_calls>"

    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        return read_listed_calls(body, "arguments")


class _PythonInTag(JsonBlock):
    """`<tool_call>search(query="Oslo")</tool_call>`"""

    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        return read_pythonic_calls(body)


class _Apertus(JsonBlock):
    """A list of objects, each of which maps a tool's name to its arguments."""

    call_open = "<|tools_prefix|>"
    call_close = "<|tools_suffix|>"

    def read_calls(self, body: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
        try:
            (items,), _ = read_json(body)
        except ValueError:
            return []
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            return []
        return [read_call(name, to_json(item[name])) for item in items for name in item]


def _block(syntax: CallSyntax) -> CallForm:
    return CallForm(syntax.call_open, syntax)


def _listed(opener: str, closer: str = "") -> CallForm:
    """The form of a family that writes a JSON or Python list of calls after `opener`."""

    class Calls(ListedCalls):
        call_open = opener

    return CallForm(opener, Calls(), trailer=closer)


OTHER_FORMS = (
    CallForm(_Invoke.call_open, _Invoke(), re.compile(r"\s*+<invoke ")),
    unwrapped_form('<invoke name="', _Invoke()),
    CallForm(_PythonInTag.call_open, _PythonInTag(), re.compile(r"\s*+(?P<name>[\w.-]++)\(")),
    *map(_block, [_Seed(), _MiniMax(), _Muse(), _KimiK3(), _Solar(), _Olmo(), _Apertus()]),
    *map(_block, [_Hunyuan(), _MiniMaxM3(), _MiniCpm()]),
    _listed("<TOOLCALL>", "</TOOLCALL>"),  # Nemotron Nano 2
    _listed("<tool_calls>", "</tool_calls>"),  # MiniMax M1, Apriel
    _listed("<|tool_call|>", "<|/tool_call|>"),  # Granite 3
    _listed("<|tool_call_start|>", "<|tool_call_end|>"),  # LFM2
    _listed("<|START_ACTION|>", "<|END_ACTION|>"),  # Command R7B
    _listed("<|message_sep|>\n\nfunction call<|role_sep|>", "<|message_sep|>"),  # GigaChat 3
    _listed("<|function_call|>", "<|message_sep|>"),  # GigaChat 3.1
    _listed("<longcat_tool_call>", "</longcat_tool_call>"),  # LongCat
    _listed("<|action_start|><|plugin|>", "<|action_end|>"),  # InternLM
    _listed("<|content_invoke_tool_json|>", "<|end_message|>"),  # Inkling
)

# Tokens that end a turn, beside those of the syntaxes.
OTHER_TURN_ENDS = (
    "<|eom|>",
    "<|eom_id|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|END_OF_TURN_TOKEN|>",
    "<|content_model_end_sampling|>",
    "<|role_end|>",
    "<eos>",
    "<end_of_sentence>",
    "<SPECIAL_12>",
    "<sep>",
    "</assistant>",
)
