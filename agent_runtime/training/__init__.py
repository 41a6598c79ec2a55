"""Training data: importing and selecting episodes, and writing the forms that trainers read."""

from agent_runtime.training.export import export_run
from agent_runtime.training.importers.importing import ImportResult, import_run
from agent_runtime.training.redaction import redact
from agent_runtime.training.rewriting import rewrite_episode
from agent_runtime.training.rollouts import Rollout, collect_rollouts, collect_rollouts_sync
from agent_runtime.training.sequences import TokenSequence
from agent_runtime.training.text_rewriting import rewrite_text

__all__ = [
    "ImportResult",
    "Rollout",
    "TokenSequence",
    "collect_rollouts",
    "collect_rollouts_sync",
    "export_run",
    "import_run",
    "redact",
    "rewrite_episode",
    "rewrite_text",
]
