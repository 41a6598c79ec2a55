"""Follows an environment's `tools`, which it may change while its episode goes on."""

from agent_runtime.agent.host import Host, failing_as
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.environments.base import provide
from agent_runtime.tools.tool import Tool, ToolLike


class OfferedTools:
    def __init__(self, host: Host, agent: AgentSettings) -> None:
        self.agent = agent  # with the instance's tools and instructions
        self.own: dict[str, Tool] = {}  # the instance's, but for sub-agents. It is always one dict.
        self._host = host
        self._without_instance = agent
        self._listed: list[ToolLike] | None = None

    def refresh(self) -> None:
        settings = self._without_instance.environment
        environment = self._host.environment
        if settings is None or environment.tools == self._listed:
            return
        with failing_as(self._host.kind, "tools"):
            tools = {tool.name: tool for tool in settings.tools_of(environment)}
            self.agent = self._without_instance.with_started(tools, environment.instructions)
        provide(environment, "tools", list(environment.tools))  # a tuple would never equal the copy
        self._listed = list(environment.tools)
        self.own.clear()
        self.own.update({name: tools[name] for name in tools if name not in self.agent.subagents})
