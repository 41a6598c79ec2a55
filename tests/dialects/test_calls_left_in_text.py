"""A reply that is a call runs, whatever family's form it has. Text that only shows one does not."""

import json
import random

import pytest

from agent_runtime.dialects import get_dialect, parse_reply
from agent_runtime.dialects.assembler import Assembler
from agent_runtime.dialects.families import BUILT_IN
from agent_runtime.events import CallDelta, ReasoningDelta, Stop, TextDelta
from agent_runtime.messages import Message, ToolCall, ToolSpec

SCHEMA = {"properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = {"tide": ToolSpec("tide", "", SCHEMA)}
TIDE = ("tide", {"port": "Brest", "days": 12})
ARGUMENTS = json.dumps(TIDE[1])
JSON = f'{{"name": "tide", "arguments": {ARGUMENTS}}}'
PYTHON = 'tide(port="Brest", days=12)'
XML = "<function=tide><parameter=port>Brest</parameter><parameter=days>12</parameter></function>"
KIMI = (
    f"<|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>"
)
INVOKE = (
    '<invoke name="tide"><parameter name="port">Brest</parameter>'
    '<parameter name="days">12</parameter></invoke>'
)
MODES = [None, *(dialect.name for dialect in BUILT_IN)]

BARE = [
    JSON,
    f"[{JSON}]",
    JSON.replace('"', "'"),
    f'{{"type": "function", "name": "tide", "parameters": {ARGUMENTS}}}',
    f'{{"arguments": {ARGUMENTS}, "name": "tide"}}',
    f'{{"id": "a", "type": "function", "function": {JSON}}}',
    f'{{"tool_calls": [{{"function": {JSON}}}]}}',
    json.dumps({"name": "tide", "arguments": ARGUMENTS}, indent=2),
    f"[{PYTHON}]",
    f'{{"function_call": {JSON}}}',
    f'{{"function": "tide", "arguments": {ARGUMENTS}}}',
    f'{{"action": "tide", "action_input": {ARGUMENTS}}}',
    f'{{"recipient_name": "functions.tide", "parameters": {ARGUMENTS}}}',
    f"{JSON}\n</tool_call>",
    f"<tools>\n{JSON}\n</tools>",
    f"functools[{JSON}]",
    f"tide\n{ARGUMENTS}",
    f">>>tide\n{ARGUMENTS}",
    f"tide{ARGUMENTS}",
]
FENCED = [
    f"```json\n{JSON}\n```",
    f"```\n{JSON}\n```",
    f"```python\n[{PYTHON}]\n```",
    f"```tool_code\nprint({PYTHON})\n```",
    f"```tool_code\nprint(default_api.{PYTHON})\n```",
    f"```xml\n<tool_call>\n{JSON}\n</tool_call>\n```",
]
MARKED = [
    *(
        dialect.render_reply(Message("assistant", "X", tool_calls=(ToolCall(*TIDE),)))
        .removeprefix("<|channel|>commentary<|message|>X<|end|>")
        .removeprefix("X")
        .strip()
        for dialect in BUILT_IN
    ),
    f"{XML}\n</tool_call>",
    XML,
    KIMI,
    f"<|tool_call_section_begin|>{KIMI}<|tool_call_section_end|>",
    f"<function=tide>{ARGUMENTS}</function>",
    f"<|python_tag|>{PYTHON.replace('(', '.call(')}<|eom_id|>",
    f"[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
    f"[TOOL_CALLS]tide{ARGUMENTS}",
    f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    f"<seed:tool_call>{XML}</seed:tool_call>",
    '<minimax:tool_call><invoke name="tide"><parameter name="port">Brest</parameter>'
    '<parameter name="days">12</parameter></invoke></minimax:tool_call>',
    '<function name="tide"><param name="port"><![CDATA[Brest]]></param>'
    '<param name="days">12</param></function>',
    f"<TOOLCALL>[{JSON}]</TOOLCALL>",
    f"<function_calls>{PYTHON}</function_calls>",
    f"<|tool_call_start|>[{PYTHON}]<|tool_call_end|>",
]
ALL = [*BARE, *FENCED, *MARKED]


def in_minimax_m3(*arguments):
    tags = ["<tool_call>\n", '<invoke name="tide">', *arguments, "</invoke>\n", "</tool_call>"]
    return "".join(f"]<]minimax[>[{tag}" for tag in tags)


def assemble(pieces, dialect=None, *, stop="stop", **options):
    """The message without its random ids. The preview of its text must add up to that text."""
    assembler = Assembler(dialect and get_dialect(dialect), TOOLS, **options)
    assembler.deltas = []
    assembler.add([*map(TextDelta, pieces), Stop(stop)])
    message = assembler.finish()
    previewed = [delta.text for delta in assembler.deltas if isinstance(delta, TextDelta)]
    assert "".join(previewed) == message.text
    calls = [(call.name, call.arguments, call.repairs) for call in message.tool_calls]
    return message.reasoning, message.text, calls


def read(text, dialect=None, **options):
    whole = assemble([text], dialect, **options)
    assert assemble(text, dialect, **options) == whole
    return whole[0], whole[1], [call[:2] for call in whole[2]]


@pytest.mark.parametrize("text", ALL)
def test_a_reply_that_is_a_call_runs_in_every_mode(text):
    assert read(f"\n{text}\n") == ("", "", [TIDE])
    assert read(f"<think>R</think>\n{text}") == ("R", "", [TIDE])
    assert "recovered_from_text" in assemble([text])[2][0][2]
    for dialect in MODES:
        _, content, calls = assemble([text], dialect)
        assert (content, [call[:2] for call in calls]) == ("", [TIDE]), dialect


@pytest.mark.parametrize("text", MARKED)
def test_marked_calls_may_follow_a_sentence_and_each_other(text):
    assert read(f"I will look.\n{text}") == ("", "I will look.", [TIDE])
    assert read(f"{text}\n{text}") == ("", "", [TIDE, TIDE])


@pytest.mark.parametrize(
    "text", [f"{JSON}; {JSON}", f"{JSON}\n{JSON}", f"[{JSON}, {JSON}]", f"[{PYTHON}, {PYTHON}]"]
)
def test_several_bare_calls(text):
    assert read(text) == ("", "", [TIDE, TIDE])
    assert read(text[:-12], stop="length")[2] == [TIDE, ("tide", None)]


@pytest.mark.parametrize("text", ALL)
@pytest.mark.parametrize(
    "prose", ["You could write {}", "Like this:\n~~~\n{}\n~~~", "Send `{}` to it.", '"{}"']
)
def test_a_call_in_prose_is_text(text, prose):
    reply = prose.format(text)
    assert read(reply) == ("", reply, [])


@pytest.mark.parametrize("text", ALL)
def test_a_call_that_is_explained_does_not_run(text):
    _, _, calls = read(f"{text}\n\nThat is how a call looks.")
    assert TIDE not in calls


@pytest.mark.parametrize("text", ALL)
def test_a_call_in_reasoning_does_not_run(text):
    assert read(f"<think>{text}</think>No.") == (text, "No.", [])
    assembler = Assembler(None, TOOLS)
    assembler.add([ReasoningDelta(text), TextDelta("No.")])
    assert assembler.finish() == Message("assistant", "No.", text)


@pytest.mark.parametrize("text", ALL)
@pytest.mark.parametrize("dialect", [None, "hermes", "llama"])
def test_no_call_is_read_where_calls_are_forbidden(text, dialect):
    _, content, calls = read(text, dialect, may_call=False)
    assert "Brest" in content
    assert calls == []


@pytest.mark.parametrize("text", [*BARE, *FENCED])
@pytest.mark.parametrize("dialect", [None, "hermes", "llama", "llama_pythonic"])
def test_a_bare_call_is_text_if_it_is_not_offered_or_is_the_answer(text, dialect):
    other = text.replace("tide", "wind")
    assert read(other, dialect) == ("", other, [])
    assert read(text, dialect, is_answer=lambda reply: reply == text) == ("", text, [])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "tide"}',
        '{"name": "tide", "height": 4}',
        '{"name": "tide", "description": "Tides.", "parameters": {"type": "object"}}',
        '{"name": "tide", "parameters": {"type": "object", "properties": {"port": {}}}}',
        '{"name": "tide", "args": ["--port", "Brest"]}',
        '{"name": "tide", "type": "sensor", "parameters": {"port": "Brest"}}',
        '{"tool": "tide", "input": "Brest"}',
        '<tools>\n{"name": "tide", "description": "Tides.", "parameters": {}}\n</tools>',
        f"<answer>{JSON}</answer>",
        "functools has partial.",
        "[tide(s) are high]",
        "```python\n[tide(port=port) for port in ports]\n```",
        f'{{"plan": {JSON}}}',
        f'{{"id": 1, "steps": [{JSON}]}}',
        f"[{JSON}, 5]",
        f"```python\n{PYTHON}\n```",
        f"```json\n{JSON}\n```\nor\n```json\n{JSON}\n```",
        "[tide(s) of Brest](https://example.com)",
        "[1] The tide is high.",
        "{}",
        "```",
        "to",
    ],
)
@pytest.mark.parametrize("dialect", [None, "llama"])
def test_what_only_resembles_a_call_is_the_answer(text, dialect):
    assert read(text, dialect) == ("", text, [])


