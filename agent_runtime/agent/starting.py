"""Starts an environment, and brings it to where its episode stands."""

from agent_runtime.agent.attributes import attribute_in
from agent_runtime.agent.host import failing_as
from agent_runtime.agent.keepers import AttributeWatch, SnapshotKeeper
from agent_runtime.agent.rerun import run_again
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.world import World
from agent_runtime.environments.base import provide
from agent_runtime.environments.settings import EnvironmentSettings
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.state import copied
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json


class Starter:
    def __init__(self, world: World, agent: AgentSettings, episode: EpisodeProgress) -> None:
        self._world = world
        self._agent = agent
        self._episode = episode
        self._environment = world.environment
        self._host = world.host
        self._kind = world.host.kind

    async def start(self) -> AgentSettings:
        """Returns the agent, with the tools and instructions that this instance gives it."""
        state = self._episode.state
        stored = dict(state)
        was_stored = self._episode.has_state
        preset = getattr(self._environment, "state", {})  # by its class or its `__init__`
        provide(self._environment, "state", state)
        _refill(state, copied({**preset, **self._world.script.state}))
        try:
            if self._agent.environment:
                await self._start(self._agent.environment)
        except BaseException:
            _refill(state, stored)
            raise
        _refill(state, stored if was_stored else state | stored)
        return self._world.tools.agent

    async def _start(self, settings: EnvironmentSettings) -> None:
        if self._host.has("start"):
            await self._host.call("start", timeout=settings.start_timeout)
        with failing_as(self._kind, "start"):
            self._take_over_state()
        self._world.tools.refresh()
        await self._keep_attributes(settings)

    def _take_over_state(self) -> None:
        """Makes what `start` has set the episode's one dict."""
        state = self._episode.state
        given = self._environment.state
        replaced = list(state.values()) if given is state else [given]
        if name := attribute_in(replaced, self._environment):
            raise UsageError(
                f"self.{name} refers to a part of the state, which is replaced by its stored form "
                "after `start`. Read it from self.state each time, or put a copy into the state"
            )
        self._world.adopt_state()

    async def _keep_attributes(self, settings: EnvironmentSettings) -> None:
        world = self._world
        environment = self._environment
        if environment.replayable:
            await self._run_again()
        elif not self._episode.has_state and self._has_called():
            world.report_loss(f"what {self._kind.__name__} held, as it ran without it")
        if self._host.has("snapshot"):
            world.keepers.append(SnapshotKeeper(self._host, self._episode, settings.start_timeout))
        elif not environment.replayable:
            given = list(settings.given_objects)
            if settings.uses_workspace:
                given.append(environment.workspace)
            watch = AttributeWatch(
                environment, self._episode, world.tools, given, world.report_loss
            )
            world.keepers.append(watch)

    def _has_called(self) -> bool:
        calls = (exchange.call for exchange in self._episode.exchanges)
        return any(call and call.name in self._world.tools.own for call in calls)

    async def _run_again(self) -> None:
        if not self._episode.exchanges:
            return
        state = self._episode.state
        _refill(state, copied(state))  # or the calls could change what other episodes start from
        difference = await run_again(self._host, self._world.tools, self._episode)
        provide(self._environment, "state", state)
        if name := attribute_in(list(state.values()), self._environment):
            difference = difference or f"{name} refers to a part of the state, which is replaced"
        if difference:
            self._world.report_loss(f"what {self._kind.__name__} held ({difference})")


def _refill(state: Json, content: Json) -> None:
    state.clear()
    state.update(content)
