"""Plugs tracing into the runtime's seams, and gives each episode its span."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry import trace

from agent_runtime.agent.observer import Observer, SpanReceiver, observers
from agent_runtime.agent.step_writer import StepWriter
from agent_runtime.agent.tool_scope import ToolScope
from agent_runtime.models.conversation import backend_wrappers
from agent_runtime.support.logs import log_listeners
from agent_runtime.support.options import import_extra, without_none
from agent_runtime.tools.dispatch import Dispatcher
from agent_runtime.tools.tool import Tool
from agent_runtime.tracing.calls import TracedDispatcher
from agent_runtime.tracing.requests import TracedBackend
from agent_runtime.tracing.spans import STATUS, Spans


class Tracing(Observer):
    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self.wants_spans = True
        self.wants_content = spans.has_content

    @contextlib.contextmanager
    def episode(self, writer: StepWriter, name: str | None = None) -> Iterator[None]:
        """It has no counts of tokens, which a sum over all spans would take twice."""
        episode = writer.episode
        task_id = (episode.task or {}).get("id")
        attributes = {
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": writer.root.episode.id,
            "agent_runtime.episode.id": episode.id,
            "agent_runtime.task.id": None if task_id is None else str(task_id),
            "agent_runtime.rollout": None if task_id is None else episode.rollout,
        }
        with self.spans.open("invoke_agent", name, attributes) as span:
            yield
            end = episode.end
            if end is None:  # for a provider's batch job
                span.set_attribute(STATUS, "waiting")
                return
            span.set_attributes({STATUS: end.status, "agent_runtime.stop_reason": end.stop_reason})
            if end.status == "failed":
                self.spans.fail(span, end.stop_reason, end.error or "")

    def dispatcher(self, tools: Mapping[str, Tool], scope: ToolScope) -> Dispatcher:
        return TracedDispatcher(self.spans, tools, scope)

    def span_receiver(self) -> SpanReceiver:
        import_extra("opentelemetry.sdk.trace", "otel")  # all else needs only the API
        from agent_runtime.tracing.relay import Receiver

        return Receiver(self.spans)

    def note_event(self, event: str, fields: Mapping[str, Any]) -> None:
        """Adds to the current span what only the log hears of."""
        span = trace.get_current_span()
        if event == "retry":
            content = self.spans.content_for(span)
            attributes = {
                "error.type": fields["kind"],
                "agent_runtime.delay": fields["delay"],
                "exception.message": content.text(fields["error"]) if content else None,
            }
            span.add_event("retry", without_none(attributes))
        elif event == "tool_exception":
            span.add_event("exception", {"exception.type": type(fields["exc_info"]).__name__})


def start_tracing(provider: trace.TracerProvider, *, content: bool) -> contextlib.ExitStack:
    tracing = Tracing(Spans(provider, content=content))
    stop = contextlib.ExitStack()
    _plug(observers, tracing, stop)
    _plug(backend_wrappers, functools.partial(TracedBackend, tracing.spans), stop)
    _plug(log_listeners, tracing.note_event, stop)
    return stop


def _plug(seam: list[Any], part: object, stop: contextlib.ExitStack) -> None:
    """A seam uses only its last part, so tracing that is started twice gives each span once."""
    seam.append(part)
    stop.callback(seam.remove, part)
