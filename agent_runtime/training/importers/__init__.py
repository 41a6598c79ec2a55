"""Others' trajectories as a run."""

from agent_runtime.training.importers.importing import ImportResult, import_run

__all__ = ["ImportResult", "import_run"]
