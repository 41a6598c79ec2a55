"""What must stay the same for a run to be resumed: its settings, its code and its models."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from agent_runtime.agent.settings import AgentSettings
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, to_plain
from agent_runtime.models.model import Model
from agent_runtime.runs.changes import differences
from agent_runtime.runs.format_1 import comparable_config, is_of_format_1
from agent_runtime.store.reader import StoreReader
from agent_runtime.store.task_table import TaskTable
from agent_runtime.store.writer import StoreWriter
from agent_runtime.tools.approvals import ApprovalPolicy

if TYPE_CHECKING:
    from agent_runtime.support.working_state import WorkingState

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_TOOL = "the tool"
_ENVIRONMENT = "the environment"
_ATTACHMENTS = "the attachments of task"


def run_config(agent: AgentSettings) -> Json:
    """What shapes the episodes. Addresses, keys, rates and retries do not, and are not stored."""
    setup = agent.model.live.setup(agent.specs).to_dict()
    own: Json = {
        "system": agent.system_prompt or None,
        "context": agent.view_rules.as_dict(),
        "prompt_template": None,
        "limits": agent.limits.as_dict() | {"last_turn": agent.limits.last_turn_prompt or None},
        "subagents": {name: run_config(below) for name, below in agent.subagents.items()},
        "tools": {tool["name"]: tool for tool in setup["tools"]},
    }
    if needing := sorted(set(agent.needing_approval())):
        own["needs_approval"] = needing
    config: Json = to_plain(setup | own)
    return config


def policy_config(policy: ApprovalPolicy) -> str:
    from agent_runtime.support.fingerprint import fingerprint

    return policy if isinstance(policy, str) else f"code {fingerprint(policy)}"


def _model_config(model: Model) -> Json:
    config: Json = to_plain(model.live.setup().to_dict(with_tools=False))
    return config


def code_digests(agent: AgentSettings) -> dict[str, str]:
    """A digest of each tool, hook and answer type, under the words that name it to a user."""
    from agent_runtime.support.working_state import WorkingState

    # What one function fills and another reads is their working state, and no setting.
    functions = [function for member in agent.family() for function in _functions(member)]
    return dict(_digests(agent, WorkingState(functions)))


def _functions(agent: AgentSettings) -> Iterator[Callable[..., Any]]:
    for name, tool in agent.tools.items():
        if tool.function and not tool.handler.toolkit and name not in agent.subagents:
            yield tool.function
    yield from _hooks(agent).values()


def _hooks(agent: AgentSettings) -> dict[str, Callable[..., Any]]:
    names = ("check_answer", "before_call", "after_call", "before_request", "system")
    hooks = {name: getattr(agent.options, name) for name in names}
    for name, tool in agent.tools.items():
        hooks[f"needs_approval of {name!r}"] = tool.needs_approval
    return {name: hook for name, hook in hooks.items() if callable(hook)}


def _digests(agent: AgentSettings, beside: "WorkingState") -> Iterator[tuple[str, str]]:
    from agent_runtime.support.fingerprint import fingerprint

    for name, tool in agent.tools.items():
        if name in agent.subagents:
            for what, digest in _digests(agent.subagents[name], beside):
                yield f"{what} of the sub-agent {name!r}", digest
        elif tool.handler.toolkit:
            yield f"{_TOOL} {name!r}", tool.fingerprint
        elif tool.function:
            code = f"code {fingerprint(tool.function, beside=beside)}"
            yield f"{_TOOL} {name!r}", ", ".join(filter(None, [code, tool.version]))
    options = agent.options
    for name, hook in _hooks(agent).items():
        yield name, f"code {fingerprint(hook, beside=beside)}"
    if agent.environment:
        yield _ENVIRONMENT, f"code {fingerprint(agent.environment.make, beside=beside)}"
    if not isinstance(options.answer, str):
        yield "the answer's type", f"code {fingerprint(options.answer)}"


def changed_code(store: StoreReader, digests: Mapping[str, str]) -> str:
    """How the code differs from that of a stored run, as far as the run can tell."""
    stored = store.setting("code")
    return _code_differences(stored, stored["digests"], digests) if stored else ""


def changed_tools(store: StoreReader, agent: AgentSettings) -> str:
    """The same, but only for the environment, and for the tools that both have."""
    stored = store.setting("code")
    if not stored:
        return ""
    now = code_digests(agent)
    shared = [what for what in now if what.startswith(_TOOL) and what in stored["digests"]]
    if _ENVIRONMENT in stored["digests"]:
        now.setdefault(_ENVIRONMENT, "none")
        shared.append(_ENVIRONMENT)
    old = {what: stored["digests"][what] for what in shared}
    return _code_differences(stored, old, {what: now[what] for what in shared})


def _code_differences(stored: Json, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    changes = differences(dict(old), dict(new))
    if changes and stored["python"] != _PYTHON:
        changes += (
            f"\n  (The run was made with Python {stored['python']}, and this is {_PYTHON}. "
            "That alone changes the digests of code.)"
        )
    return changes


class RunSettings:
    """Compares a start's settings with the stored ones, and stores them. It needs a transaction."""

    def __init__(self, store: StoreWriter, agent: AgentSettings, *, allow_changes: bool) -> None:
        self._agent = agent
        self._store = store
        self._allow_changes = allow_changes

    def accept(self, config: Json) -> bool:
        """Returns whether the settings are new, so that no episode has been paid for with them."""
        store = self._store
        digests = code_digests(self._agent)
        configs = store.configs_for(config)
        if self._is_a_false_start(configs, config):
            are_new = True
            configs = [config]
            store.set_setting("models", {})
            store.set_setting("altered_params", [])
        else:
            changes = self._changed_config(configs[-1], config)
            code_changes = changed_code(store, digests)
            self._refuse("\n".join(filter(None, [changes, code_changes])))
            are_new = bool(changes)
            if code_changes or differences(configs[-1], config):
                configs.append(config)
        store.set_setting("configs", configs)
        store.set_setting("code", {"python": _PYTHON, "digests": digests})
        return are_new

    def accept_models(self, models: Mapping[str, Model]) -> None:
        """Takes the models that tasks have named."""
        before = self._store.setting("models") or {}
        now = before | {name: _model_config(model) for name, model in models.items()}
        kept = {name: now[name] for name in before}
        self._refuse(differences({"models": before}, {"models": kept}))
        self._store.set_setting("models", now)

    def accept_attachments(self, digests: Mapping[str, str]) -> None:
        """Takes a digest for each task's id. That of a task which has not begun may change."""
        store = self._store
        table = TaskTable(store)
        before = store.setting("attachments") or {}
        changed = {}
        for id, digest in digests.items():
            stored = table.find(id) if before.get(id, digest) != digest else None
            if stored and table.has_begun(stored.number):
                changed[id] = digest
        old = {id: before[id] for id in changed}
        self._refuse(differences({_ATTACHMENTS: old}, {_ATTACHMENTS: changed}))
        if changed:  # reports then say that the run is mixed
            configs = store.setting("configs")
            store.set_setting("configs", [*configs, configs[-1]])
        if digests:
            store.set_setting("attachments", {**before, **digests})

    def note_altered_params(self, problems: set[str]) -> None:
        """Keeps them for reports, as a run may be scored later."""
        before = self._store.setting("altered_params") or ()
        self._store.set_setting("altered_params", sorted({*before, *problems}))

    def _changed_config(self, old: Json, new: Json) -> str:
        if is_of_format_1(self._store):
            old = comparable_config(old, self._agent)
            new = comparable_config(new, self._agent)
        return differences(old, new)

    def _is_a_false_start(self, earlier: list[Json], new: Json) -> bool:
        """Whether the store holds only openings that still fit, as after a mistyped model."""
        opening = ("system", "prompt_template")
        still_fits = all(old.get(key) == new.get(key) for old in earlier for key in opening)
        return still_fits and TaskTable(self._store).has_only_openings()

    def _refuse(self, changes: str) -> None:
        if changes and not self._allow_changes:
            raise UsageError(
                f"{self._store.path.parent} holds a run with other settings:\n{changes}\n"
                "Use a new folder for the new settings. To go on in this one, add --allow-changes. "
                f"The episodes that have finished ({self._store.finished():,} so far) then keep "
                "their results from the old settings."
            )
