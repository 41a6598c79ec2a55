"""An environment's life cycle, tools, user and rewards."""

import asyncio
import dataclasses
import functools
import threading

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    Config,
    Environment,
    Message,
    ScriptedModel,
    Tool,
    ToolCall,
    ToolContext,
    ToolUnavailableError,
    UsageError,
    fork_run,
    run_batch,
    tool,
)
from tests.support.shops import Shop, buying, calling

TASK = {"prompt": "Buy.", "metadata": {"cart": ["bun"]}}


@pytest.fixture(params=["memory", "batch"])
def play(request, tmp_path):
    async def play(agent, task=TASK):
        if request.param == "memory":
            return await agent.run(task=task)
        [episode] = await run_batch(agent, [task], out=tmp_path / "run")
        return episode

    return play


def said(episode):
    return [(message.role, message.text) for message in episode.messages if message.text]


async def test_methods_are_tools_and_scores_are_stored(play):
    episode = await play(Agent(buying("tea", "jam"), environment=Shop))
    assert (episode.answer, episode.state) == ("3", {"cart": ["bun", "tea", "jam"]})
    assert episode.scores == {"items": 3, "done": 1}
    assert episode.tools[0].parameters["required"] == ["item"]


async def test_episodes_do_not_share_what_start_took_from_a_module_or_the_task():
    stock = {"cart": ["bun"]}

    class Cached(Shop):
        def start(self):
            self.state = stock

    agent = Agent(buying("tea"), environment=Cached)
    assert [(await agent.run("Buy.")).answer for _ in range(2)] == ["2", "2"]
    assert stock == {"cart": ["bun"]}


async def test_the_state_may_be_preset_by_the_class_and_assigned_by_a_tool(play):
    empty = {"cart": []}

    class Resetting(Environment):
        state = {"cart": ["bun"]}  # noqa: RUF012
        add = Shop.add

        @tool
        def reset(self) -> None:
            self.state = empty

    add = ToolCall("add", {"item": "tea"})
    episode = await play(Agent(calling(add, ToolCall("reset", {}), add), environment=Resetting))
    assert (episode.messages[2].text, episode.state) == ("2", {"cart": ["tea"]})
    assert (Resetting.state, empty) == ({"cart": ["bun"]}, {"cart": []})


async def test_a_function_that_gives_the_same_instance_again_fails_the_episode():
    shop = Shop()
    episode = await Agent(buying("tea"), environment=lambda: shop).run("Buy.")
    assert episode.status == "failed" and "a new instance each time" in episode.error


async def test_an_attribute_that_points_into_the_state_is_refused():
    class Aliased(Shop):
        def start(self):
            self.cart = self.state["cart"] = []

    episode = await Agent(buying("tea"), environment=Aliased).run("Buy.")
    assert episode.status == "failed" and "self.cart" in episode.error


async def test_a_function_makes_it_and_it_gets_the_task_and_the_deps():
    class Greeter(Environment):
        def __init__(self, word):
            self.word = word

        @tool
        async def greet(self, context: ToolContext) -> str:
            assert context.state is self.state and context.resources is self.resources
            return f"{self.word} {self.deps} {context.deps} {self.task}"

    for make in (functools.partial(Greeter, "Hi"), lambda: Greeter("Hi")):
        episode = await Agent(calling(ToolCall("greet", {})), environment=make).run("Go.", deps=7)
        assert episode.answer == "Hi 7 7 {'prompt': 'Go.'}"


async def test_start_may_set_tools_and_instructions(play):
    class Varying(Shop):
        def start(self):
            super().start()
            self.instructions = f"You have {self.state['cart']}."
            self.tools = [Tool("empty", function=lambda: self.state["cart"].clear())]

    episode = await play(Agent(calling(ToolCall("empty", {})), system="Shop.", environment=Varying))
    assert episode.messages[0].text == "Shop.\n\nYou have ['bun']."
    assert ([spec.name for spec in episode.tools], episode.state) == (
        ["add", "empty"],
        {"cart": []},
    )


async def test_sub_agents_share_the_instance(play):
    clerk = Agent(buying("jam"), environment=Shop).as_tool("clerk")
    both = [ToolCall("clerk", {"task": "One."}), ToolCall("clerk", {"task": "Two."})]
    episode = await play(Agent(calling(both), tools=[clerk], environment=Shop))
    assert episode.state == {"cart": ["bun", "jam", "jam"]}
    with pytest.raises(UsageError, match="outermost agent"):
        await Agent(calling(both), tools=[clerk]).run("Buy.")


