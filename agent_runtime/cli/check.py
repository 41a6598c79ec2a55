"""`agent-runtime check`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from agent_runtime.cli.model_flags import NOT_OFFERED, ModelFlags
from agent_runtime.cli.terminal import emit, emit_json, plain, run_async

if TYPE_CHECKING:
    from agent_runtime.probes.check import Report

_LABELS = {"ok": "ok", "absent": "-", "warn": "warn", "fail": "FAIL"}


@dataclass(frozen=True, kw_only=True)
class CheckedModelFlags(ModelFlags):
    """A check makes a few requests to one model, tries each once, and keeps no reply."""

    fallback: Annotated[list[str] | None, NOT_OFFERED] = None
    max_retries: Annotated[str | None, NOT_OFFERED] = None
    requests_per_minute: Annotated[str | None, NOT_OFFERED] = None
    tokens_per_minute: Annotated[str | None, NOT_OFFERED] = None
    prices: Annotated[str | None, NOT_OFFERED] = None
    record_tokens: Annotated[bool | None, NOT_OFFERED] = None
    record_raw: Annotated[bool | None, NOT_OFFERED] = None
    quiet: Annotated[bool, NOT_OFFERED] = False


def check(*, json: bool = False, model: CheckedModelFlags = CheckedModelFlags()) -> int:
    """Try a server with a few small requests, and say what works and how to fix what does not.

    Args:
        json: Print one JSON object for each replica.
    """
    from agent_runtime.probes.check import check_model

    reports = run_async(check_model(model.build()))
    if json:
        for report in reports:
            emit_json(report)
    else:
        emit(plain("\n\n".join(map(_as_text, reports))))
    return int(not all(report.ok for report in reports))


def _as_text(report: "Report") -> str:
    heading = report.model
    if report.url:
        heading += f" at {report.url}, protocol {report.protocol}"
    lines = [heading]
    for finding in report.findings:
        lines.append(f"  {_LABELS[finding.status]:<6}{finding.name:<15}{finding.detail}")
        if finding.fix:
            label = "note" if finding.status == "absent" else "fix"
            lines.append(f"{'':<23}{label}: {' '.join(finding.fix.split())}")
    return "\n".join(lines)