@pytest.mark.parametrize("text", ALL)
def test_a_cut_call_is_neither_completed_nor_the_answer(text):
    named = max(text.index("tide"), text.index("Brest")) + 6
    for size in range(1, len(text)):
        _, content, calls = assemble([text[:size]], stop="length")
        assert all(call[1] in (None, TIDE[1]) for call in calls), text[:size]
        if size >= named:
            assert (content, [call[0] for call in calls[:1]]) == ("", ["tide"]), text[:size]


@pytest.mark.parametrize("text", [JSON, f"[{PYTHON}]", *MARKED])
def test_a_call_that_breaks_off_without_a_limit_is_unusable(text):
    assert read(text[: text.index("Brest") + 3]) == ("", "", [("tide", None)])


def test_functionary_speaks_to_all_and_then_to_its_tools():
    call = f">>>tide\n{ARGUMENTS}"
    assert read(f"all\nLet me look.{call}{call}<|eot_id|>") == ("", "Let me look.", [TIDE, TIDE])
    for text in ("tide", "tide\ntables", "all\nof them", f"{call} is how", ">>> 1 + 1\n2"):
        assert read(text) == ("", text, [])


@pytest.mark.parametrize("text", ["tide{2}", "tide{port: 0}", "tide{\\frac{1}{2}}", "tide\n{1, 2}"])
def test_a_tools_name_before_braces_that_hold_no_json_is_an_answer(text):
    assert read(text) == ("", text, [])


