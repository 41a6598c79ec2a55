"""The options that keep a long episode inside the context window."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from agent_runtime.support.declared_options import Count, Options

DEFAULT_SHARE = 0.75


@dataclass(frozen=True, kw_only=True, eq=False)
class ViewRules(Options):
    keep_results: Count | None = None
    """Show the model only this many of the latest tool results. Older ones are dropped in blocks,
    so it sees up to twice as many.
    """
    context_window: Count | None = None
    """The model's context window, in tokens. The history is summarised before it fills the window.
    """
    summarize_at: Annotated[float, Meta(gt=0, lt=1)] | None = None
    """The share of the context window at which the history is summarised, 0.75 by default. If no
    window is given, it is summarised when the provider reports an overflow.
    """
    summary_prompt: str | None = None
    """Your own wording of the request for a summary."""
    recall: bool | None = None
    """Once a result is hidden, offer the model a tool that shows it again. This is on by default.
    """

    @property
    def summarizes(self) -> bool:
        return bool(self.context_window or self.summarize_at)

    @property
    def changes_view(self) -> bool:
        return bool(self.keep_results or self.summarizes)

    @property
    def full_share(self) -> float:
        """The share of the window that counts as full."""
        return self.summarize_at or DEFAULT_SHARE
