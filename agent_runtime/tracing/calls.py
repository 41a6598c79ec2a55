"""A span for each call, which covers its hooks and its tool."""

from collections.abc import Mapping

from msgspec.structs import replace
from opentelemetry.trace import Span

from agent_runtime.agent.tool_scope import ToolScope
from agent_runtime.messages import Message, ToolCall
from agent_runtime.support.options import without_none
from agent_runtime.tools.dispatch import Dispatcher, Outcome
from agent_runtime.tools.tool import Tool
from agent_runtime.tracing.spans import STATUS, Spans


class TracedDispatcher(Dispatcher):
    def __init__(self, spans: Spans, tools: Mapping[str, Tool], scope: ToolScope) -> None:
        super().__init__(tools, scope)
        self._spans = spans
        self._conversation_id = scope.writer.root.episode.id

    async def outcome_of(self, call: ToolCall) -> Outcome:
        if call.id in self._scope.held and call.id not in self._scope.decisions:
            return await super().outcome_of(call)  # it goes on waiting, and nothing is done
        tool = self._tools.get(call.name)
        name = tool.name if tool else "unknown"  # what a model has made up is content
        attributes = {
            "gen_ai.conversation.id": self._conversation_id,
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": tool.spec.description or None if tool else None,
        }
        with self._spans.open("execute_tool", name, attributes) as span:
            if content := self._spans.content_for(span):
                span.set_attribute("gen_ai.tool.call.arguments", content.arguments(call))
            outcome = await super().outcome_of(call)
            if outcome and isinstance(outcome[0], Message):
                self._note_result(span, call, outcome[0])
            else:
                span.set_attribute(STATUS, "waiting")
            return outcome

    def _note_result(self, span: Span, call: ToolCall, result: Message) -> None:
        decision = self._scope.decisions.get(call.id)
        if decision and not decision.allowed:
            span.set_attribute(STATUS, "refused")
        elif result.is_error:
            kind = "not_run" if result.injected == "not_run" else "tool_error"
            self._spans.fail(span, kind, result.text)
        else:
            span.set_attribute(STATUS, "completed")
        sources = {
            "agent_runtime.cached": result.cached,
            "agent_runtime.replayed": self._scope.was_recorded(call) or None,
        }
        span.set_attributes(without_none(sources))
        if content := self._spans.content_for(span):
            span.set_attribute("gen_ai.tool.call.result", content.text(result.text))
            if result.ran_with is not None:
                edited = replace(call, arguments=result.ran_with)
                span.set_attribute("gen_ai.tool.call.arguments", content.arguments(edited))
