"""`agent-runtime export`."""

from pathlib import Path
from typing import Literal

import msgspec

from agent_runtime.agent.steps import Status
from agent_runtime.cli.terminal import emit_json
from agent_runtime.errors import UsageError
from agent_runtime.runs.database import FILE_NAME
from agent_runtime.runs.run import Run


def export(
    folder: Path, /, *, format: Literal["episodes"] = "episodes", out: Path | None = None, status: Status | None = None
) -> None:
    """Write a run's episodes as JSON lines, in the order of its tasks. The run may still be going.

    Args:
        folder: The run's folder.
        format: What a line holds.
        out: The file to write, instead of stdout.
        status: Only episodes with this status.
    """
    records = (episode.to_dict() for episode in Run(folder).episodes(status=status))
    if out is None:
        for record in records:
            emit_json(record)
        return
    if out.name.startswith(FILE_NAME):
        raise UsageError(f"--out {out} would overwrite a run's store")
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("wb") as file:
        file.writelines(msgspec.json.encode(record) + b"\n" for record in records)
