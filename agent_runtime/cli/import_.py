"""`agent-runtime import`."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from agent_runtime.cli.terminal import say
from agent_runtime.errors import UsageError
from agent_runtime.store.run_state import removed_if_unused
from agent_runtime.training.importers.importing import ImportOptions, ImportResult, import_files


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class ImportFlags(ImportOptions):
    pass


def import_(files: list[Path], /, *, options: ImportFlags) -> None:
    """Read others' trajectories into a run, to view, score or convert them.

    What the run holds already is left out.

    Args:
        files: JSON, JSON Lines or Parquet with messages, ATIF or episodes, or inspect-ai's logs.
    """
    with removed_if_unused(Path(options.out)):
        result = import_files(files, options)
        for fault in result.skipped:
            say(f"skipped {fault}", "yellow")
        if result.skipped and not (result.imported or result.present):
            raise UsageError("no record is valid")
    say(f"{options.out}: {_totals(result)}")
    for note, count in result.counts.items():
        say(f"{count:>11,}  {note}")
    if result.metadata_fields:
        say(f"Kept only as metadata: {', '.join(sorted(result.metadata_fields)):.500}")


def _totals(result: ImportResult) -> str:
    totals = [f"{result.imported:,} imported"]
    if result.present:
        totals.append(f"{result.present:,} already present")
    if result.skipped:
        totals.append(f"{len(result.skipped):,} skipped")
    return ", ".join(totals)
