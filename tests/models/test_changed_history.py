"""A history whose earlier messages change gives the bytes of one that is encoded afresh."""

import random

import pytest
from msgspec.structs import replace

from agent_runtime import Agent, Message, Model, ToolCall, tool
from agent_runtime.messages import Native, Turn, Usage
from agent_runtime.models.backends.base import TurnRequest
from agent_runtime.models.history import History
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.shared_start import shared_start
from tests.support.fake_server import chat

TURN = Turn(model="m", stop_reason="tool_calls", usage=Usage())
HEAD = b'{"model":"m",'


@tool
async def page(number: int) -> str:
    return f"Page {number}. " * 50


def new_turn(chance, history):
    ids = [f"c{chance.randrange(30)}-{n}" for n in range(chance.randrange(3))]  # some clash
    calls = tuple(ToolCall("page", {"number": 1}, id) for id in ids)
    native = None
    if "#" in history.origin:
        thinking = {"type": "thinking", "thinking": "t", "signature": "s"}
        native = Native(history.origin, [thinking, {"type": "text", "text": "So."}])
    messages = [Message("assistant", "So.", tool_calls=calls, turn=TURN, native=native)]
    messages += [Message("tool", "Text.", tool_call_id=id, name="page") for id in ids]
    if not ids or chance.random() < 0.2:
        messages.append(Message("user", "Go on."))
    if chance.random() < 0.1:
        messages.append(Message("system", "Mind the time."))
    return messages


def state_of(history):
    body = history.body(HEAD)
    assert len(body) == len(bytes(body))
    return bytes(body), history.chars, history.origin, list(history.call_ids)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vllm:m", {}),
        ("vllm:m", {"dialect": "hermes"}),
        ("openai:gpt-5", {"protocol": "responses"}),
        ("anthropic:claude-sonnet-5-5", {}),
        ("mistral:mistral-large-latest", {}),
    ],
)
def test_going_back_gives_the_same_request_as_starting_again(name, options):
    model = Model(name, base_url="http://127.0.0.1:9/v1", api_key="k", **options)
    template = template_of(model)
    chance = random.Random(name)
    history = History(template)
    messages = [Message("system", "Rules."), Message("user", "Read.")]
    for step in range(120):
        if chance.random() < 0.6 or len(messages) < 4:
            messages += new_turn(chance, history)
        elif chance.random() < 0.2:
            del messages[-chance.randint(1, 2) :]
        else:
            place = -min(chance.choice([1, 2, 3, 5, 8, 100]), len(messages))
            messages[place] = replace(messages[place], content=f"Changed {step}.")
        history.update(messages)
        if chance.random() < 0.7:  # otherwise the new pieces are not yet in the body
            fresh = History(template)
            fresh.update(messages)
            assert state_of(history) == state_of(fresh)


def template_of(model) -> RequestTemplate:
    return model.live.service.templates.get(TurnRequest((page.spec,), {}))


@pytest.mark.parametrize("changed", [0, 1, 23, 24, 25, 535, 536, 537, 599, 600])
def test_the_first_changed_message_is_found(changed):
    earlier = [Message("user", str(number)) for number in range(600)]
    before = list(earlier)
    messages = [*earlier[:changed], Message("user", "new"), *earlier[changed + 1 :]]

    assert shared_start(earlier, messages) == changed
    assert shared_start(earlier, tuple(earlier[:changed])) == changed
    assert earlier == before


async def test_dropping_results_encodes_each_message_only_a_few_times(server, monkeypatch):
    encoded = []
    add = History._add_group
    monkeypatch.setattr(History, "_add_group", lambda *given: add(*given) or encoded.append(1))
    server.replies = [lambda body: chat(calls=[("page", {"number": len(body["messages"])})])]
    agent = Agent(Model("m", base_url=server.url), tools=[page], keep_results=2, max_turns=60)

    episode = await agent.run("Read.")

    assert episode.turns == 60 and len(encoded) < 4 * len(episode.messages)
