"""`agent-runtime bench`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from msgspec import Meta

from agent_runtime.cli.model_flags import NOT_OFFERED, ModelFlags
from agent_runtime.cli.terminal import emit, emit_json, run_async, say
from agent_runtime.errors import OptionError
from agent_runtime.support.declared_options import (
    Count,
    Options,
    PathOption,
    Positive,
    checked_value,
)

if TYPE_CHECKING:
    from agent_runtime.probes.measures import Row, Summary
    from agent_runtime.probes.workloads import Script

CONCURRENCIES = (1, 4, 16)
INPUT_TOKENS = 512
OUTPUT_TOKENS = 128

_Concurrency = Annotated[int, Meta(ge=1, le=100_000)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class BenchOptions(Options):
    concurrency: list[int] | None = None
    """How many conversations run at once, up to 100,000. Repeat it to measure several (default 1, 4
    and 16)."""
    conversations: Count | None = None
    """How many conversations to send at each concurrency (default 4 times the concurrency, and at
    least 8)."""
    input_tokens: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None
    """The rough length of a synthetic prompt in tokens (default 512). Its reply may have 128,
    unless you give --max-tokens."""
    run: PathOption | None = None
    """Replay the requests of this stored run instead of synthetic prompts."""
    outage_wait: Positive = 120
    """Seconds to wait while no request succeeds, before giving up. A wrong key or name, or no
    credit, ends the command at once."""
    json: bool = False
    """Print one JSON object for each request, and the tables to stderr."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for level in self.levels:
            checked_value("concurrency", level, _Concurrency)
            if self.conversations and self.conversations < level:
                problem = f"{self.conversations} cannot keep {level} requests in flight"
                raise OptionError("conversations", problem)
        if self.run and self.input_tokens:
            problem = "is for synthetic prompts; a run's requests have their own length"
            raise OptionError("input_tokens", problem)

    @property
    def levels(self) -> Sequence[int]:
        return self.concurrency or CONCURRENCIES


@dataclass(frozen=True, kw_only=True)
class MeasuredModelFlags(ModelFlags):
    """Only one model is measured, and its replies are neither priced nor kept."""

    fallback: Annotated[list[str] | None, NOT_OFFERED] = None
    prices: Annotated[str | None, NOT_OFFERED] = None
    record_raw: Annotated[bool | None, NOT_OFFERED] = None


def bench(
    *, options: BenchOptions = BenchOptions(), model: MeasuredModelFlags = MeasuredModelFlags()
) -> int:
    """Measure a server's latency and throughput at several concurrencies."""
    from agent_runtime.probes.bench import Bench

    target = model.build()
    workloads = [(level, _scripts(options, level)) for level in options.levels]
    params = {}
    if not (options.run or target.live.settings.params.get("max_tokens")):
        params["max_tokens"] = OUTPUT_TOKENS
    errors: dict[str | None, str] = {}

    def on_row(row: "Row") -> None:
        if row.error and row.error_kind not in errors:
            errors[row.error_kind] = row.error
            say(f"a request failed: {row.error}", "red")
        if options.json:
            emit_json(row)

    async def measure() -> None:
        driver = Bench(
            target,
            params,
            patience=options.outage_wait,
            on_row=on_row,
            notify=lambda text: say(text, "yellow"),
        )
        await driver.warm_up()
        for level, scripts in workloads:
            table = _as_text(level, await driver.measure(scripts, level))
            if not options.json:
                emit(table)
            elif not model.quiet:
                say(table)

    run_async(measure())
    return int(bool(errors))


def _scripts(options: BenchOptions, level: int) -> Iterator["Script"]:
    from agent_runtime.probes.workloads import replayed, synthetic

    count = options.conversations or max(8, 4 * level)
    if options.run is None:
        return islice(synthetic(options.input_tokens or INPUT_TOKENS), count)
    from agent_runtime.runs.run import Run

    return islice(replayed(Run(options.run).episodes(), count), count)


def _as_text(level: int, summary: "Summary") -> str:
    lines = [_headline(level, summary), *_rate_lines(summary), *_timing_lines(summary)]
    return "\n".join(lines) + "\n"


def _headline(level: int, summary: "Summary") -> str:
    failed = f"{summary.failures.total()} failed"
    if summary.failures:
        kinds = ", ".join(f"{count} {kind}" for kind, count in summary.failures.items())
        failed += f" ({kinds})"
    return (
        f"concurrency {level}: {summary.succeeded} succeeded, {failed}, "
        f"{summary.retries} retries, {summary.seconds:.1f} s"
    )


def _rate_lines(summary: "Summary") -> Iterator[str]:
    yield f"  {summary.succeeded / summary.seconds:,.2f} requests/s"
    tokens = {
        "input": summary.usage.input_tokens,
        "cached": summary.usage.cached_tokens,
        "output": summary.usage.output_tokens,
    }
    for name, count in tokens.items():
        if count is not None:
            rate = count / summary.seconds
            yield f"  {rate:,.1f} {name} tokens/s, {count / summary.succeeded:,.0f} a request"


def _timing_lines(summary: "Summary") -> Iterator[str]:
    from agent_runtime.probes.measures import PERCENTS

    yield _table_line("ms", ["mean", *(f"p{percent}" for percent in PERCENTS)])
    for name, values in summary.timings.items():
        yield _table_line(name, ["-" if each is None else f"{each * 1000:,.1f}" for each in values])


def _table_line(name: str, cells: Sequence[str]) -> str:
    return f"  {name:<9}" + "".join(f"{cell:>11}" for cell in cells)
