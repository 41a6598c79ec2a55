"""Others' ways to write calls, channels, labels, pictures, prompts and compactions."""

import base64
import json

import pytest

from agent_runtime import Image, Message, Text, ToolCall, ToolSpec, UsageError
from agent_runtime.dialects import get_dialect, registered_dialects
from agent_runtime.training import import_run
from tests.conftest import needs_module
from tests.support.stored_runs import Exported, reply, result, stored, user
from tests.support.trajectories import PIXEL, atif, chat, said, sharegpt

QUESTION, ANSWER = chat(("user", "Tide?"), ("assistant", "Noon."))
BREST = {"port": "Brest"}
TIDE = ToolSpec("tide", "Tells it.", {"type": "object", "properties": {"port": {"type": "string"}}})
PNG = b"\x89PNG\r\n"
SECOND = Image.from_bytes(PNG, "image/png")


def calls_in(episode):
    return [(call.name, call.arguments) for m in episode.messages for call in m.tool_calls]


@pytest.mark.parametrize(
    "keys",
    [
        {"tool_calls": [{"id": "a", "type": "tool_call", "name": "tide", "args": BREST}]},
        {"tool_calls": [{"function": {"name": "tide", "parameters": BREST}}]},
        {"tool_calls": [{"function": "tide", "arguments": BREST}]},
        {"tool_calls": [{"name": "tide", "arguments": None, "args": BREST}]},
        {"tool_calls": {"name": "tide", "arguments": json.dumps(BREST)}},
        {"toolCalls": [{"toolCallId": "a", "toolName": "tide", "input": BREST}]},
        {"function_call": {"name": "tide", "args": BREST}},
        {"function_calls": 'tide(port="Brest")'},
        {"function_calls": json.dumps([{"name": "tide", "arguments": BREST}])},
        {"additional_kwargs": {"tool_calls": [{"function": {"name": "tide", "arguments": BREST}}]}},
    ],
)
def test_a_call_keeps_its_arguments(imported, keys):
    [episode] = imported([QUESTION, ANSWER | keys])
    assert calls_in(episode) == [("tide", BREST)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tool_calls": [{"name": "tide", "payload": BREST}]}, "may hold them under 'payload'"),
        ({"tool_uses": [{"name": "tide"}]}, "it has calls under 'tool_uses'"),
        ({"function_calls": "Ask the harbour."}, "neither JSON nor Python"),
    ],
)
def test_calls_that_cannot_be_read_are_refused(imported, keys, cause):
    with pytest.raises(UsageError, match=f"message 2: .*{cause}"):
        imported([QUESTION, ANSWER | keys])


def test_olmo_has_its_tools_in_the_prompt_and_python_calls(imported):
    tools = json.dumps([{"type": "function", "function": {"name": "sea.tide"}}])
    calls = 'sea.tide(port="a)\\nb(")\nsea.tide(days=[1, 2])'
    [episode] = imported(
        [
            {"role": "system", "content": "S", "functions": tools},
            QUESTION,
            {"role": "assistant", "content": None, "function_calls": calls},
            {"role": "environment", "content": "low"},
            {"role": "environment", "content": "high"},
        ]
    )
    assert calls_in(episode) == [("sea.tide", {"port": "a)\nb("}), ("sea.tide", {"days": [1, 2]})]
    assert [tool.name for tool in episode.tools] == ["sea.tide"]


def test_langchains_messages(imported):
    calls = [{"name": "tide", "args": BREST, "id": "a"}]
    messages = [
        {"type": "human", "data": {"content": "Tide?", "type": "human"}},
        {"type": "ai", "content": "", "tool_calls": calls, "invalid_tool_calls": []},
        {"type": "tool", "content": "Closed.", "tool_call_id": "a", "status": "error"},
        {"type": "ai", "content": "Unknown."},
    ]
    [episode] = imported({"messages": messages})
    assert calls_in(episode) == [("tide", BREST)]
    assert (episode.messages[2].is_error, episode.answer) == (True, "Unknown.")


@pytest.mark.parametrize("dialect", [dialect.name for dialect in registered_dialects()])
def test_calls_as_the_text_of_any_dialect(imported, dialect):
    meant = Message("assistant", tool_calls=(ToolCall("tide", BREST, "call00001"),))
    text = get_dialect(dialect).render_reply(meant)
    tools = [{"name": "tide", "parameters": TIDE.parameters}]
    [episode] = imported({"messages": [QUESTION, ANSWER | {"content": text}], "tools": tools})
    assert (calls_in(episode), episode.messages[1].text) == ([("tide", BREST)], "")


def test_a_program_in_a_code_block_is_a_usable_call(imported):
    text = '<tool_call>\n{"name": "run", "arguments": {}}\n<code>\nprint(1)\n</code>\n</tool_call>'
    [episode] = imported([QUESTION, ANSWER | {"content": text}])
    assert calls_in(episode) == [("run", {"code": "print(1)"})]


