"""A model that replies from a script, for tests that need no network and no key."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from agent_runtime.errors import FatalError, UsageError
from agent_runtime.messages import CHARS_PER_TOKEN, Message, ToolCall
from agent_runtime.models.backends.http_service import HttpService
from agent_runtime.models.live import LiveModel
from agent_runtime.models.model import Model, read_fallbacks
from agent_runtime.models.settings import ModelSettings
from agent_runtime.models.transports.base import Request, Response, Transport, response_of
from agent_runtime.protocols.base import as_text
from agent_runtime.support.options import check_function, described

Line = str | ToolCall | Sequence[ToolCall] | Message | Exception
Script = Sequence[Line] | Callable[[Sequence[Message]], Line | Awaitable[Line]]


class ScriptedModel(Model):
    """A model for tests, which gives the script's nth line on a conversation's nth turn.

    A line is text, a `ToolCall`, a list of calls, a `Message`, or a `ModelError` to raise. The
    script may also be a function, sync or async, that takes the messages and returns a line. A
    reply takes the same path as a real one, and reports a token for every four characters.

    `options` are those of `Model`, except that the protocol is always `chat`.
    """

    def __init__(
        self,
        script: Script,
        *,
        name: str = "scripted",
        max_retries: int = 0,
        **options: Any,
    ) -> None:
        if isinstance(script, list | tuple):
            for number, line in enumerate(script, 1):
                _as_reply(line, f"line {number} of the script")
        elif not callable(script):
            raise UsageError(
                "a script is a list of replies, or a function of the messages, "
                f"not {described(script)}"
            )
        else:
            check_function("a script", script, "messages")
        options["max_retries"] = max_retries
        fallbacks = read_fallbacks(options.pop("fallbacks", ()))
        settings = ModelSettings.read(name, options | {"protocol": "chat"}, in_process=True)
        make_service = functools.partial(HttpService, transport=_ScriptedTransport(script))
        vars(self)["live"] = LiveModel(settings, make_service, fallbacks)


def _as_reply(line: object, where: str) -> Message | Exception:
    if isinstance(line, Message | Exception):
        return line
    if isinstance(line, str):
        return Message("assistant", line)
    calls = tuple(line) if isinstance(line, list | tuple) else (line,)
    if not all(isinstance(call, ToolCall) for call in calls):
        raise UsageError(
            f"{where} must be text, a ToolCall, a list of them, a Message or an error, "
            f"not {line!r:.80}"
        )
    return Message("assistant", tool_calls=calls)


class _ScriptedTransport(Transport):
    def __init__(self, script: Script) -> None:
        self._script = script

    async def _line(self, messages: Sequence[Message]) -> Line:
        if callable(self._script):
            line = self._script(list(messages))
            return await line if inspect.isawaitable(line) else line
        turn = [message.role for message in messages].count("assistant")
        if turn >= len(self._script):
            raise FatalError(
                f"the script has {len(self._script)} replies, and this is turn {turn + 1}"
            )
        return self._script[turn]

    async def post(self, request: Request) -> Response:
        line = _as_reply(await self._line(request.messages), "what the script returns")
        if isinstance(line, Exception):
            raise line
        calls = [_as_chat_call(call) for call in line.tool_calls]
        message = {
            "content": line.text,
            "reasoning_content": line.reasoning or None,
            "tool_calls": calls,
        }
        output = f"{line.reasoning}{line.text}{calls or ''}"
        usage = {
            "prompt_tokens": len(request.body) // CHARS_PER_TOKEN,
            "completion_tokens": len(output) // CHARS_PER_TOKEN + 1,
        }
        return response_of(msgspec.json.encode({"choices": [{"message": message}], "usage": usage}))


def _as_chat_call(call: ToolCall) -> dict[str, Any]:
    arguments = call.raw if call.arguments is None else as_text(call.arguments)
    return {"id": call.id, "function": {"name": call.name, "arguments": arguments}}
