"""The transport for `local:` models, which mistral.rs runs in this process."""

import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agent_runtime.concurrency import in_thread
from agent_runtime.errors import FatalError, UsageError
from agent_runtime.messages import Json
from agent_runtime.models.transport import Request, Response, Transport
from agent_runtime.options import import_extra
from agent_runtime.protocols.failures import provider_error

_FILES = ["*.json", "*.jinja", "*.safetensors", "tokenizer.model"]
_loading = threading.Lock()


def _download(name: str) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path
    if name.startswith(("/", ".", "~")) or name.count("/") < 1:
        raise UsageError(f"local:{name} is no file, no folder, and no Hugging Face repository such as owner/name")
    hub = import_extra("huggingface_hub", "local")
    owner, repository, *file = name.split("/", 2)
    try:
        if file:
            return Path(hub.hf_hub_download(f"{owner}/{repository}", file[0]))
        return Path(hub.snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:
        raise UsageError(f"cannot download {name} from Hugging Face: {' '.join(str(error).split())[:300]}") from None


@functools.cache
def _load(name: str) -> Any:
    engine = import_extra("mistralrs", "local")
    path = _download(name)
    try:
        if path.is_file():
            return engine.Runner(engine.Which.GGUF(quantized_model_id=str(path.parent), quantized_filename=path.name))
        # On a CPU, Q4K reads a prompt six times as fast as Q8_0 or Q4_0 do.
        return engine.Runner(engine.Which.Plain(model_id=str(path)), in_situ_quant="Q4K")
    except ValueError as error:
        raise UsageError(f"cannot load {name}: {error}") from None


class LocalTransport(Transport):
    max_concurrency = 1

    def __init__(self, name: str) -> None:
        self._name = name
        self.ready = False

    async def warm_up(self) -> None:
        def load() -> None:
            with _loading:
                _load(self._name)

        await in_thread(load)
        self.ready = True

    async def post(self, request: Request) -> Response:
        events = self._generate(msgspec.json.decode(request.body))
        return Response(200, {}, lambda: in_thread(next, events, b""))

    def _generate(self, body: Json) -> Iterator[bytes]:
        body.pop("stream_options", None)
        body |= {"model": "default", "stream": True, "stop_seqs": body.pop("stop", None)}
        if any(not isinstance(message["content"], str) for message in body["messages"]):
            raise FatalError("local models take text only, no images")
        try:
            request = import_extra("mistralrs", "local").ChatCompletionRequest(**body)
            for chunk in _load(self._name).send_chat_completion_request(request):
                yield b"data: %b\n\n" % msgspec.json.encode(_as_chat_chunk(chunk))
        except (TypeError, ValueError) as error:
            raise provider_error(str(error), 400) from None


def _as_chat_chunk(chunk: Any) -> Json:
    choice, usage = chunk.choices[0], chunk.usage
    calls = [
        {"index": call.index, "id": call.id, "function": {"name": f.name, "arguments": f.arguments}}
        for call in choice.delta.tool_calls or ()
        if (f := call.function)
    ]
    delta = {"content": choice.delta.content, "reasoning_content": choice.delta.reasoning_content, "tool_calls": calls}
    return {
        "choices": [{"delta": delta, "finish_reason": choice.finish_reason}],
        "usage": usage and {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens},
    }
