"""A loopback HTTP server in a thread, which answers from a list and remembers what it was asked."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Raw:
    """A reply's bytes. In `pieces`, a number pauses for seconds and None resets the connection."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict


def chat(content=None, calls=(), finish="stop", usage=(10, 5), **fields):
    """A whole Chat Completions reply. `calls` are (name, arguments) pairs."""
    tool_calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": tool_calls, **fields}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": counts}


def sse(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def delta(finish=None, **fields):
    return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def refusal(status, message="No.", headers=None, **fields):
    return Raw(
        [json.dumps({"error": {"message": message, **fields}}).encode()], status, headers or {}
    )


class ServerInThread:
    """Serves while it is entered. A subclass's `_start` gives its application to `_serve`."""

    port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, app, **options):
        self._runner = web.AppRunner(app, **options)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]


class FakeServer(ServerInThread):
    """A server that gives its `replies` in turn, and repeats the last one.

    Each is a JSON value, a `Raw`, or a function of the request's body.
    """

    def __init__(self, *replies, port=0):
        self.replies = list(replies)
        self.requests = []
        self.port = port

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._answer)
        await self._serve(app, shutdown_timeout=0.01, handler_cancellation=True)

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(
            Seen(request.path_qs, {k.lower(): v for k, v in request.headers.items()}, body)
        )
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(body) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if not isinstance(reply, Raw):
            return web.json_response(reply)
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        await response.prepare(request)
        for piece in reply.pieces:
            if piece is None:
                request.transport.abort()
            elif isinstance(piece, bytes):
                await response.write(piece)
            else:
                await asyncio.sleep(piece)
        return response