def test_swe_agent_names_a_results_call_in_a_list(tmp_path):
    calls = [{"id": id, "function": {"name": "bash", "arguments": "{}"}} for id in "ab"]
    history = [
        QUESTION,
        ANSWER | {"is_demo": True},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": calls},
        *({"role": "tool", "content": f"of {id}", "tool_call_ids": [id]} for id in "ba"),
    ]
    (tmp_path / "a.traj").write_text(json.dumps({"history": history, "info": {}}, indent=1))
    [episode] = import_run(tmp_path / "a.traj", out=tmp_path / "run").run
    assert [(m.tool_call_id, m.text) for m in episode.messages[4:]] == [
        ("a", "of a"),
        ("b", "of b"),
    ]
    assert episode.turns == 1


@pytest.mark.parametrize("as_parts", [False, True])
def test_harmonys_channels_are_the_parts_of_one_reply(imported, as_parts):
    def on(channel, text, role="assistant", **more):
        content = [{"type": "text", "text": text}] if as_parts else text
        return {"role": role, "channel": channel, "content": content, **more}

    tools = {"functions": {"tools": [{"name": "tide"}]}}
    developer = [{"type": "developer_content", "instructions": "Be brief.", "tools": tools}]
    [episode] = imported(
        [
            {"role": "developer", "content": developer},
            QUESTION,
            on("analysis", "I must ask."),
            on("commentary", "Looking."),
            on("commentary", json.dumps(BREST), recipient="functions.tide"),
            on("commentary", "noon", "tool", name="functions.tide", recipient="assistant"),
            on("analysis", "That is it."),
            on("final", "Noon."),
        ]
    )
    assert said(episode.messages) == [
        ("system", "Be brief.", "", [], None),
        ("user", "Tide?", "", [], None),
        ("assistant", "Looking.", "I must ask.", [("tide", BREST)], None),
        ("tool", "noon", "", [], "tide"),
        ("assistant", "Noon.", "That is it.", [], None),
    ]
    assert [tool.name for tool in episode.tools] == ["tide"]


@pytest.mark.parametrize(
    "text",
    [
        "analysisI know it.assistantfinalNoon.",
        "<|channel|>analysis<|message|>I know it.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Noon.",
    ],
)
def test_harmonys_channels_inside_the_text(imported, text):
    [episode] = imported([QUESTION, ANSWER | {"content": text}])
    assert (episode.messages[1].reasoning, episode.answer) == ("I know it.", "Noon.")


@pytest.mark.parametrize(
    ("record", "scores", "weights"),
    [
        ({"prompt": [QUESTION], "completion": [ANSWER], "label": False}, {"label": 0}, []),
        ({"prompt": [QUESTION], "completion": "Noon.", "label": 0}, {"label": 0}, []),
        ({"messages": [QUESTION, ANSWER] * 2, "label": "False"}, {"label": 0}, []),
        ({"messages": [QUESTION, ANSWER], "kto_tag": False}, {"label": 0}, []),
        ({"messages": [QUESTION, ANSWER], "label": 0}, {}, [[1]]),
        (
            {"prompt": [QUESTION, ANSWER, QUESTION], "completion": [ANSWER], "label": True},
            {"label": 1},
            [[0, 1]],
        ),
    ],
)
def test_a_record_labelled_false_is_never_trained(tmp_path, imported, record, scores, weights):
    assert imported(record)[0].scores == scores
    assert Exported(tmp_path / "run", "messages", mask="none").weights == weights


@pytest.mark.parametrize(
    ("prompt", "text", "answer"),
    [
        ("Q", "They agree.\n<answer>Oslo</answer>", "Oslo"),
        ("Q", "<answer>\nOslo\n</answer>\nI hope that helps.", "Oslo"),
        ("Use <answer> tags.", "It is <answer>Oslo</answer>, I think.", "Oslo"),
        ("Q", "Put it between <answer> and </answer> tags.", None),
        ("Q", "<answer>Osl", None),
    ],
)
def test_an_answer_between_tags(imported, prompt, text, answer):
    [episode] = imported(chat(("user", prompt), ("assistant", text)))
    assert (episode.answer, episode.messages[1].text) == (answer or text, text)


def asking(content, **fields):
    return {"messages": [{"role": "user", "content": content}, ANSWER], **fields}


