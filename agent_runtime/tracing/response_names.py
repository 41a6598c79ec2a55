"""Finds the provider's id for a reply, and the model that it names, which no `Turn` keeps."""

import contextlib
from collections.abc import Iterator, Sequence

import msgspec

from agent_runtime.protocols.sse import EventSplitter
from agent_runtime.support.options import without_none

MAX_EVENTS = 5  # every protocol has the names in its first event, but a server may send others
MAX_NAME_CHARS = 200


class _Names(msgspec.Struct):
    id: str | None = None
    model: str | None = None
    message: "_Names | None" = None  # where a stream of Messages has them
    response: "_Names | None" = None  # and one of Responses


def response_names(chunks: Sequence[bytes]) -> dict[str, str]:
    """The attributes of a span, from a reply's bytes."""
    for data in _first_objects(chunks):
        with contextlib.suppress(ValueError, RecursionError):
            outer = msgspec.json.decode(data, type=_Names)
            names = outer.message or outer.response or outer
            if names.id or names.model:
                found = {"gen_ai.response.id": names.id, "gen_ai.response.model": names.model}
                return {
                    key: text[:MAX_NAME_CHARS] for key, text in without_none(found).items() if text
                }
    return {}


def _first_objects(chunks: Sequence[bytes]) -> Iterator[bytes]:
    body = b"".join(chunks).lstrip()
    if body.startswith(b"{"):
        yield body
        return
    splitter = EventSplitter()
    events: list[bytes] = []
    for chunk in chunks:
        events += splitter.feed(chunk)
        if len(events) >= MAX_EVENTS:
            break
    yield from events[:MAX_EVENTS]
