"""The child process behind a `local:` model. It takes orders and sends reports."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.transports.local import LOADING, Report
from agent_runtime.models.transports.local_files import find_model
from agent_runtime.support.child_process_main import Parent
from agent_runtime.support.options import import_extra

QUANTISE_ABOVE_BYTES = 2**30  # smaller models run faster as they are

_OVERFLOW = re.compile(r"sequence length is greater than (\d+)")


def main(parent: Parent) -> None:
    _Server(parent).serve(parent.arguments[0])


class _Server:
    """Loads one model, and generates each reply in a thread of its own."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._wanted: set[int] = set()
        self._engine: Any = None
        self._runner: Any = None

    def serve(self, name: str) -> None:
        threading.Thread(target=self._load, args=(name,), daemon=True).start()
        for order in self._parent.messages():
            if order.body is None:
                self._wanted.discard(order.id)
                continue
            self._wanted.add(order.id)
            request = (order.id, order.body)
            threading.Thread(target=self._generate, args=request, daemon=True).start()

    def _load(self, name: str) -> None:
        try:
            self._engine = import_extra("mistralrs", "local")
            path = find_model(name)
            _silence_engine()
            self._runner = _runner(self._engine, path)
        except BaseException as error:  # a Rust panic is no Exception
            prefix = "" if isinstance(error, UsageError) else "cannot load it: "
            self._parent.send(Report(LOADING, error=prefix + _one_line(error)))
        else:
            self._parent.send(Report(LOADING))

    def _generate(self, id: int, body: Json) -> None:
        body.pop("stream_options", None)
        body |= {"model": "default", "stream": True, "stop_seqs": body.pop("stop", None)}
        try:
            request = self._engine.ChatCompletionRequest(**body)
            for chunk in self._runner.send_chat_completion_request(request):
                if id not in self._wanted:
                    return  # dropping the stream ends the generation
                self._parent.send(Report(id, _as_chat_chunk(chunk)))
        except BaseException as error:
            self._parent.send(_failure(id, error))
        else:
            self._parent.send(Report(id))


def _failure(id: int, error: BaseException) -> Report:
    if limit := _OVERFLOW.search(str(error)):
        text = f"the prompt is longer than the model's {limit[1]} tokens"
        return Report(id, error=text, overflow=True)
    return Report(id, error=_one_line(error))


def _runner(engine: Any, path: Path) -> Any:
    if path.is_file():
        gguf = engine.Which.GGUF(quantized_model_id=str(path.parent), quantized_filename=path.name)
        return engine.Runner(gguf)
    size = sum(file.stat().st_size for file in path.glob("*.safetensors"))
    # On a CPU, Q4K reads a prompt much faster than Q8_0 or Q4_0 do.
    quantisation = "Q4K" if size > QUANTISE_ABOVE_BYTES else None
    return engine.Runner(engine.Which.Plain(model_id=str(path)), in_situ_quant=quantisation)


def _silence_engine() -> None:
    """Its log and progress bars go straight to the file descriptors."""
    if "RUST_LOG" not in os.environ:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:500] or type(error).__name__


def _as_chat_chunk(chunk: Any) -> Json:
    choice = chunk.choices[0]
    delta = {
        "content": choice.delta.content,
        "reasoning_content": choice.delta.reasoning_content,
        "tool_calls": [_as_call(call) for call in choice.delta.tool_calls or () if call.function],
    }
    converted: Json = {"choices": [{"delta": delta, "finish_reason": choice.finish_reason}]}
    if chunk.usage:
        converted["usage"] = {
            "prompt_tokens": chunk.usage.prompt_tokens,
            "completion_tokens": chunk.usage.completion_tokens,
        }
    return converted


def _as_call(call: Any) -> Json:
    function = {"name": call.function.name, "arguments": call.function.arguments}
    return {"index": call.index, "id": call.id, "function": function}
