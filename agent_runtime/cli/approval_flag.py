"""The flag --approvals, for the commands that have nobody to ask."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from agent_runtime.errors import OptionError
from agent_runtime.support.declared_options import Options
from agent_runtime.tools.approvals import ApprovalPolicy
from agent_runtime.tools.loading import function_named


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True, eq=False)
class ApprovalFlag(Options):
    approvals: str | None = None
    """How to answer the calls that need approval: allow, refuse, or FILE.py:FUNCTION to decide."""

    def policy(self) -> ApprovalPolicy | None:
        match self.approvals:
            case None | "allow" | "refuse":
                return self.approvals
        if ":" not in self.approvals:
            problem = f"must be allow, refuse or FILE.py:FUNCTION, not {self.approvals!r}"
            raise OptionError("approvals", problem)
        return function_named(self.approvals, Path(), "--approvals")
