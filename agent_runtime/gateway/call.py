"""One request to a model, from its body to the last byte of its reply."""

from collections.abc import Sequence

from aiohttp import web
from msgspec.structs import asdict

from agent_runtime.errors import ModelError, StoreError, UsageError
from agent_runtime.gateway.client_stream import ClientStream
from agent_runtime.gateway.digests import marks_of, opening_of
from agent_runtime.gateway.kept_responses import KeptResponses
from agent_runtime.gateway.recorder import Recorder, for_record
from agent_runtime.gateway.relay import MAX_NAMED, Relay
from agent_runtime.gateway.reply_cache import ReplyCache
from agent_runtime.messages import Json, Message, Turn
from agent_runtime.models.inputs import unanswered, with_safe_result
from agent_runtime.models.live import LiveModel
from agent_runtime.protocols.reading import MISSHAPEN
from agent_runtime.protocols.serving.request import ClientRequest
from agent_runtime.support.logs import log
from agent_runtime.support.options import without_none


class Call:
    """Answers one request of a client.

    It adds what is worth logging to `facts`: names and numbers, never what was said.
    """

    def __init__(
        self,
        http: web.Request,
        route: str,
        request: ClientRequest,
        model: LiveModel,
        replies: ReplyCache,
        facts: Json,
    ) -> None:
        self._request = request
        self._replies = replies
        self._facts = facts
        facts |= {"model": request.model[:100], "served_by": model.name, "stream": request.stream}
        _log_arrival(request, facts)

        messages = _history_for(model, request.messages)
        beta = http.headers.get("anthropic-beta") if route == "messages" else None
        try:
            self._opening = marks_of(opening_of(messages))[-1]
            self.relay = Relay(model, request, self._opening.hex(), beta)
            messages = list(self.relay.with_choice_in_words(messages))
            self._marks = marks_of(messages)
        except MISSHAPEN as error:
            raise UsageError(
                f"a schema or a setting is misshapen or nested too deeply: {error!r:.200}"
            ) from None
        self.messages = replies.restored(messages, self._marks, self._opening)
        used_ids = {call.id for message in messages for call in message.tool_calls}
        self.stream = ClientStream(http, route, request, used_ids)

    async def answer(
        self, recorder: Recorder | None, responses: KeptResponses
    ) -> web.StreamResponse:
        try:
            with self.stream.kept_alive():
                reply = await self.relay.generate(self.messages, self.stream)
        except ModelError as error:
            if recorder:
                self._record(recorder, error)
            raise
        finally:
            self.relay.close()
        reply, as_seen = self.stream.writer.finish(reply)
        self._replies.add(reply, as_seen, self._marks[-1], self._opening)
        if self._request.is_kept:
            self._keep(responses)
        if recorder:  # before the client has the end, and acts on it
            self._record(recorder, (reply, as_seen))
        if reply.turn:
            self._facts |= _facts_of(reply.turn)
        return await self.stream.end()

    def _keep(self, responses: KeptResponses) -> None:
        response = self.stream.writer.whole
        items = self._request.new_items + response["output"]
        responses.add(response["id"], self._request.previous_id, items)

    def _record(self, recorder: Recorder, outcome: tuple[Message, Message] | ModelError) -> None:
        sent = self.relay.sent
        history = sent if self._request.has_unknown_parts else for_record(sent)
        try:
            self._facts["episode"] = recorder.record(
                history, self._marks, self._opening, self._request.tools, outcome
            )
        except StoreError as failure:  # the reply is paid for, so the client gets it even so
            self._facts["unrecorded"] = True
            recorder.fail(failure)


def _log_arrival(request: ClientRequest, facts: Json) -> None:
    fields = [name[:80] for name in (*request.params, *request.own)][:MAX_NAMED]
    counts = {"messages": len(request.messages), "tools": len(request.tools)}
    log("debug", "received", **facts, **counts, fields=fields)


def _facts_of(turn: Turn) -> Json:
    ttft = turn.timing and turn.timing.ttft
    facts = {
        "served_by": turn.model,
        "replica": turn.replica,
        "stop_reason": turn.stop_reason,
        "ttft": ttft and round(ttft, 4),
        **asdict(turn.usage),
        "retries": turn.retries,
    }
    return without_none(facts)


def _history_for(model: LiveModel, given: Sequence[Message]) -> list[Message]:
    if waiting := unanswered(given):
        raise UsageError(
            f"the history ends before the call to {waiting[0].name!r:.80} has its result"
        )
    messages = _in_call_order(given)
    if any(_has_markers_written_here(each) for each in model.chain):
        return [with_safe_result(message) for message in messages]
    return messages


def _has_markers_written_here(model: LiveModel) -> bool:
    return bool(model.settings.dialect) or model.settings.profile.protocol == "completions"


def _in_call_order(messages: Sequence[Message]) -> list[Message]:
    """An episode shows results in the order of their calls, so the model must see them so."""
    ordered = list(messages)
    for index, message in enumerate(messages):
        calls = message.tool_calls
        if len(calls) > 1:
            places: dict[str | None, int] = {call.id: place for place, call in enumerate(calls)}
            results = slice(index + 1, index + 1 + len(calls))
            ordered[results] = sorted(
                messages[results], key=lambda result: places[result.tool_call_id]
            )
    return ordered
