"""Asks a server about a prompt: for its token ids, which llama.cpp leaves out, or their number."""

import asyncio
from typing import Any

import msgspec

from agent_runtime.errors import ModelError
from agent_runtime.models.backends.reply import MAX_REPLY_BYTES
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.transports.base import Body, Request, Transport, read_all

PATIENCE = 30.0  # seconds


async def fetch_prompt_ids(
    transport: Transport, request: Request, count: int | None
) -> tuple[int, ...] | None:
    """The server's own ids, if they are as many as it billed. A failure must not cost the turn."""
    root = Endpoint(request.endpoint.url.partition("?")[0].removesuffix("/v1"))

    async def ask(path: str, body: Body) -> Any:
        return await _ask(transport, Request(root, path, request.key, request.headers, body))

    try:
        async with asyncio.timeout(PATIENCE):
            if request.path == "/completions":
                rendered = msgspec.json.decode(bytes(request.body))
            else:
                rendered = await ask("/apply-template", request.body)
            question = {"content": rendered["prompt"], "add_special": True}
            found = await ask("/tokenize", msgspec.json.encode(question))
        ids = msgspec.convert(found["tokens"], tuple[int, ...])
    except _failures(transport):
        return None
    return ids if len(ids) == count else None


async def fetch_token_count(transport: Transport, request: Request) -> int | None:
    """From Messages' `count_tokens`, which many servers of that protocol lack."""
    try:
        async with asyncio.timeout(PATIENCE):
            return msgspec.convert((await _ask(transport, request))["input_tokens"], int)
    except _failures(transport):
        return None


async def _ask(transport: Transport, request: Request) -> Any:
    response = await transport.post(request)
    try:
        return msgspec.json.decode(await read_all(response.read, MAX_REPLY_BYTES))
    finally:
        if response.close:
            await response.close()


def _failures(transport: Transport) -> tuple[type[Exception], ...]:
    return ModelError, ValueError, LookupError, TypeError, *transport.read_errors
