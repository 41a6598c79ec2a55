"""The agent and the parameters for a task, which may have its own model, tools and rules."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agent_runtime.agent.attachments import Attachment
from agent_runtime.agent.life_cycle import OnLostState
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.task_rules import own_rules, task_attachments, user_model, with_rules
from agent_runtime.agent.waiting import require_none_needs_approval
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, ToolSpec
from agent_runtime.models.inputs import as_messages
from agent_runtime.models.live import LiveModel
from agent_runtime.models.model import Model, as_model
from agent_runtime.models.params import check_params
from agent_runtime.models.variants import variant_of
from agent_runtime.runs.replay import Recording
from agent_runtime.scenarios.scenario import check_tool_names, is_scenario
from agent_runtime.support.masking import header_secrets, masked_fields
from agent_runtime.tools.approvals import ApprovalPolicy

# A task with one of these relies on something that can go missing between two starts.
FIELDS_WITH_NEEDS = ("model", "tools", "files", "params", "script")


class Folders(NamedTuple):
    attachments: Path  # what a task's `files` are relative to
    workspaces: Path


class TaskAgents:
    """The run's `agent`, and its variants for the tasks that ask for one."""

    def __init__(
        self, agent: AgentSettings, find_model: Callable[[str], Model | None], folders: Folders
    ) -> None:
        self.agent = agent
        self.folders = folders
        self.an_attachment: Path | None = None
        self.models: dict[str, Model] = {}  # those that tasks have named
        self.needs_prices = False
        self.lost_state: OnLostState = "fail"
        self.approvals: ApprovalPolicy | None = None
        self.deps: Any = None
        self.recording: Recording | None = None  # which answers in place of every model
        self._find_model = find_model
        self._variant = functools.lru_cache(maxsize=256)(self._new_variant)
        self._file_digest = functools.cache(_file_digest)  # many tasks may share a file
        self.require_ready = functools.lru_cache(maxsize=256)(self._check_agent)

    def for_task(self, task: Json, rollout: int = 0) -> tuple[AgentSettings, Mapping[str, Any]]:
        own = own_rules(task)
        agent = self._variant(msgspec.json.encode(own)) if own else self.agent
        params: Json = dict(check_params(task["params"], "params")) if "params" in task else {}
        seed = params.get("seed", agent.model.live.settings.params.get("seed"))
        if rollout and seed is not None:  # with one seed, all rollouts would be the same
            params["seed"] = seed + seed_offset(task) + rollout
        return agent, params

    def user_model(self, task: Json) -> Model:
        return user_model(self.agent, task, self.named)

    def named(self, name: str) -> Model:
        if name not in self.models:
            found = self._find_model(name) or variant_of(self.agent.model, name)
            self.models[name] = as_model(found)
        return self.models[name]

    def model_called(self, name: str | None, task: Json) -> LiveModel:
        """Among those that this task's episodes can use. The default is the task's own."""
        agent, _ = self.for_task(task)
        models = (*agent.models(), self.user_model(task))
        return next((model for model in models if model.name == name), agent.model).live

    def attachments(self, task: Json) -> list[Attachment]:
        if "files" not in task:
            return []
        agent, _ = self.for_task(task)
        return task_attachments(agent, task, self.folders.attachments)

    async def warm_up(self) -> None:
        if self.recording:
            return
        for model in (self.agent.model, *self.models.values()):
            await model.live.warm_up()

    def check(self, task: Json) -> None:
        """Raises now whatever running the task would raise before its first request."""
        agent, params = self.for_task(task)
        self.require_ready(agent)
        if is_scenario(task):
            check_tool_names(task, agent.offered_specs())
            self._check_model(self.user_model(task), ())
        if attachments := self.attachments(task):
            self.an_attachment = attachments[0].source
        if params:
            _refuse_keys(params)
            agent.model.live.setup(agent.specs, params)
        prompt = task.get("messages", task.get("prompt"))
        if prompt is not None and as_messages(prompt)[-1].role not in ("user", "tool"):
            raise UsageError("its messages must end with the user's, or with a tool's result")

    def altered_params(self, task: Json) -> Iterator[str]:
        """Says of each sampling parameter that would be left out or changed, why."""
        if self.recording:
            return
        agent, params = self.for_task(task)
        for member in agent.family():
            own = params if member is agent else {}
            for name, why in member.model.live.altered_params(member.specs, own).items():
                yield f"{member.model.name} cannot take {name} as it is given ({why})"

    def refuse_altered_params(self, task: Json) -> None:
        """Scores would be put down to a setting that was never used."""
        for problem in self.altered_params(task):
            raise UsageError(
                f"{problem}, so the scores would not be those of that setting. "
                "Remove it or change it."
            )

    def attachments_digest(self, task: Json) -> str:
        """Of the contents of the task's attachments, and of their places in the workspace."""
        digest = hashlib.sha256()
        for source, place in sorted(self.attachments(task), key=lambda file: file.place):
            digest.update(bytes(place) + self._file_digest(source))
        return digest.hexdigest()[:16]

    def _new_variant(self, fields: bytes) -> AgentSettings:
        return with_rules(self.agent, msgspec.json.decode(fields), self.named)

    def _check_agent(self, agent: AgentSettings) -> None:
        agent.check_environment()
        if not self.approvals:
            require_none_needs_approval(agent)
        if agent.environment and agent.environment.user_model:
            self._check_model(self.user_model({}), ())
        offered = {member.model.live: member.specs for member in agent.family()}
        for model in agent.models():
            self._check_model(model, offered.get(model.live, ()))

    def _check_model(self, model: Model, specs: Sequence[ToolSpec]) -> None:
        model.live.setup(specs)
        if not self.recording:
            model.live.require_ready(specs)
        if self.needs_prices or self.agent.limits.max_cost:
            model.live.require_prices()


def _file_digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UsageError(f"the attachment {path} cannot be read: {error.strerror}") from None


def _refuse_keys(params: Mapping[str, Any]) -> None:
    in_headers = header_secrets(params.get("extra_headers", {}))
    if params.get("api_key") or in_headers or masked_fields(params) != params:
        raise UsageError(
            "params hold a key, which would be stored; give the key to a named model instead"
        )


def seed_offset(task: Json) -> int:
    """A fork's seeds go on from the one that its episode had, so no new rollout repeats it."""
    match task:
        case {"metadata": {"fork": {"seed_offset": int(offset)}}}:
            return offset
    return 0
