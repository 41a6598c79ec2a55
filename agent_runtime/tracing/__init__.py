"""OpenTelemetry spans. The modules in here are imported only once tracing is switched on."""

import contextlib
from typing import TYPE_CHECKING

from agent_runtime.errors import OptionError
from agent_runtime.support.options import described, import_extra

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


def instrument(
    tracer_provider: "TracerProvider | None" = None, *, content: bool = False
) -> contextlib.ExitStack:
    """Switches tracing on, so that each episode, request and call is an OpenTelemetry span.

    The spans go to `tracer_provider`, or else to the global one. They hold messages, arguments,
    results and the texts of errors only with `content=True`. To stop tracing, call `close` on what
    this returns, or use it in a `with` statement. It needs the extra `otel`.
    """
    trace = import_extra("opentelemetry.trace", "otel")
    if not isinstance(content, bool):
        raise OptionError("content", f"must be True or False, not {described(content)}")
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        problem = f"must be a TracerProvider, not {described(tracer_provider)}"
        raise OptionError("tracer_provider", problem)
    from agent_runtime.tracing.observer import start_tracing

    return start_tracing(tracer_provider or trace.get_tracer_provider(), content=content)