@pytest.mark.parametrize("broken", ["start", "respond", "score", "slow start"])
async def test_a_broken_method_fails_the_episode_and_it_is_closed(play, broken):
    closed = []

    class Broken(Shop):
        start_timeout = 0.02 if broken == "slow start" else 60

        def close(self):
            closed.append(True)

    async def fail(self, *_):
        await asyncio.sleep(60 if broken == "slow start" else 0)
        raise KeyError("shelf")

    method = broken.split()[-1]
    setattr(Broken, method, fail)
    episode = await play(Agent(buying("tea"), environment=Broken))
    assert (episode.status, episode.stop_reason, episode.scores) == ("failed", "environment", {})
    cause = "it did not return in 0.02 s" if broken == "slow start" else "KeyError: 'shelf' (test_"
    assert episode.error.startswith(f"Broken.{method} failed: {cause}")
    assert closed == [True]


async def test_no_more_than_max_open_are_open(tmp_path):
    counts = [0]

    class Scarce(Shop):
        max_open = 2

        async def start(self):
            super().start()
            counts.append(counts[-1] + 1)

        async def close(self):
            counts.append(counts[-1] - 1)

    await run_batch(Agent(buying("tea"), environment=Scarce), [TASK], out=tmp_path, rollouts=6)
    assert (max(counts), counts[-1], len(counts)) == (2, 0, 13)


async def test_a_tool_ends_the_episode_and_later_calls_do_not_run(play):
    class Leaving(Shop):
        @tool
        def leave(self, context: ToolContext) -> str:
            context.end("left", answer="Bye.")
            return "Left."

    model = calling([ToolCall("leave", {}), ToolCall("add", {"item": "tea"})])
    episode = await play(Agent(model, environment=Leaving))
    assert (episode.status, episode.stop_reason, episode.answer) == ("completed", "left", "Bye.")
    assert (episode.turns, episode.scores["items"], episode.pending_calls) == (1, 1, [])


async def test_a_programmed_user_speaks_first_asks_a_model_and_has_the_last_word(play):
    class Customer(Environment):
        speaks_first = True
        user_model = ScriptedModel(lambda asked: {"0": "Hello.", "1": "STOP"}[asked[-1].text])

        async def respond(self, context):
            self.state["spoken"] = self.state.get("spoken", -1) + 1
            reply = await context.generate(str(self.state["spoken"]))
            if reply.text == "STOP":
                context.end()
            return reply

    task = {"id": "a", "instruction": "For the user alone."}
    episode = await play(Agent(ScriptedModel(["Welcome."]), environment=Customer), task)
    assert said(episode) == [("user", "Hello."), ("assistant", "Welcome."), ("user", "STOP")]
    assert (episode.stop_reason, episode.answer, episode.turns) == ("ended", "Welcome.", 1)


async def test_a_subclass_plays_the_script_and_max_total_turns_caps_the_talk(play):
    model = ScriptedModel(lambda messages: "Yes?")
    task = {"script": {"user": ["One.", "Two.", "Three.", "Four."]}}
    episode = await play(Agent(model, environment=Shop, max_total_turns=2), task)
    assert (episode.status, episode.stop_reason, episode.turns) == ("limit", "max_total_turns", 2)
    assert episode.scores == {"items": 0, "done": 0}


@pytest.mark.parametrize("returned", [7, " ", Message("user", "")])
async def test_a_response_that_is_no_message_fails_the_episode(returned):
    class Odd(Environment):
        def respond(self, context):
            return returned

    episode = await Agent(ScriptedModel(["Hi."]), environment=Odd).run("Go.")
    assert episode.status == "failed" and "Odd.respond" in episode.error


def test_mistakes_are_refused_when_the_agent_is_made():
    class Clashing(Environment):
        @tool
        def close(self, ticket: str) -> None: ...

    class Half(Environment):
        def snapshot(self): ...

    class Needy(Environment):
        def __init__(self, url): ...

    for given, problem in [
        (Shop(), "each episode needs its own"),
        (dict, "subclass of Environment"),
        (lambda: 3, "must make an Environment"),
        (Clashing, r"@tool\(name='close'\)"),
        (Half, "both `snapshot` and `restore`"),
        (Needy, "functools.partial"),
    ]:
        with pytest.raises(UsageError, match=problem):
            Agent(buying(), environment=given)