def test_minicpm_writes_markup_as_cdata():
    port = "a < b\n</param> &amp;"
    text = f'<function name="tide"><param name="port"><![CDATA[{port}]]></param></function>'
    assert read(text) == ("", "", [("tide", {"port": port})])


def test_markup_for_an_unknown_tool_is_a_call_that_the_model_is_told_about():
    assert read("[TOOL_CALLS]wind[ARGS]{}") == ("", "", [("wind", {})])


def test_an_invented_turn_after_a_bare_call_is_dropped():
    assert read(f"{JSON}<|eot_id|><|start_header_id|>ipython", "llama") == ("", "", [TIDE])


@pytest.mark.parametrize("dialect", MODES)
def test_the_cuts_between_pieces_change_nothing(dialect):
    rng = random.Random(str(dialect))
    small = [*"\n `\"'.<[{}", "word", "```", "<think>", "[THINK]", "<|channel>thought", "<|end|>"]
    small += ["<|channel|>final<|message|>", "<|channel|>analysis<|message|>", "<|return|>"]

    def piece():
        example = rng.choice(ALL)
        at = rng.randrange(len(example))
        return rng.choice([example, example, example[:at], example[at:], *rng.choices(small, k=4)])

    for _ in range(120):
        text = "".join(piece() for _ in range(rng.randrange(1, 6)))
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([2, 20, 200])))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        stop = rng.choice(["stop", "length"])
        # After reasoning no marker takes text back, so the preview must be right too.
        start = rng.choice(["<think></think>", "<|channel|>final<|message|>"])
        whole = assemble([start + text], dialect, stop=stop)
        assert assemble([start, *pieces], dialect, stop=stop) == whole, pieces


def test_text_that_was_held_back_comes_before_a_native_call():
    assembler = Assembler(None, TOOLS)
    assembler.deltas = []
    call = CallDelta(0, "a", "tide", ARGUMENTS)
    assembler.add([TextDelta("[1] Looking.\n"), call])
    assert assembler.deltas == [TextDelta("[1] Looking."), TextDelta("\n"), call]
    assert assembler.finish().text == "[1] Looking.\n"


def test_json_that_is_no_call_is_streamed_before_it_ends():
    assembler = Assembler(None, TOOLS)
    assembler.deltas = []
    text = '{"name": "Ada", "life": "' + "x" * 200
    assembler.add([TextDelta(text)])
    assert assembler.deltas == [TextDelta(text)]


