"""How far a batch has come."""

import time
from collections import deque

from msgspec import Struct

RATE_WINDOW = 60.0  # seconds


class Progress(Struct, frozen=True, kw_only=True):
    """Counts of episodes. `done` and `cost` include earlier starts of the run; `paused` is the cause of a pause."""

    total: int
    done: int
    running: int
    failed: int
    tokens_per_second: float | None
    cost: float | None
    seconds_left: float | None
    paused: str | None = None

    def __str__(self) -> str:
        facts = [f"{self.done:,}/{self.total:,} done", f"{self.running:,} running", f"{self.failed:,} failed"]
        if self.tokens_per_second is not None:
            facts.append(f"{self.tokens_per_second:,.0f} tokens/s")
        if self.cost is not None:
            facts.append(dollars(self.cost))
        if self.paused:
            facts.append("paused")
        elif self.seconds_left is not None:
            minutes, seconds = divmod(round(self.seconds_left), 60)
            facts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left")
        return " · ".join(facts)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


class Tally:
    def __init__(self, total: int, done: int, cost: float | None) -> None:
        self.total, self.done, self.cost = total, done, cost
        self.done_before = done
        self.failed = 0
        self.output_tokens: int | None = None
        self._started = time.monotonic()
        self._samples = deque([(self._started, 0)])

    def progress(self, running: int, paused: str | None) -> Progress:
        now, tokens = time.monotonic(), self.output_tokens
        while len(self._samples) > 1 and now - self._samples[0][0] > RATE_WINDOW:
            self._samples.popleft()
        then, tokens_then = self._samples[0]
        self._samples.append((now, tokens or 0))
        ended, left = self.done - self.done_before + self.failed, self.total - self.done - self.failed
        return Progress(
            total=self.total,
            done=self.done,
            running=running,
            failed=self.failed,
            tokens_per_second=None if tokens is None else (tokens - tokens_then) / max(now - then, 1e-6),
            cost=self.cost,
            seconds_left=left * (now - self._started) / ended if ended and left else None,
            paused=paused,
        )
