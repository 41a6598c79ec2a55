"""`agent-runtime import`."""

from pathlib import Path

from agent_runtime.cli.terminal import say
from agent_runtime.errors import UsageError
from agent_runtime.training import import_run


def import_(
    files: list[Path],
    /,
    *,
    out: Path,
    target_field: str | None = None,
    encoding: str | None = None,
    skip_invalid: bool = False,
) -> None:
    """Read others' trajectories into a run, to view, score or convert them. What the run holds already is left out.

    Args:
        files: JSON, JSON lines or Parquet, with OpenAI or Anthropic messages, ShareGPT, Hermes text, ATIF or episodes.
        out: The run's folder.
        target_field: The field that holds the expected answer, if not `target`.
        encoding: The files' encoding, if not Unicode.
        skip_invalid: Name each invalid record and go on, instead of stopping at the first.
    """
    on_invalid = _warn if skip_invalid else None
    result = import_run(files, out=out, target_field=target_field, encoding=encoding, on_invalid=on_invalid)
    counts = {"imported": result.added, "already there": result.present, "invalid": result.skipped}
    say(f"{out}: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == "imported"))
    if result.metadata_fields:
        say(f"Kept only as metadata: {', '.join(sorted(result.metadata_fields)):.500}")
    if result.skipped and not (result.added or result.present):
        raise UsageError("no record is valid")


def _warn(error: UsageError) -> None:
    say(f"skipped {error}", "yellow")
