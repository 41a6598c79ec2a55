"""Training data: selecting episodes, and writing them in the forms that trainers read."""

from agent_runtime.training.export import export_run

__all__ = ["export_run"]