@pytest.mark.parametrize("dialect", [None, "hermes", "gemma", "mistral", "gpt_oss"])
@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        ("[THINK]R[/THINK]A", "R", "A"),
        ("<|channel>thought\nR\n<channel|>A", "R", "A"),
        ("<|channel>thought\n<channel|><channel|>A", "", "A"),
        ("<|channel>thought\nR<channel|><|channel>thought\nS<channel|>A", "R\n\nS", "A"),
        ("A.\n[THINK]R[/THINK]B.", "R", "A.\nB."),
        ("<|channel>thought\nR<channel|>A.<channel|>", "R", "A."),
        ("<seed:think>R</seed:think>A", "R", "A"),
        ("<|channel|>final<|message|>A<|return|>", "", "A"),
        (
            "<|channel|>analysis<|message|>R<|end|><|start|>assistant<|channel|>final<|message|>A",
            "R",
            "A",
        ),
        ("<|start|>assistant<|channel|>final <|constrain|>json<|message|>{}<|end|>", "", "{}"),
        ("Mistral writes [THINK] and [/THINK].", "", "Mistral writes [THINK] and [/THINK]."),
        (
            "So:\n<|channel|>final<|message|>A<|end|>",
            "",
            "So:\n<|channel|>final<|message|>A<|end|>",
        ),
    ],
)
def test_every_familys_reasoning_markers_leave_the_answer(dialect, text, reasoning, content):
    assert read(text, dialect) == (reasoning, content, [])


@pytest.mark.parametrize(
    "end", ["[/THINK]", "<channel|>", "<|end|><|start|>assistant<|channel|>final<|message|>"]
)
def test_the_prompt_may_have_opened_the_reasoning(end):
    assert parse_reply(f"R.{end}A") == Message("assistant", "A", "R.")


@pytest.mark.parametrize("text", MARKED)
def test_a_call_ends_reasoning_that_was_never_closed(text):
    assert read(f"[THINK]I need the tide.\n{text}") == ("I need the tide.", "", [TIDE])
    assert read(f"[THINK]I need the tide.\n{text}", stop="length")[2] == []
    assert read(f"[THINK]I could write {text}")[2] == []


@pytest.mark.parametrize(
    "text",
    [
        f'<|tools_prefix|>[{{"tide": {ARGUMENTS}}}]<|tools_suffix|>',
        '<|open|>tools<|sep|><|open|>call tool="tide" index="1"<|sep|>'
        '<|open|>argument key="port" type="string"<|sep|>Brest<|close|>argument<|sep|>'
        '<|open|>argument key="days" type="number"<|sep|>12<|close|>argument<|sep|>'
        "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message",
        '<atem:function_calls><atem:invoke name="tide"><atem:parameter name="port">Brest'
        '</atem:parameter><atem:parameter name="days">12</atem:parameter></atem:invoke>'
        "</atem:function_calls>",
        "<|tool_calls|><|tool_call:begin|>a<|tool_call:name|>tide<|tool_call:args|>"
        f"{ARGUMENTS}<|tool_call:end|><|calls|>",
        f"<function_calls>\n{INVOKE}\n</function_calls>",
        "<tool_calls:opensource>\n<tool_call:opensource>tide<tool_sep:opensource>\n"
        "<arg_key:opensource>port</arg_key:opensource>\n"
        "<arg_value:opensource>Brest</arg_value:opensource>\n"
        "<arg_key:opensource>days</arg_key:opensource>\n"
        "<arg_value:opensource>12</arg_value:opensource>\n"
        "</tool_call:opensource>\n</tool_calls:opensource>",
        in_minimax_m3("<port>Brest", "</port>", "<days>12", "</days>"),
        f"<|message_sep|>\n\nfunction call<|role_sep|>\n{JSON}<|message_sep|>\n\n",
        INVOKE,
        f"<tool_call>{PYTHON}</tool_call>",
        f"<longcat_tool_call>\n{JSON}\n</longcat_tool_call>",
        f"<|action_start|><|plugin|>\n{JSON}<|action_end|>",
    ],
    ids=lambda text: text[:24],
)
def test_the_calls_of_further_families(text):
    assert read(text) == ("", "", [TIDE])


def test_nested_values_of_minimax_m3_are_neither_guessed_nor_the_answer():
    text = in_minimax_m3("<port>", "<item>Brest", "</item>", "</port>")
    assert read(text) == ("", "", [("tide", None)])


@pytest.mark.parametrize("after", ["\n\n<answer>Brest</answer>", "\nThe final answer is: yes"])
@pytest.mark.parametrize("tag", ["tools", "function_call", "tool_use"])
def test_in_a_dialect_a_call_in_the_wrong_tag_runs_although_an_answer_follows(tag, after):
    _, _, calls = read(f"<{tag}>\n{JSON}\n</{tag}>{after}", "hermes")
    assert calls == [TIDE]
