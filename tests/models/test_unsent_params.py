"""A stop sequence or a forced call holds even where the provider does not take it."""

import pytest

from agent_runtime import (
    Agent,
    FatalError,
    Model,
    ScriptedModel,
    ToolCall,
    run_batch,
    score_run,
    tool,
)
from agent_runtime.events import TextDelta
from agent_runtime.models.backends.stopping import StoppingAssembler

pytestmark = pytest.mark.filterwarnings("ignore::agent_runtime.ParameterWarning")

CALL = '<tool_call>{"name": "clock", "arguments": {}}</tool_call>'


@tool
def clock() -> str:
    """Gives the time."""
    return "Noon."


@pytest.mark.parametrize(
    ("text", "kept"), [("a EN b END c", "a EN b "), ("a\n\nb END", "a"), ("a EN", "a EN")]
)
def test_text_ends_at_the_first_stop_sequence_however_it_is_cut(text, kept):
    for pieces in ([text], text):
        assembler = StoppingAssembler(None, {})
        assembler.stop_at(["END", "\n\n"])
        assembler.add(map(TextDelta, pieces))
        assert assembler.finish().text == kept


async def test_a_stop_sequence_is_not_sent_but_holds():
    model = ScriptedModel(["One. END Two."], profile={"refuses": ["stop"]}, stop="END")
    assert "stop" not in model.prepare("Hi").body
    reply = await model.generate("Hi")
    assert (reply.text, reply.turn.stop_reason) == ("One. ", "stop")
    assert reply.turn.usage.output_tokens and not model.live.altered_params()


@pytest.mark.parametrize("choice", ["required", "clock"])
@pytest.mark.parametrize(
    "options",
    [
        {"dialect": "hermes"},
        {"profile": {"refuses": ["tool_choice:required", "tool_choice:named"]}},
    ],
)
async def test_a_reply_without_the_forced_call_is_no_answer(choice, options):
    obedient = ScriptedModel([CALL, "It is noon."], tool_choice=choice, **options)
    assert (await Agent(obedient, tools=[clock]).run("Time?")).answer == "It is noon."
    assert list(obedient.live.altered_params([clock.spec])) == ["tool_choice"]

    guessing = ScriptedModel(["Ten, I guess."], tool_choice=choice, **options)
    episode = await Agent(guessing, tools=[clock]).run("Time?")
    assert (episode.status, episode.stop_reason, episode.answer) == ("limit", "tool_choice", None)
    assert episode.usage.output_tokens


async def test_a_missing_call_counts_against_the_model_and_is_replayed(tmp_path):
    agent = Agent(ScriptedModel(["Noon."], tool_choice="clock", dialect="hermes"), tools=[clock])
    tasks = [{"prompt": "Time?", "target": "Noon."}]
    [scored] = await score_run(await run_batch(agent, tasks, out=tmp_path / "a"), "exact")
    assert scored.scores == {"exact": 0}
    [again] = await run_batch(agent, tasks, out=tmp_path / "b", replay=tmp_path / "a")
    assert (again.status, again.stop_reason) == ("limit", "tool_choice")


async def test_another_tool_than_the_named_one_is_an_error():
    model = ScriptedModel([ToolCall("other", {})], profile={"refuses": ["tool_choice:named"]})
    with pytest.raises(FatalError, match="does not follow tool_choice 'clock'"):
        await model.generate("Time?", tools=[clock], tool_choice="clock")


def test_a_dialect_does_not_describe_tools_that_are_forbidden():
    model = Model("vllm:m", dialect="hermes")
    assert b"clock" in model.prepare("Hi", tools=[clock]).content
    assert b"clock" not in model.prepare("Hi", tools=[clock], tool_choice="none").content
