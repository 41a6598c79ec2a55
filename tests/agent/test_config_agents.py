"""Sub-agents in agent.toml."""

import pytest

from agent_runtime import Config, ParameterWarning, UsageError, run_batch
from agent_runtime.agent.config_tools import ToolChoice
from tests.support.fake_server import chat

FAMILY = """\
model = "big"
system = "Lead."
tools = ["calculator"]

[toolkits.files]
page_chars = 500

[models.big]
base_url = "{url}"

[models.small]
base_url = "{url}"

[agents.reader]
description = "Reads."
system = "Read."
model = "small"
tools = ["files", "shout.py", "checker"]
max_concurrency = 2
limits = {{ max_turns = 3 }}

[agents.checker]
system = "Check."

[agents.writer]
tools = ["files", "shout.py"]
toolkits.files.page_chars = 900
"""
SHOUT = """\
from agent_runtime import tool

@tool
def shout(text: str) -> str:
    return text.upper()
"""
CALLS = {
    "Lead.": ("reader", {"task": "a"}),
    "Read.": ("checker", {"task": "b"}),
    "Check.": ("shout", {"text": "found"}),
}


@pytest.fixture
def config(tmp_path):
    def make(text, url="http://127.0.0.1:9/v1"):
        (tmp_path / "shout.py").write_text(SHOUT)
        (tmp_path / "agent.toml").write_text(text.format(url=url))
        return Config(tmp_path / "agent.toml")

    return make


def hand_down(body):
    first, last = body["messages"][0], body["messages"][-1]
    if last["role"] == "tool":
        return chat(f"{body['model']} {last['content']}")
    return chat(calls=[CALLS[first["content"]]])


def test_a_sub_agent_inherits_from_its_caller_what_it_does_not_set(config):
    lead = config(FAMILY).agent().settings
    reader, writer = lead.subagents["reader"], lead.subagents["writer"]
    checker = reader.subagents["checker"]

    assert list(lead.subagents) == ["reader", "writer"]
    assert (lead.tools["reader"].description, lead.tools["reader"].max_concurrency) == ("Reads.", 2)
    assert (reader.model.name, reader.limits.max_turns) == ("small", 3)
    assert writer.model is lead.model and checker.model is reader.model
    assert list(checker.tools) == [name for name in reader.tools if name != "checker"]
    assert checker.tools["read_file"] is reader.tools["read_file"]
    assert writer.tools["shout"] is reader.tools["shout"]
    options = [agent.tools["read_file"].handler.toolkit.options for agent in (reader, writer)]
    assert options == [{"page_chars": 500}, {"page_chars": 900}]


def test_the_chosen_model_and_options_reach_the_sub_agents(config):
    file = config(FAMILY)
    model = file.model("small", temperature=0.5)
    choice = ToolChoice(options={"files": {"page_chars": 700}})

    tools = {tool.name: tool for tool in file.load_tools(choice, model)}

    assert tools["writer"].function.settings.model is model
    reading = tools["reader"].function.settings.tools["read_file"]
    assert reading.handler.toolkit.options == {"page_chars": 700}


def test_a_sub_agent_that_the_flags_leave_out_is_named(config):
    with pytest.warns(ParameterWarning, match="the sub-agent 'writer' is left out"):
        tools = config(FAMILY).load_tools(ToolChoice(instead=["reader"]))

    assert [tool.name for tool in tools] == ["reader"]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
async def test_nested_sub_agents_run_in_a_batch(config, server, tmp_path, workers):
    server.replies = [hand_down]
    agent = config(FAMILY, server.url).agent()

    run = await run_batch(agent, ["One.", "Two."], out=tmp_path / "run", workers=workers)

    assert [episode.answer for episode in run] == ["big small small FOUND"] * 2


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("own", "models"), [("", "new new"), ('model = "small"', "small small")])
@pytest.mark.slow
async def test_a_tasks_model_reaches_the_sub_agents_that_name_none(
    config, server, tmp_path, workers, own, models
):
    server.replies = [hand_down]
    agent = config(FAMILY.replace('model = "small"', own), server.url).agent()
    tasks = [{"prompt": "One.", "model": "new"}, {"prompt": "Two."}]

    first, second = await run_batch(agent, tasks, out=tmp_path / "run", workers=workers)

    assert first.answer == f"new {models} FOUND"
    assert second.answer == first.answer.replace("new", "big")


@pytest.mark.slow
async def test_a_changed_sub_agent_is_noticed_on_a_resume(config, server, tmp_path):
    server.replies = [hand_down]

    async def run(text):
        await run_batch(config(text, server.url).agent(), ["Go."], out=tmp_path / "run")

    await run(FAMILY)
    await run(FAMILY)
    for old, new, named in [
        ("Check.", "Doubt.", "subagents.reader.subagents.checker.system"),
        ('model = "small"', "", "subagents.reader.model"),
        ("max_turns = 3", "max_turns = 4", "subagents.reader.limits.max_turns"),
        ("900", "901", "'read_file' of the sub-agent 'writer'"),
    ]:
        with pytest.raises(UsageError, match=named):
            await run(FAMILY.replace(old, new))


def chain(length):
    return "".join(f"[agents.a{n}]\ntools = ['a{n + 1}']\n" for n in range(length))


def layers(width):
    lists = [[f"a{layer}{n}" for n in range(width)] for layer in range(7)] + [[]]
    return "".join(
        f"[agents.{name}]\ntools = {lists[n + 1]}\n" for n in range(7) for name in lists[n]
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("[agents.a]\ntools = ['a']", "in a circle: a -> a"),
        ("agents.a.tools = ['b']\nagents.b.tools = ['c']\nagents.c.tools = ['b']", ": b -> c -> b"),
        (chain(2000), "nested more than 8 deep"),
        (layers(9), "over 200 agents below it"),
        ("tools = ['reeder']\n[agents.reader]", "'reeder' is no toolkit.*Did you mean 'reader'"),
        ("[agents.a]\ntools = ['nope']", r"\[agents.a\]: 'nope' is no toolkit"),
        ("[agents.a]\ntools = ['nope.py']", r"\[agents.a\]: .*nope.py: no such file"),
        ("[agents.a]\ntools = 'files'", r"\[agents.a\]: tools must be"),
        ("[agents.a]\nmodel = 'hug'\n[models.huge]", r"\[agents.a\]: .*no model 'hug'"),
        ("[agents.a]\nsystm = 'x'", r"\[agents.a\]: unknown key 'systm'"),
        ("[agents.a]\nmax_turns = 3", r"'max_turns' goes under \[agents.a.limits\]"),
        ("[agents.a]\ntemperature = 0", r"'temperature' goes under \[models.NAME\]"),
        ("[agents.a.limits]\nmax_turns = 0", r"\[agents.a.limits\]: max_turns"),
        ("[agents.a.agents.b]", "names it in `tools`"),
        ("[agents.a.toolkits.files]\npage_chars = 200", r"\[agents.a\]: the toolkit 'files' has"),
        ("[agents.research]", "'research' is the name of a toolkit"),
        ("[agents]\nsystem = 'x'", r"table is \[agents.NAME\]"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(config, text, error):
    with pytest.raises(UsageError, match=error):
        config(text).agent("openai:gpt-5")


def test_adding_a_toolkit_does_not_excuse_one_that_the_file_forgot(config):
    with pytest.raises(UsageError, match="'files' has options, but is left out"):
        config("[toolkits.files]\npage_chars = 4000").load_tools(ToolChoice(added=["calculator"]))
