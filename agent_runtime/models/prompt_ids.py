"""Asks llama.cpp for a prompt's token ids, which it leaves out of its replies."""

import asyncio
from typing import Any

import msgspec

from agent_runtime.errors import ModelError
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.exchange import read_all
from agent_runtime.models.reply import MAX_REPLY_BYTES
from agent_runtime.models.transport import Request, Transport


async def fetch_prompt_ids(transport: Transport, request: Request, count: int | None) -> tuple[int, ...] | None:
    """The server's own ids, if there are as many as it billed. No failure here may cost the turn."""
    root = Endpoint(request.endpoint.url.partition("?")[0].removesuffix("/v1"))

    async def ask(path: str, body: bytes | bytearray) -> Any:
        response = await transport.post(Request(root, path, request.key, request.headers, body))
        try:
            return msgspec.json.decode(await read_all(response, MAX_REPLY_BYTES))
        finally:
            if response.close:
                await response.close()

    failures: tuple[type[Exception], ...] = (ModelError, ValueError, LookupError, TypeError, *transport.read_errors)
    try:
        async with asyncio.timeout(30):
            raw = request.path == "/completions"
            text = (msgspec.json.decode(request.body) if raw else await ask("/apply-template", request.body))["prompt"]
            found = await ask("/tokenize", msgspec.json.encode({"content": text, "add_special": True}))
        ids = msgspec.convert(found["tokens"], tuple[int, ...])
    except failures:
        return None
    return ids if len(ids) == count else None
