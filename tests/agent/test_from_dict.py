"""An episode that has been through JSON goes on as the original does."""

import asyncio
import json
import shutil

import pytest

from agent_runtime import (
    Agent,
    Environment,
    Episode,
    Image,
    Model,
    Run,
    ScriptedModel,
    ToolCall,
    ToolContext,
    UsageError,
    tool,
)
from tests.support import wire
from tests.support.paths import ROOT


def through_json(episode):
    """With sorted keys, as a database's JSON column may give them back."""
    return Episode.from_dict(json.loads(json.dumps(episode.to_dict(), sort_keys=True)))


def insides(progress):
    """Every field, so that one which is added later cannot be forgotten."""
    fields = vars(progress) | {
        "children": {id: insides(child) for id, child in progress.children.items()},
        "exchanges": [
            ((each.subagent or progress).id, each.seen, each.outcome, each.call)
            for each in progress.exchanges
        ],
        "since_user": vars(progress.since_user) | {"repeats": progress.since_user.repeats.count},
        "seconds": round(progress.seconds, 3),
        "tools": tuple(progress.tools),
    }
    return {name: fields[name] for name in fields if not name.startswith("workspace")}


@tool(needs_approval=True)
def pay(amount: int, context: ToolContext) -> str:
    """Pays."""
    context.state["paid"] = [*context.state.get("paid", []), amount]
    return "Paid."


@pytest.mark.parametrize(("protocol", "mark"), [("messages", "SIGNED"), ("responses", "ENCRYPTED")])
async def test_the_next_request_is_the_same_with_its_signed_reasoning(server, protocol, mark):
    first = wire.reply(protocol, False, reasoning="Hm.", calls=[("c1", "pay", {"amount": 2**70})])
    server.replies = [wire.served(first), wire.served(wire.reply(protocol, False, text="Done."))]
    agent = Agent(Model("m", base_url=server.url, protocol=protocol, stream=False), tools=[pay])
    episode = await agent.run(["Pay.", Image.from_bytes(b"x", "image/png")])
    for each in (through_json(episode), episode):
        await agent.run(episode=each, approvals={"c1": True})
        assert (each.answer, each.state) == ("Done.", {"paid": [2**70]})
    assert server.requests[1].body == server.requests[2].body
    assert mark in json.dumps(server.requests[1].body)


async def test_nothing_is_lost_of_sub_agents_views_snapshots_or_interrupted_calls():
    started = asyncio.Event()

    class World(Environment):
        count = 0

        @tool
        async def read(self, context: ToolContext) -> str:
            """Reads."""
            self.count += 1
            self.state["notes"] = {"count": self.count, "more": [1.0, None]}
            return (await context.generate("Sum up.")).text * 400

        def snapshot(self):
            return {"count": self.count}

        def restore(self, value):
            self.count = value["count"]

    @tool(repeatable=False)
    async def send() -> str:
        """Sends."""
        started.set()
        await asyncio.sleep(60)

    def script(messages):
        turn = sum(message.role == "assistant" for message in messages)
        if messages[-1].text == "Sum up." or turn > 4:
            return "Short."
        helpers = [ToolCall("helper", {"task": task}) for task in "ab"]
        return [*[ToolCall("read", {})] * 3, helpers, ToolCall("send", {})][turn]

    helper = Agent(ScriptedModel([ToolCall("pay", {"amount": 1}, "same"), "Done."]), tools=[pay])
    tools = [helper.as_tool("helper"), send]
    agent = Agent(ScriptedModel(script), tools=tools, environment=World, keep_results=1)
    episode = Episode(metadata={"plan": "free"})
    await agent.run(task={"prompt": "Go.", "max_turns": 9}, episode=episode)
    copy = through_json(episode)
    assert insides(copy.progress) == insides(episode.progress)
    assert episode.progress.views and episode.progress.tool_turns and episode.progress.snapshot
    assert copy.pending_calls == episode.pending_calls and len(copy.pending_calls) == 2

    answers = {call.id: True for call in copy.pending_calls}
    running = asyncio.create_task(agent.run(episode=copy, approvals=answers))
    await started.wait()
    interrupted = through_json(copy)
    running.cancel()
    await agent.run(episode=interrupted)
    assert "outcome is unknown" in interrupted.messages[-2].text
    assert interrupted.state == {"notes": {"count": 3, "more": [1.0, None]}, "paid": [1, 1]}


async def test_what_was_spent_before_starting_over_is_kept():
    class Forgetful(Environment):
        @tool
        def note(self) -> str:
            """Notes."""
            self.noted = True
            return "Noted."

    agent = Agent(ScriptedModel([ToolCall("note", {}), "Done."]), environment=Forgetful)
    episode = await agent.run("Go.")
    await agent.run("More.", episode=episode, lost_state="restart")
    assert episode.lost_state and through_json(episode).to_record() == episode.to_record()


@pytest.mark.parametrize("kind", ["batch", "fork", "import", "recording"])
def test_stored_episodes_of_every_source_come_back(kind, tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1" / kind, tmp_path / kind)
    for episode in Run(folder):
        assert insides(through_json(episode).progress) == insides(episode.progress)


async def test_data_that_would_give_another_episode_is_refused():
    @tool
    def keep(context: ToolContext) -> str:
        """Keeps."""
        context.state["seen"] = {1, 2}
        return "Kept."

    agent = Agent(ScriptedModel([ToolCall("keep", {}), "Done."]), tools=[keep])
    with pytest.raises(UsageError, match=r"not JSON.*seen"):
        through_json(await agent.run("Go."))

    episode = await Agent(ScriptedModel(["Done."])).run("Go.")
    data = episode.to_dict()
    for wrong, why in [
        (json.dumps(data), "takes what to_dict gave"),
        (episode.to_record(), "has no `log`"),
        (data | {"version": 99}, "upgrade"),
        (data | {"messages": data["messages"] * 2}, "do not fit"),
        (data | {"messages": data["messages"][1:]}, "not as `to_dict` gave it"),
        (data | {"messages": [{"role": 7}] * 2}, "role"),
    ]:
        with pytest.raises(UsageError, match=why):
            Episode.from_dict(wrong)