def test_a_config_names_a_file_or_one_of_its_classes(tmp_path):
    source = "from agent_runtime import Environment\nclass A(Environment): pass\n"
    (tmp_path / "one.py").write_text(source)
    (tmp_path / "two.py").write_text(source + "class B(A): pass\n")

    def environment(named):
        (tmp_path / "agent.toml").write_text(f'environment = "{named}"')
        return Config(tmp_path / "agent.toml").agent(buying()).environment.__name__

    assert (environment("one.py"), environment("two.py:B")) == ("A", "B")
    with pytest.raises(UsageError, match="A, B; name one"):
        environment("two.py")
    with pytest.raises(UsageError, match="has no 'C'"):
        environment("two.py:C")


async def test_a_simulated_user_can_speak_first(play):
    class Desk(Environment):
        speaks_first = True
        user_model = ScriptedModel(lambda asked: "[DONE]" if "Sent" in asked[-1].text else "Hello?")

    agent = Agent(ScriptedModel(["Sent."]), environment=Desk)
    episode = await play(agent, {"script": {"user": {"goal": "Find your parcel."}}})
    assert [message.text for message in episode.messages] == ["Hello?", "Sent."]


async def test_a_users_model_that_said_nothing_is_asked_again(tmp_path):
    lines = [Message("assistant", reasoning="Hm."), "More."]

    class Desk(Environment):
        replayable = True
        user_model = ScriptedModel(lambda _: lines.pop(0))

        async def respond(self, context):
            if context.messages[-1].text == "One.":
                return (await context.generate("Go on.")).text
            return None

    agent = Agent(ScriptedModel(["One.", "Two."]), environment=Desk)
    [episode] = await run_batch(agent, ["Go."], out=tmp_path / "run")
    assert episode.status == "failed"
    run = await run_batch(agent, ["Go."], out=tmp_path / "run")
    forked = await fork_run(agent, run, turn=2, out=tmp_path / "fork")
    replayed = await run_batch(agent, ["Go."], out=tmp_path / "replay", replay=tmp_path / "run")
    assert [episode.answer for episode in (*run, *forked, *replayed)] == ["Two."] * 4


@pytest.mark.slow
async def test_a_lone_episode_whose_service_stays_down_stops_the_batch(tmp_path):
    class Down(Environment):
        def start(self):
            raise ToolUnavailableError("it is down")

    agent = Agent(ScriptedModel([]), environment=Down)
    with pytest.raises(BatchStopped, match="it is down"):
        await run_batch(agent, ["Go."], out=tmp_path, outage_wait=0.01)


async def test_a_prompt_is_kept_for_the_next_run_if_start_fails():
    starts = iter([False, True, False, True])

    class Flaky(Environment):
        def start(self):
            assert next(starts)

    agent = Agent(ScriptedModel(lambda messages: messages[-1].text), environment=Flaky)
    episode = await agent.run("One.")
    assert (await agent.run(episode=episode)).answer == "One."
    assert (await agent.run("Two.", episode=episode)).status == "failed"
    assert (await agent.run(episode=episode)).answer == "Two."


async def test_a_cancellation_that_start_meets_is_its_own_failure(play):
    class Cancelled(Environment):
        async def start(self):
            raise asyncio.CancelledError

    episode = await play(Agent(buying(), environment=Cancelled))
    assert episode.stop_reason == "environment" and "was cancelled" in episode.error


async def test_no_episode_goes_on_beside_a_sync_tool_that_has_timed_out(play):
    release = threading.Event()

    class Slow(Shop):
        @tool(timeout=0.02)
        def add(self, item: str) -> None:
            release.wait(60)

    episode = await play(Agent(buying("tea"), environment=Slow))
    release.set()
    assert (episode.stop_reason, episode.scores, episode.turns) == ("environment", {}, 1)


def test_a_start_that_yields_is_refused():
    class Fixture(Environment):
        def start(self):
            yield

    with pytest.raises(UsageError, match="start has a `yield`"):
        Agent(buying(), environment=Fixture)


async def test_a_frozen_dataclass_is_an_environment_like_any_other(play):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Environment):
        step: int = 2
        uses_workspace = True

        @tool
        def add(self) -> int:
            self.state["sum"] = self.state.get("sum", 0) + self.step
            return self.state["sum"]

        def score(self, episode):
            return self.state["sum"] + self.workspace.is_dir()

    model = ScriptedModel([ToolCall("add", {}), ToolCall("add", {}), "Done."])
    assert (await play(Agent(model, environment=Frozen))).scores == {"reward": 5}


def test_a_property_in_the_place_of_what_the_runtime_sets_is_refused():
    class Hiding(Environment):
        state = property(lambda self: {})

    with pytest.raises(UsageError, match=r"Hiding\.state is a read-only property"):
        Agent(ScriptedModel([]), environment=Hiding)
