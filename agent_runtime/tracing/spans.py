"""What all our spans have in common: their names, and how they tell their outcome."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from agent_runtime.errors import ModelError
from agent_runtime.support.options import without_none
from agent_runtime.tools.context import Failure, Halt, Suspend
from agent_runtime.tracing.content import Content

STATUS = "agent_runtime.status"


class Spans:
    def __init__(self, provider: TracerProvider, *, content: bool) -> None:
        self.provider = provider
        self.has_content = content
        self._tracer = provider.get_tracer("agent_runtime", version("agent-runtime"))

    @contextlib.contextmanager
    def open(
        self,
        operation: str,
        subject: str | None,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Iterator[Span]:
        # The SDK's own record of an exception would hold its text, unmasked.
        with self._tracer.start_as_current_span(
            f"{operation} {subject}" if subject else operation,
            kind=kind,
            attributes={"gen_ai.operation.name": operation, **without_none(attributes)},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                self._note_exception(span, error)
                raise

    def _note_exception(self, span: Span, error: BaseException) -> None:
        match error:
            case Suspend():
                span.set_attribute(STATUS, "waiting")
            case Failure():
                self.fail(span, error.stop_reason, str(error))
            case ModelError():
                self.fail(span, error.kind, str(error))
            case Halt() | asyncio.CancelledError() | KeyboardInterrupt() | GeneratorExit():
                span.set_attribute(STATUS, "cancelled")
            case _:
                self.fail(span, type(error).__name__, str(error))

    def fail(self, span: Span, kind: str, text: str) -> None:
        """An error's text is content, as it may quote a prompt or a result."""
        span.set_attributes({STATUS: "failed", "error.type": kind})
        content = self.content_for(span)
        span.set_status(StatusCode.ERROR, content.text(text) if content else None)

    def content_for(self, span: Span) -> Content | None:
        return Content() if self.has_content and span.is_recording() else None
