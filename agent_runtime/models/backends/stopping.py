"""Ends a reply at a stop sequence, for a provider that takes none."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from agent_runtime.dialects.assembler import Assembler
from agent_runtime.dialects.scanning import Markers
from agent_runtime.events import CallDelta, ReplyEvent, Stop, TextDelta
from agent_runtime.messages import Message, Usage
from agent_runtime.protocols.base import NativePart


class StoppingAssembler(Assembler):
    """Drops all that follows the first stop sequence in the text, but for the usage."""

    _held = ""  # text that may be the start of a stop sequence
    _has_stopped = False

    def stop_at(self, sequences: Sequence[str]) -> None:
        self._sequences = Markers(*sequences)

    def add(self, events: Iterable[ReplyEvent]) -> int:
        return super().add(self._before_stop(events))

    def finish(
        self, used_ids: Container[str] = (), real_names: Mapping[str, str] | None = None
    ) -> Message:
        super().add(self._released())
        if self._has_stopped:
            self.stop = Stop("stop", "stop_sequence")
        return super().finish(used_ids, real_names)

    def _before_stop(self, events: Iterable[ReplyEvent]) -> Iterator[ReplyEvent]:
        for event in events:
            if isinstance(event, Usage):
                yield event
            elif self._has_stopped:
                continue
            elif isinstance(event, TextDelta):
                yield from self._safe_part(self._held + event.text)
            else:
                if isinstance(event, CallDelta | NativePart):
                    yield from self._released()
                yield event

    def _safe_part(self, text: str) -> Iterator[ReplyEvent]:
        found = self._sequences.pattern.search(text)
        self._has_stopped = found is not None
        end = found.start() if found else self._sequences.undecided_from(text)
        self._held = "" if found else text[end:]
        if end:
            yield TextDelta(text[:end])
        if found and self.relays:
            yield NativePart({"sequence": found[0]}, "stop")

    def _released(self) -> list[TextDelta]:
        held, self._held = self._held, ""
        return [TextDelta(held)] if held else []
