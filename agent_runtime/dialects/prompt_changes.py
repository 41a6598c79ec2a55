"""The prompts of a conversation, each held as what it changes in the one before it."""

import bisect
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Change(NamedTuple):
    """A prompt, as the first `kept` characters of the one before it, and then `added`."""

    kept: int
    added: str


class Overwritten:
    """Each prompt is written over the last, which shows where the two begin to differ."""

    def __init__(self) -> None:
        self.pending: list[str] = []
        self._buffer = io.StringIO(newline="")
        self._position = 0
        self._differs_at: int | None = None

    def flush(self) -> int:
        """Writes what is pending, and returns the length of this prompt so far."""
        text = "".join(self.pending)
        self.pending.clear()
        if self._differs_at is None:
            self._buffer.seek(self._position)
            same = _length_at(self._buffer.read(len(text)), 0, text)
            if same < len(text):
                self._differs_at = self._position + same
        if self._differs_at is not None:
            self._buffer.seek(self._position)
            self._buffer.write(text)
        self._position += len(text)
        return self._position

    def keep(self, length: int) -> bool:
        """Lets the next characters of the last prompt stand, if all before them has."""
        if self._differs_at is None:
            self._position += length
        return self._differs_at is None

    def finish(self) -> Change:
        end = self.flush()
        kept = end if self._differs_at is None else self._differs_at
        self._buffer.truncate(end)
        self._buffer.seek(kept)
        self._position = 0
        self._differs_at = None
        return Change(kept, self._buffer.read())


def _length_at(text: str, start: int, part: str) -> int:
    """How many of the first characters of `part` stand in `text` at `start`."""
    if text.startswith(part, start):
        return len(part)
    lengths = range(1, len(part))
    return bisect.bisect_left(lengths, True, key=lambda n: not text.startswith(part[:n], start))


def last_of(prompts: Sequence[Change]) -> str:
    """The whole text of the last prompt."""
    length, added = prompts[-1]
    pieces = [added]
    for kept, added in reversed(prompts[:-1]):
        if kept < length:
            pieces.append(added[: length - kept])
            length = kept
    return "".join(reversed(pieces))


def lengths_in(text: str, prompts: Iterable[Change]) -> Iterator[int | None]:
    """The length of each prompt, or None if `text` does not begin with it."""
    same = 0
    for kept, added in prompts:
        if same >= kept:
            same = kept + _length_at(text, kept, added)
        yield same if same == kept + len(added) else None
