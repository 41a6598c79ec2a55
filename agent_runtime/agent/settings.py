"""An agent as the runtime works with it: its options, checked and worked out once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from agent_runtime.agent.answer_check import AnswerCheck
from agent_runtime.agent.answers import AnswerFormat, answer_format
from agent_runtime.agent.attachments import Attachment, find_attachments
from agent_runtime.agent.limits import Limits
from agent_runtime.agent.options import AgentOptions
from agent_runtime.agent.view_rules import ViewRules
from agent_runtime.environments.settings import EnvironmentSettings
from agent_runtime.errors import UsageError
from agent_runtime.messages import ToolSpec, well_formed
from agent_runtime.models.model import Model, model_on
from agent_runtime.support.concurrency import as_async
from agent_runtime.support.options import described, suggestion
from agent_runtime.tools.approvals import is_listed
from agent_runtime.tools.cache import ToolCache
from agent_runtime.tools.context import ToolContext
from agent_runtime.tools.failures import failing_as_hook
from agent_runtime.tools.hooks import AsyncHook
from agent_runtime.tools.sharing import with_shared_folder
from agent_runtime.tools.tool import Tool, as_tools
from agent_runtime.tools.verdicts import Hook

_OPENING_TOOLS = ("read", "visit")  # those of a corpus and of the web


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentSettings:
    model: Model
    tools: Mapping[str, Tool]  # by name
    options: AgentOptions  # as they were given
    specs: tuple[ToolSpec, ...]
    system_prompt: str  # with the tools' and the answer's instructions. See `with_deps`.
    answer_format: AnswerFormat
    limits: Limits
    view_rules: ViewRules
    check_answer: AnswerCheck | None
    before_call: Hook | None
    after_call: AsyncHook | None
    before_request: AsyncHook | None
    needs_approval: tuple[str, ...]  # patterns of tools' names
    tool_cache: ToolCache | None
    workspaces: Path | None
    environment: EnvironmentSettings | None

    @classmethod
    def of(cls, model: Model, tools: Sequence[Tool], options: AgentOptions) -> Self:
        """`tools` include the environment's."""
        tools = with_shared_folder(tools)
        form = _answer_format(options, tools)
        environment = EnvironmentSettings.of(options.environment) if options.environment else None
        own_instructions = environment.instructions if environment else None
        assert isinstance(options.tool_cache, ToolCache | None)
        settings = cls(
            model=model,
            tools={tool.name: tool for tool in tools},
            options=options,
            specs=tuple(tool.spec for tool in tools),
            system_prompt=_system_prompt(options, own_instructions, tools, form),
            answer_format=form,
            limits=Limits.taken_from(options),
            view_rules=ViewRules.taken_from(options),
            check_answer=AnswerCheck(options.check_answer) if options.check_answer else None,
            before_call=_hook("before_call", options.before_call),
            after_call=as_async(options.after_call) if options.after_call else None,
            before_request=as_async(options.before_request) if options.before_request else None,
            needs_approval=tuple(options.needs_approval or ()),
            tool_cache=options.tool_cache,
            workspaces=Path(options.workspaces) if options.workspaces else None,
            environment=environment,
        )
        if options.max_cost:
            settings.require_prices()
        settings.check_sources()
        return settings

    def changed(
        self, *, model: Model | None = None, tools: Sequence[Tool] | None = None, **options: Any
    ) -> Self:
        """The same agent, but for what is given."""
        if tools is None:
            tools = list(self.tools.values())
        return self.of(model or self.model, tools, AgentOptions(**self.options.as_dict() | options))

    def with_started(self, own_tools: Mapping[str, Tool], instructions: str | None) -> Self:
        """The same agent, with what one instance of its environment has set in `start`."""
        assert self.environment
        known = {tool.name for tool in self.environment.tools}
        # A task may have left out some of those that are known ahead.
        added = [tool for name, tool in own_tools.items() if name not in known]
        kept = [
            own_tools[name] if name in known else tool
            for name, tool in self.tools.items()
            if name in own_tools or name not in known
        ]
        tools = as_tools([*kept, *added])
        if tools == list(self.tools.values()) and instructions == self.environment.instructions:
            return self
        return replace(
            self,
            tools={tool.name: tool for tool in tools},
            specs=tuple(tool.spec for tool in tools),
            system_prompt=_system_prompt(self.options, instructions, tools, self.answer_format),
        )

    async def with_deps(self, deps: Any) -> Self:
        """The same agent, with the text of a `system` that is a function. Raises Failure."""
        if not callable(self.options.system):
            return self
        with failing_as_hook("system"):
            text = await as_async(self.options.system)(deps)
            if not isinstance(text, str):
                raise TypeError(f"it must return text, not {described(text)}")
        parts = filter(None, [well_formed(text), self.system_prompt])
        return replace(self, system_prompt="\n\n".join(parts))

    def check_sources(self) -> None:
        """A report must cite what its episode has opened, so some tool must open sources."""
        if self.options.answer != "report" or self.environment:  # which may add tools as it starts
            return
        tools = [tool for member in self.family() for tool in member.tools.values()]
        if not any(tool.name in _OPENING_TOOLS or tool.workspace for tool in tools):
            raise UsageError(
                "the answer is to be a report that cites sources, but no tool can open one. Add a "
                "corpus (--corpus FOLDER), the toolkit `web`, or the toolkit `files` with attached "
                "files. The results of your own tools cannot be cited"
            )

    def check_needs_approval(self) -> None:
        """A mistyped name would let the tool run unasked."""
        for pattern in self.needs_approval:
            names = [spec.name for spec in self.offered_specs()]
            if not any(is_listed(name, [pattern]) for name in names):
                hint = suggestion(pattern, names)
                raise UsageError(f"needs_approval names {pattern!r}, which is no tool. {hint}")

    def needing_approval(self) -> Iterator[str]:
        """The names of the tools whose calls may wait for it, in this agent or below."""
        for member in self.family():
            yield from (name for name, tool in member.tools.items() if tool.needs_approval)
            if patterns := member.needs_approval:
                names = (spec.name for spec in member.offered_specs())
                yield from (name for name in names if is_listed(name, patterns))

    @property
    def speaks_first(self) -> bool:
        """Whether its environment writes the first message of a task that has none."""
        return bool(self.environment and self.environment.speaks_first)

    def check_environment(self) -> None:
        """An episode has one environment, which is that of the outermost agent."""
        kind = self.environment.kind if self.environment else None
        own = {tool.name: tool for tool in self.environment.tools} if self.environment else {}
        for member in self.family():
            if member.environment and not (kind and issubclass(kind, member.environment.kind)):
                name = member.environment.kind.__name__
                raise UsageError(
                    f"a sub-agent has the environment {name}, but it shares its caller's; "
                    f"give environment={name} to the outermost agent too"
                )
            for name, tool in member.tools.items():
                if tool.handler.is_method and name not in own:
                    raise UsageError(
                        f"the tool {name!r} is a method; pass its class as environment=, or make "
                        "the tool from an instance, as in tool(library.search)"
                    )
                is_another = name in own and tool.function not in (None, own[name].function)
                if is_another and not tool.handler.is_method:
                    raise UsageError(f"a sub-agent's tool {name!r} is named as the environment's")

    def __reduce__(self) -> tuple[Any, ...]:
        return AgentSettings.of, (self.model, list(self.tools.values()), self.options)

    @property
    def subagents(self) -> dict[str, "AgentSettings"]:
        """The agents among its tools, by the tools' names."""
        functions = {name: tool.function for name, tool in self.tools.items()}
        return {
            name: function.settings
            for name, function in functions.items()
            if isinstance(function, Delegate)
        }

    @property
    def uses_workspace(self) -> bool:
        return self.environment_has_workspace or any(tool.workspace for tool in self.tools.values())

    @property
    def environment_has_workspace(self) -> bool:
        return bool(self.environment and self.environment.uses_workspace)

    def family(self) -> Iterator["AgentSettings"]:
        """This agent and all those below it."""
        yield self
        for subagent in self.subagents.values():
            yield from subagent.family()

    def offered_specs(self) -> list[ToolSpec]:
        """The tools of this agent and of all those below it."""
        return [spec for member in self.family() for spec in member.specs]

    def models(self) -> list[Model]:
        """Every model that an episode is known to be able to use, fallbacks included."""
        family = list(self.family())
        firsts = [agent.model for agent in family]
        firsts += [model for agent in family for model in _toolkits_models(agent)]
        if self.environment and isinstance(self.environment.user_model, Model):
            firsts.append(self.environment.user_model)
        fallbacks = [model_on(live) for first in firsts for live in first.live.fallbacks]
        return firsts + fallbacks

    def require_prices(self) -> None:
        for model in self.models():
            model.live.require_prices()

    def attachments(self, paths: Sequence[str | Path], base: Path = Path()) -> list[Attachment]:
        """The files that the paths name. They are refused if no tool could read them."""
        if not paths:
            return []
        if not self.uses_workspace:
            raise UsageError(
                "files are attached, but no tool can read them; add the toolkit `files` or `code`"
            )
        return find_attachments(paths, base)