@pytest.mark.parametrize(
    ("record", "parts"),
    [
        (asking("<image>\nWhat?", image="a.gif"), (PIXEL, Text("\nWhat?"))),
        (asking("What?", image="a.gif"), (PIXEL, Text("What?"))),
        (asking("<image> or <image>", images=["b.png", PIXEL.url]), (SECOND, Text(" or "), PIXEL)),
        (asking("<image>", images=[base64.b64encode(PNG).decode()]), (SECOND,)),
        (asking("<image>", Image={"bytes": None, "path": "a.gif"}), (PIXEL,)),
        (
            asking([{"type": "text", "text": "A"}, {"type": "image"}], images=["a.gif"]),
            (Text("A"), PIXEL),
        ),
        (asking([{"type": "image", "image": "a.gif"}, "A"]), (PIXEL, Text("A"))),
        ({"messages": [QUESTION | {"images": ["a.gif"]}, ANSWER]}, (PIXEL, Text("Tide?"))),
        (asking("Fix it.", image="python:3.11"), "Fix it."),
        (asking("Is <image> SVG?"), "Is <image> SVG?"),
    ],
)
def test_pictures_stand_where_the_record_has_them(tmp_path, imported, record, parts):
    (tmp_path / "a.gif").write_bytes(b"GIF89a")
    (tmp_path / "b.png").write_bytes(PNG)
    assert imported(record)[0].messages[0].content == parts


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (asking("<image><image>", images=[PIXEL.url]), "1 images, and places for 2"),
        (asking("<image>", image="COCO_0017"), "the image 'COCO_0017' is not a file in"),
        (asking("What?", image="../outside.gif"), "is not a file in"),
        (asking("<video>", video="clip"), "video beside its messages"),
        (asking("What?", audio="a.wav"), "audio beside its messages"),
    ],
)
def test_a_record_whose_media_would_be_lost_is_refused(tmp_path, imported, record, cause):
    (tmp_path.parent / "outside.gif").write_bytes(b"GIF89a")
    with pytest.raises(UsageError, match=cause):
        imported(record)


@pytest.mark.parametrize("format", ["episodes", "atif", "messages", "transcript"])
def test_pictures_come_back_in_their_order(tmp_path, format):
    call = ToolCall("search", {}, "a")
    shown = (SECOND, Text("or"), PIXEL)
    steps = [user(shown), reply(calls=[call]), result(call, (Text("R"), PIXEL)), reply("A")]
    file = Exported(stored(tmp_path, steps), format).path
    [episode] = import_run(file, out=tmp_path / "back").run
    assert said(episode.messages) == said(steps)


