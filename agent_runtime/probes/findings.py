"""What a check's replies say about an endpoint."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from agent_runtime.dialects import parse_reply, registered_dialects
from agent_runtime.messages import Message, ToolSpec, Turn
from agent_runtime.support.phrases import one_line

NATIVE_TOOLS_FIX = (
    "start the server with a chat template and a parser for tools (vLLM: --enable-auto-tool-choice "
    "--tool-call-parser NAME; SGLang: --tool-call-parser NAME; "
    "llama.cpp: --jinja --chat-template-file FILE), or add --dialect hermes here"
)
MIN_TOOL_TOKENS = 10  # the shortest description of a tool takes more


class Finding(Struct, frozen=True):
    """One thing that a check found out.

    With `fail` an agent would not work, and with `warn` it would work with a loss. `absent` is for
    an optional feature that is not there.
    """

    name: str
    status: Literal["ok", "absent", "warn", "fail"]
    detail: str
    fix: str | None = None


def turn_of(reply: Message) -> Turn:
    assert reply.turn
    return reply.turn


def streaming(reply: Message) -> Finding:
    turn = turn_of(reply)
    if turn.timing is None or turn.timing.ttft is None:
        fix = "turn streaming on at the server or its proxy; without it there are no token timings"
        return Finding("streaming", "warn", "the reply did not come as a stream of tokens", fix)
    if turn.timing.itl_p99 == 0 and (turn.usage.output_tokens or 0) >= 8:
        fix = "turn buffering off in any proxy before the server, or token timings will mislead"
        return Finding("streaming", "warn", "the whole stream arrived at once", fix)
    return Finding("streaming", "ok", f"first token after {turn.timing.ttft:.2f} s")


def tool_calls(
    reply: Message, without_tools: Message, tool: ToolSpec, dialect: str | None
) -> Finding:
    if not _calls(reply, tool) and (other := _dialect_of_call(reply, tool, dialect)):
        detail = f"the call was left in the text, as {other} writes it"
        return Finding("tool calls", "fail", detail, f"use --dialect {other}")
    if not reply.tool_calls:
        return _no_call(reply, without_tools, dialect)
    call = reply.tool_calls[0]
    if not _calls(reply, tool):
        detail = f"the call is unusable: {_quoted(f'{call.name} {call.raw or call.arguments}')}"
        return Finding(
            "tool calls", "fail", detail, "use the parser or --dialect of this model's family"
        )
    if "recovered_from_text" in call.repairs:
        detail = "the server left the call in the text, and it was recovered from there"
        return Finding("tool calls", "warn", detail, NATIVE_TOOLS_FIX)
    repaired = f", repaired ({', '.join(call.repairs)})" if call.repairs else ""
    return Finding(
        "tool calls", "ok", (f"in the text, as {dialect}" if dialect else "native") + repaired
    )


def _dialect_of_call(reply: Message, tool: ToolSpec, in_use: str | None) -> str | None:
    """Another dialect, such as one of the user's, that reads a call here without any repair."""
    written = turn_of(reply).raw_text or reply.text
    for dialect in registered_dialects():
        read = parse_reply(written, dialect.name, tools=[tool])
        if dialect.name != in_use and _calls(read, tool) and not read.tool_calls[0].repairs:
            return dialect.name
    return None


def _calls(reply: Message, tool: ToolSpec) -> bool:
    return any(call.name == tool.name and call.arguments for call in reply.tool_calls[:1])


def _no_call(reply: Message, without_tools: Message, dialect: str | None) -> Finding:
    before = turn_of(without_tools).usage.input_tokens
    after = turn_of(reply).usage.input_tokens
    if before and after and after - before < MIN_TOOL_TOKENS:
        dropped = "system message" if dialect else "tools"
        detail = (
            f"the server silently drops the {dropped}: {before} prompt tokens without, {after} with"
        )
        fix = "use a chat template that shows a system message" if dialect else NATIVE_TOOLS_FIX
    elif turn_of(reply).stop_reason == "length":
        detail = f"the output limit came before any call: {_quoted(reply.text)}"
        fix = "raise --max-tokens, or use a model that is trained to call tools"
    else:
        detail = f"the model did not call the tool, and wrote {_quoted(reply.text)}"
        way = "--dialect" if dialect else "parser at the server, or a --dialect here"
        fix = f"use a model that is trained to call tools, with its family's {way}"
    return Finding("tool calls", "fail", detail, fix)


def follow_up(reply: Message, expected: str) -> Finding:
    if expected in reply.text and not reply.tool_calls:
        return Finding("follow-up", "ok", "the answer uses the tool's result")
    did = "called again" if reply.tool_calls else f"wrote {_quoted(reply.text)}"
    fix = (
        "see that the chat template shows tool results; "
        "a small model may need a result_template in its profile"
    )
    return Finding("follow-up", "warn", f"the server took the result, but the model {did}", fix)


def reasoning(replies: Sequence[Message]) -> Finding:
    if any(reply.reasoning.strip() for reply in replies):
        return Finding("reasoning", "ok", "returned as text")
    if any(turn_of(reply).usage.reasoning_tokens for reply in replies):
        return Finding("reasoning", "ok", "counted in the usage, but its text is not returned")
    return Finding("reasoning", "absent", "none was returned")


def usage(replies: Sequence[Message]) -> Finding:
    counts = [turn_of(reply).usage for reply in replies]
    if missing := sum(not (count.input_tokens and count.output_tokens) for count in counts):
        detail = f"token counts are missing from {missing} of {len(counts)} replies"
        fix = (
            "have the server report usage, in streams too, or try --no-stream; "
            "until then limits rest on estimates"
        )
        return Finding("usage", "warn", detail, fix)
    return Finding("usage", "ok", "input and output tokens are reported")


def cached_tokens(replies: Sequence[Message]) -> Finding:
    reported = [turn_of(reply).usage.cached_tokens for reply in replies]
    counts = [count for count in reported if count is not None]
    if not counts:
        fix = (
            "vLLM reports them with --enable-prompt-tokens-details, "
            "SGLang with --enable-cache-report"
        )
        return Finding("cached tokens", "absent", "not reported", fix)
    if any(counts):
        return Finding("cached tokens", "ok", f"up to {max(counts)} in a prompt")
    return Finding("cached tokens", "ok", "reported; none for prompts this short")


def _quoted(text: str) -> str:
    return repr(one_line(text, 120))