@dataclass(frozen=True, eq=False)
class Delegate:
    """A tool's function that hands its task to another agent."""

    settings: AgentSettings
    follows_caller: bool = False  # whether it runs on its caller's model, which a task may choose

    def settings_under(self, callers_model: Model) -> AgentSettings:
        return replace(self.settings, model=callers_model) if self.follows_caller else self.settings

    async def __call__(self, task: str, context: ToolContext) -> str:
        raise NotImplementedError


def _answer_format(options: AgentOptions, tools: Sequence[Tool]) -> AnswerFormat:
    asking = next((tool for tool in tools if tool.answer_tags), None)
    if asking and options.answer not in ("text", "tags"):
        raise UsageError(
            f"the tool {asking.name!r} asks for the answer in <answer> tags, "
            "so `answer` cannot be another form"
        )
    return answer_format("tags" if asking else options.answer)


def _system_prompt(
    options: AgentOptions, environments: str | None, tools: Sequence[Tool], form: AnswerFormat
) -> str:
    of_tools = dict.fromkeys(tool.instructions for tool in tools)  # each once
    own = None if callable(options.system) else options.system
    of_answer = "" if any(tool.answer_tags for tool in tools) else form.instruction
    parts = filter(None, [own, environments, *of_tools, of_answer])
    return well_formed("\n\n".join(parts))


def _hook(option: str, function: Any) -> Hook | None:
    return Hook(option, function) if function else None


def _toolkits_models(agent: AgentSettings) -> Iterator[Model]:
    for tool in agent.tools.values():
        if toolkit := tool.handler.toolkit:
            yield from (value for value in toolkit.options.values() if isinstance(value, Model))