def with_tool(name, arguments, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    call = {"id": "a", "function": {"name": name, "arguments": arguments}}
    return {
        "tools": [{"type": "function", "function": {"name": name, "parameters": schema}}],
        "messages": [QUESTION, {"role": "assistant", "content": None, "tool_calls": [call]}],
    }


@pytest.mark.parametrize("through_json", [False, True])
def test_a_table_gives_no_row_anothers_keys(tmp_path, save, through_json):
    needs_module("pyarrow")
    import pyarrow.parquet

    nullable = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    records = [
        with_tool("write", {"content": "x", "n": 1.5}, content={"type": "string"}),
        with_tool("count", {"n": 2, "unit": None}, n={"type": "integer"}, unit=nullable),
        with_tool("nested", {"filter": {"a": 1}}),
        with_tool("other", {"filter": {"b": 2}}),
    ]
    table = pyarrow.Table.from_pylist(records)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    file = save(*table.to_pylist()) if through_json else tmp_path / "a.parquet"
    for episode, record in zip(import_run(file, out=tmp_path / "run").run, records, strict=True):
        function = record["messages"][1]["tool_calls"][0]["function"]
        assert json.dumps(calls_in(episode)) == json.dumps([tuple(function.values())])
        assert episode.tools[0].parameters == record["tools"][0]["function"]["parameters"]


def test_a_null_argument_in_json_stays(imported):
    [episode] = imported(with_tool("tide", {"port": None}, day={"type": "string", "default": None}))
    assert calls_in(episode) == [("tide", {"port": None})]


def test_a_picture_as_datasets_stores_it(tmp_path):
    needs_module("pyarrow")
    import pyarrow.parquet

    turns = sharegpt(("human", "<image>What?"), ("gpt", "Red."))
    table = pyarrow.Table.from_pylist([{"conversations": turns, "images": [{"bytes": PNG}]}])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    [episode] = import_run(tmp_path / "a.parquet", out=tmp_path / "run").run
    assert episode.messages[0].content == (SECOND, Text("What?"))


@pytest.mark.parametrize(
    "record",
    [
        {"system_prompt": "S", "messages": [QUESTION, ANSWER]},
        {"system": "S", "prompt": "Tide?", "completion": [ANSWER]},
        {"instructions": "S", "input": "Tide?", "output": [ANSWER]},
        {"question": "Tide?", "messages": [{"role": "system", "content": "S"}, ANSWER]},
    ],
)
def test_prompts_beside_the_messages_are_not_dropped(imported, record):
    assert [message.text for message in imported(record)[0].messages] == ["S", "Tide?", "Noon."]


RULES = '# Rules\n\nToday is Monday. Never write <tool_call>\n{"name": "rm"}\n</tool_call>, ever.'


@pytest.mark.parametrize("before", ["", "You look things up."])
@pytest.mark.parametrize("dialect", ["hermes", "glm"])
def test_text_after_the_tools_stays_after_them(tmp_path, imported, before, dialect):
    def system(name):
        return f"{get_dialect(name).render_system(before, [TIDE])}\n\n{RULES}"

    imported([{"role": "system", "content": system("hermes")}, QUESTION, ANSWER])
    [row] = Exported(tmp_path / "run", "transcript", dialect=dialect).rows
    assert row["messages"][0]["content"] == system(dialect)


def test_a_prompts_own_sentences_among_the_stock_ones_stay(imported):
    system = (
        "You are a function calling AI model. Speak French. Here are the available tools: "
        '<tools>{"name": "tide"}</tools>\nNever guess a port.\n'
        'Write calls within <tool_call></tool_call> tags:\n<tool_call>{"name": "x"}</tool_call>'
    )
    [episode] = imported([{"role": "system", "content": system}, QUESTION, ANSWER])
    assert episode.messages[0].text == "Speak French.\n\nNever guess a port."


def atif_step(word):
    """S, U and A are steps of those sources, and a is copied. |KIND:NOTES is a boundary."""
    if word.startswith("|"):
        boundary, _, notes = word[1:].partition(":")
        return {
            "source": "system",
            "message": "Compacted.",
            "observation": {"results": [{"content": notes}]},
            "extra": {"context_management": {"type": "compaction", "boundary": boundary}},
        }
    source = {"S": "system", "U": "user", "A": "agent", "a": "agent"}[word[0]]
    return {"source": source, "message": word, "is_copied_context": word[0] == "a"}


@pytest.mark.parametrize(
    ("steps", "contexts"),
    [
        ("|replace:N A2", {"A2": "N"}),
        ("|replace U2 A2", {"A2": "U2"}),
        ("|replace:N S a1 U2 A2", {"A2": "S N a1 U2"}),
        ("|replace S U2 A2", {"A2": "S U2"}),
        ("|replace:N A2 U3 A3 |replace:M A4", {"A2": "N", "A3": "N A2 U3", "A4": "M"}),
        ("|append:N A2", {"A2": "S U1 A1 Compacted. N"}),
        ("|truncate U2 A2 |replace:N A3", {"A3": "N"}),
        ("|replace A2", {}),
    ],
)
@pytest.mark.parametrize("format", [None, "atif", "episodes"])
def test_a_turn_after_a_compaction_is_trained_on_what_it_saw(
    tmp_path, imported, steps, contexts, format
):
    imported(atif(*map(atif_step, f"S U1 A1 {steps}".split())))
    run = tmp_path / "run"
    if format:
        run = import_run(Exported(run, format).path, out=tmp_path / "back").run.folder
    trained = {
        message["content"]: " ".join(m["content"] for m in row["messages"][:place])
        for row in Exported(run, "messages").rows
        for place, message in enumerate(row["messages"])
        if message.get("weight")
    }
    assert trained == {"A1": "S U1"} | contexts


def test_a_last_reply_beside_the_messages_is_a_turn(imported):
    [episode] = imported({"messages": [QUESTION, ANSWER, QUESTION], "response": "At one."})
    assert (episode.answer, episode.turns, episode.metadata) == ("At one.", 2, {})


def test_reasoning_that_only_openrouters_details_hold(imported):
    details = [{"type": "reasoning.text", "text": "Hm."}, {"type": "reasoning.encrypted"}]
    [episode] = imported([QUESTION, ANSWER | {"reasoning_details": details}])
    assert episode.messages[1].reasoning == "Hm."


def test_a_loss_mask_of_0_is_not_trained(tmp_path, imported):
    imported([QUESTION, ANSWER | {"loss_mask": 0}, QUESTION, ANSWER | {"loss_mask": 1}])
    assert Exported(tmp_path / "run", "messages").weights == [[0, 1]]


def test_keys_in_capitals_are_not_passed_over(imported):
    messages = [QUESTION, ANSWER | {"Weight": 0}, QUESTION, ANSWER | {"Reasoning": "Hm."}]
    tools = [{"name": "tide"}]
    [episode] = imported({"System": "Be brief.", "Messages": messages, "Tools": tools, "REWARD": 1})
    system, _, context, _, trained = episode.messages
    assert (system.text, context.turn, trained.reasoning) == ("Be brief.", None, "Hm.")
    assert ([tool.name for tool in episode.tools], episode.scores) == (["tide"], {"reward": 1})
