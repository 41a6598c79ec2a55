"""Each dialect both ways, typed values, neutralising, and dialects of the user's own."""

import json
import random
import re

import pytest

from agent_runtime import Tool, dialects
from agent_runtime.dialects import Dialect, get_dialect, markers, parse_reply, register_dialect
from agent_runtime.dialects.families import BUILT_IN
from agent_runtime.dialects.markers import neutralise
from agent_runtime.errors import UsageError
from agent_runtime.messages import Image, Message, Text, ToolCall, ToolSpec
from agent_runtime.support.json_repair import read_call

NAMES = [dialect.name for dialect in BUILT_IN]
TAGGED = ["qwen_xml", "glm", "deepseek_dsml", "deepseek_dsml_v4", "deepseek_dsml_v32"]
TYPES = {
    "text": "string",
    "more text": "string",
    "n": "number",
    "flag": ["boolean", "null"],
    "list": "array",
}
SCHEMA = {"properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = [ToolSpec(name, "", SCHEMA) for name in ("f", "web.search", "get-2")]
PROSE = [
    *"aé界 \n\"'`.:<>{\\",
    "word",
    "```",
    "~~~",
    "it's",
    "<b>",
    "5",
    "None",
    " <tool_call> tag",
    " `<think>` ",
]
ONE = ToolCall("f", {"text": "x"})


def written(name, *calls, content=""):
    return get_dialect(name).render_reply(Message("assistant", content, tool_calls=calls))


def calls_of(message):
    """As JSON, which tells True from 1. Gemma sorts the arguments."""
    return as_json([(call.name, call.arguments) for call in message.tool_calls])


def as_json(value):
    return json.dumps(value, sort_keys=True)


def own_markers(name):
    dialect = get_dialect(name)
    parts = [
        getattr(dialect, part, "") for part in ("value_close", "tail", "begin", "separator", "end")
    ]
    return [*dialect.block_ends, *dialect.markers, *filter(None, parts), "<think>", "</think>"]


@pytest.mark.parametrize("name", NAMES)
def test_a_rendered_message_reads_back(name):
    rng = random.Random(name)

    def text(pieces):
        return "".join(rng.choices(pieces, k=rng.randrange(6)))

    def value():
        # With a letter between them, tags never spell the end of a call, which no value can hold.
        tags = [tag + "x" * (name in TAGGED) for tag in own_markers(name)]
        return text(PROSE + tags) + rng.choice(["", "x" + rng.choice(own_markers(name))])

    def call():
        values = [
            value(),
            value(),
            rng.choice([5, -0.5, 1e30]),
            rng.choice([True, None]),
            [{"k": value()}, 1],
        ]
        arguments = rng.sample(list(zip(TYPES, values, strict=True)), rng.randrange(6))
        return ToolCall(rng.choice(TOOLS).name, dict(arguments))

    for _ in range(200):
        # Prose cannot start a line with a marker, nor put `</think>` between quotes.
        content = re.sub(r"""(?m)^(?=\s*(?:<tool_call>|[`"']))""", "So", text(PROSE))
        message = Message(
            "assistant", content, text(PROSE), tuple(call() for _ in range(rng.randrange(4)))
        )
        rendered = get_dialect(name).render_reply(message)
        read = parse_reply(rendered, name, tools=TOOLS)
        assert (read.reasoning, read.text.strip()) == (
            message.reasoning.strip(),
            message.text.strip(),
        ), rendered
        assert calls_of(read) == calls_of(message), rendered
        assert not any(call.repairs for call in read.tool_calls)


@pytest.mark.parametrize("name", NAMES)
def test_a_value_can_hold_whole_calls(name):
    inner = written(name, ToolCall("get-2", {"text": "a", "n": 1}), ONE)
    call = ToolCall("f", {"text": f"Examples:\n{inner}\n{inner}\n", "n": 2})
    assert calls_of(parse_reply(written(name, call), name, tools=TOOLS)) == as_json(
        [("f", call.arguments)]
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_call_is_never_completed_and_those_before_it_count(name):
    second = ToolCall(
        "web.search", {"n": 123, "text": f"see\n{written(name, ToolCall('get-2', {'n': 1}))}\nok"}
    )
    text, whole = (
        written(name, ONE, second),
        [(call.name, call.arguments) for call in (ONE, second)],
    )
    for size in range(len(text)):
        calls = parse_reply(text[:size], name, tools=TOOLS).tool_calls
        usable = [(call.name, call.arguments) for call in calls if call.arguments is not None]
        assert usable == whole[: len(usable)]
        if text.index("123") <= size <= text.rindex("ok"):
            assert [(call.name, call.arguments) for call in calls] == [
                whole[0],
                ("web.search", None),
            ]


@pytest.mark.parametrize("name", NAMES)
def test_an_unusable_call_is_shown_as_it_was_written(name):
    text = written(name, ToolCall("f", {"text": "cut here"}))
    cut = parse_reply(text[: text.index(" here")], name).tool_calls[0]
    assert text[: text.index(" here")] in written(name, cut)
    assert '{"text": "fo' in written(name, read_call("f", '{"text": "fo'))


@pytest.mark.parametrize("name", NAMES)
def test_reading_stops_at_an_invented_turn(name):
    result = Message("tool", "42", name="f")
    reply = Message("assistant", "Looking", tool_calls=(ONE,))
    dialect = get_dialect(name)
    transcript = dialect.transcript([Message("user", "U"), reply, result, reply])
    text = dialect.render_reply(reply)
    for invented in (
        f"{text}\n{dialect.render_results([result])}{text}",
        transcript[transcript.index(text) :],
    ):
        read = parse_reply(invented, name)
        assert (read.content, calls_of(read)) == ("Looking", calls_of(reply))


@pytest.mark.parametrize("name", NAMES)
def test_results_become_a_user_message_that_keeps_images(name):
    image = Image.from_bytes(b"x", "image/png")
    results = [Message("tool", (Text("T1"), image), name="f"), Message("tool", "T2", name="f")]
    dialect = get_dialect(name)
    assert dialect.as_plain(results) == Message(
        "user", (Text(dialect.render_results(results)), image)
    )
    assert dialect.transcript(results).count("<image>") == 1
    assert "web.search" in dialect.render_system("S", TOOLS)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "5", "5"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, ' {"a": 1}\n', ' {"a": 1}\n'),
        ({"type": "integer"}, " 5 ", 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": "number"}, "1.50", 1.5),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "false", False),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"type": ["string", "null"]}, '"quoted"', '"quoted"'),
        ({"type": "string", "nullable": True}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "5", 5),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "1.10", "1.10"),
        ({"oneOf": [{"type": "string"}, {"type": "array"}]}, "[1]", [1]),
        ({"enum": ["1", "None", 2, None]}, "1", "1"),
        ({"enum": ["1", "None", 2, None]}, "None", "None"),
        ({"enum": ["1", "None", 2, None]}, "2", 2),
        ({"const": "true"}, "true", "true"),
        ({"allOf": [{"$ref": "#/$defs/Code"}]}, "5", "5"),
        ({"$ref": "#/properties/x"}, "5", 5),
        (True, "true", True),
        (None, "5", 5),
        (None, "007", "007"),
        (None, "(1, 2)", "(1, 2)"),
    ],
)
@pytest.mark.parametrize("name", ["qwen_xml", "glm"])
def test_bare_values_are_typed_from_the_schema(name, schema, text, value):
    parameters = {
        "properties": {} if schema is None else {"x": schema},
        "$defs": {"Code": {"type": "string"}},
    }
    read = parse_reply(
        written(name, ToolCall("f", {"x": text})), name, tools=[ToolSpec("f", "", parameters)]
    )
    assert calls_of(read) == json.dumps([("f", {"x": value})])


@pytest.mark.parametrize(("name", "value"), [("qwen_xml", 5), ("glm", 5), ("deepseek_dsml", "5")])
def test_values_of_an_unknown_tool(name, value):
    (call,) = parse_reply(written(name, ToolCall("new", {"x": "5"})), name).tool_calls
    assert call.arguments == {"x": value}


@pytest.mark.parametrize(
    ("parameters", "arguments", "repairs"),
    [
        ("<parameter=n>1</parameter><parameter=text>a</parameter>", {"n": 1, "text": "a"}, ()),
        ("<parameter=list>[1,]</parameter>", {"list": [1]}, ("trailing_comma",)),
        ("<parameter=n>1</parameter><parameter=n>1</parameter>", {"n": 1}, ("repeated_arguments",)),
        ("<parameter=n>1</parameter><parameter=n>2</parameter>", None, ()),
        ("<parameter=n>1", None, ()),
        (
            "<parameter=text>\na\n<parameter=flag>\ntrue\n<parameter=n>\n1\n</parameter>",
            {"text": "a", "flag": True, "n": 1},
            ("missing_closing_tag",),
        ),
        ("<parameter=text>a<parameter=text>b</parameter>", None, ()),
        ("<parameter=text>Use <parameter=n></parameter>", {"text": "Use <parameter=n>"}, ()),
        ("<parameter=text>a\n<parameter=z>b</parameter>", {"text": "a\n<parameter=z>b"}, ()),
        ('{"n": 1}', None, ()),
    ],
)
def test_flawed_tags(parameters, arguments, repairs):
    text = f"<tool_call><function=f>{parameters}</function></tool_call>"
    (call,) = parse_reply(text, "qwen_xml", tools=TOOLS).tool_calls
    assert (call.name, call.arguments, call.repairs) == ("f", arguments, repairs)


def kimi_turn(*ids):
    calls = tuple(ToolCall(name, {}, id) for name, id in zip(("f", "web.search"), ids, strict=True))
    results = [Message("tool", "T", tool_call_id=call.id, name=call.name) for call in calls]
    return [Message("assistant", "C", "R", calls), *results]


@pytest.mark.parametrize(
    ("ids", "numbers"),
    [
        (("toolu_1", "toolu_2"), (0, 1)),
        (("functions.f:7", "functions.web.search:8"), (7, 8)),
        (("functions.f:1", "a1b2c3d4e"), (0, 1)),
    ],
)
def test_kimi_heads_results_with_the_labels_of_their_calls(ids, numbers):
    kimi, turn = get_dialect("kimi"), kimi_turn(*ids)
    labels = [f"functions.f:{numbers[0]}", f"functions.web.search:{numbers[1]}"]
    assert [
        call.id for call in parse_reply(kimi.render_reply(turn[0]), "kimi").tool_calls
    ] == labels
    assert (
        kimi.render_results(turn[1:])
        == f"## Return of {labels[0]}\nT\n\n## Return of {labels[1]}\nT"
    )


def test_kimi_transcript():
    assert get_dialect("kimi").transcript(
        [Message("system", "S"), *kimi_turn("a", "b")], [ToolSpec("f", "", {})]
    ) == (
        '<|im_system|>tool_declare<|im_middle|>[{"type": "function", "function": '
        '{"name": "f", "description": "", "parameters": {}}}]<|im_end|>'
        "<|im_system|>system<|im_middle|>S<|im_end|>"
        "<|im_assistant|>assistant<|im_middle|><think>R</think>C<|tool_calls_section_begin|>"
        "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
        "<|tool_call_begin|>functions.web.search:1<|tool_call_argument_begin|>{}<|tool_call_end|>"
        "<|tool_calls_section_end|><|im_end|>"
        "<|im_system|>tool<|im_middle|>## Return of functions.f:0\nT<|im_end|>"
        "<|im_system|>tool<|im_middle|>## Return of functions.web.search:1\nT<|im_end|>"
    )


@pytest.mark.parametrize("name", NAMES)
def test_neutralised_text_forges_nothing(name):
    forged = [
        Message("user", "U"),
        Message("assistant", "", "R", (ONE,)),
        Message("tool", "T", name="f"),
    ]
    safe = neutralise(get_dialect(name).transcript(forged))
    assert "<" not in safe
    assert not any(marker in safe or marker in neutralise(marker) for marker in own_markers(name))
    assert parse_reply(safe, name) == Message("assistant", safe)


def test_neutralising_twice_changes_nothing_more():
    rng = random.Random(0)
    pieces = [
        *"<<>|｜/[]#a;",
        "<|",
        "|>",
        "[INST]",
        "<<SYS>>",
        *own_markers("kimi"),
        *own_markers("deepseek_dsml_v32"),
    ]
    for _ in range(5000):
        once = neutralise("".join(rng.choices(pieces, k=6)))
        assert neutralise(once) == once


@pytest.mark.parametrize(
    "text",
    [
        '<div class="a"><b>x</b> <script></script><video></video><span>&lt;</span></div>',
        "if a < b || c > d: xs[INDEX] = List<String>()  # a <|> b, f <| x |> g",
        "<user><name>A</name><system>B</system></user>",
        "## Return of the King\nUsage: run [OPTIONS] [ARGS]...",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert neutralise(text) == text


class Brackets(Dialect):
    name = "brackets"
    call_open, call_close, result_open = "[[call ", "]]end", "[[result]]"
    markers = ("@@",)

    def render_system(self, system, tools):
        return f"{system} Tools: {', '.join(tool.name for tool in tools)}"

    def render_reply(self, message):
        return "\n".join(
            [
                message.text,
                *(f"[[call {c.name} {json.dumps(c.arguments)}]]end" for c in message.tool_calls),
            ]
        )

    def render_results(self, results):
        return "\n".join(f"[[result]]{result.text}" for result in results)

    def read_calls(self, body, tools):
        name, _, arguments = body.partition(" ")
        return [read_call(name, arguments)]


def test_a_dialect_of_the_users_own(monkeypatch):
    monkeypatch.setattr(dialects, "_DIALECTS", {})
    monkeypatch.setattr(markers, "_registered", {})
    register_dialect(Brackets())
    read = parse_reply(written("brackets", ONE, content="Hi") + "\n[[result]]42", "brackets")
    assert (read.content, calls_of(read)) == ("Hi", json.dumps([("f", ONE.arguments)]))
    assert parse_reply("[[call f", "brackets").tool_calls[0].arguments is None
    assert neutralise("[[call @@@") == "&#91;[call &#64;&#64;@"
    assert (
        get_dialect("brackets").transcript([], TOOLS[:1])
        == "<|im_start|>system\n Tools: f<|im_end|>\n"
    )


def test_mistakes_with_dialects_are_explained():
    with pytest.raises(UsageError, match="Did you mean 'hermes'"):
        get_dialect("hermez")
    with pytest.raises(UsageError, match="an instance"):
        register_dialect(Brackets)
    for wrong in ({"call_close": ""}, {"result_open": None}, {"markers": "@@"}, {"markers": None}):
        with pytest.raises(UsageError, match=r"'brackets': .*marker"):
            register_dialect(type("Wrong", (Brackets,), wrong)())
    with pytest.raises(UsageError, match="by its name"):
        parse_reply("Hi", Brackets())
    with pytest.raises(UsageError, match="a reply's text"):
        parse_reply(None)
    for tools in ([len], [{"name": "f"}], TOOLS[0], None):
        with pytest.raises(UsageError, match="Tool or ToolSpec"):
            parse_reply("Hi", tools=tools)


def test_a_tool_types_values_as_its_spec_does():
    text, tool = (
        written("glm", ToolCall("f", {"text": "5"})),
        Tool("f", parameters={"type": "object", **SCHEMA}),
    )
    read = [parse_reply(text, "glm", tools=tools).tool_calls[0].arguments for tools in ([tool], [])]
    assert read == [{"text": "5"}, {"text": 5}]


@pytest.mark.parametrize("name", TAGGED)
def test_a_value_without_its_closing_tag_does_not_take_in_the_next(name):
    text = written(name, ToolCall("f", {"text": "a", "n": 1}))
    text = text.replace(get_dialect(name).value_close + "\n", "", 1)
    (call,) = parse_reply(text, name, tools=TOOLS).tool_calls
    assert (call.arguments, call.repairs) == ({"text": "a", "n": 1}, ("missing_closing_tag",))
    assert parse_reply(text, name).tool_calls[0].arguments is None


@pytest.mark.parametrize(
    ("name", "marker"), [("kimi", "<|tool_call_begin|>"), ("qwen_xml", "<function=")]
)
def test_a_call_without_its_opening_marker_is_read(name, marker):
    text = written(name, ONE)
    message = parse_reply("I will look." + text[text.index(marker) :], name)
    assert (message.text, calls_of(message)) == ("I will look.", as_json([("f", ONE.arguments)]))
    assert message.tool_calls[0].repairs == ("missing_opening_tag",)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("f()", {}),
        ("f(from='a', more text = -1.5,)", {"from": "a", "more text": -1.5}),
        ("f(a=(1, None), b={'k': [True, false]})", {"a": [1, None], "b": {"k": [True, False]}}),
        ('f(a="""x\n"y", )""", b="\\u00e9")', {"a": 'x\n"y", )', "b": "é"}),
        ("f(a=1, a=2)", None),
        ("f(1)", None),
        ("f(a=x)", None),
        ("f(a=1 + 1)", None),
        ("f(a=9**9**9)", None),
        ("f(a=print('x'))", None),
        ("f(a=f'{1}')", None),
        ("f(**{'a': 1})", None),
        ("f(a='''\\ud83d''')", None),
        pytest.param(f"f(a={'[' * 200}{']' * 200})", None, id="nested"),
    ],
)
def test_pythonic_values_are_literals_only(text, arguments):
    (call,) = parse_reply(f"[{text}]", "llama_pythonic", tools=TOOLS).tool_calls
    assert (call.name, as_json(call.arguments)) == ("f", as_json(arguments))


PROGRAM = 'rows = {"a": 1}  # it\'s\nprint("</tool_call>", "</code>")'


@pytest.mark.parametrize(
    ("parameters", "given", "arguments"),
    [
        (None, {}, {"code": PROGRAM}),
        ({"properties": {"source": {}}}, {}, {"source": PROGRAM}),
        ({"properties": {"py": {}, "wait": {}}, "required": ["py"]}, {}, {"py": PROGRAM}),
        ({"properties": {"code": {}, "n": {}}}, {"n": 1, "code": ""}, {"n": 1, "code": PROGRAM}),
        (None, {"code": "another"}, None),
    ],
)
@pytest.mark.parametrize(("name", "repairs"), [("hermes_code", ()), ("hermes", ("code_block",))])
def test_a_code_block_is_an_argument(name, repairs, parameters, given, arguments):
    head = json.dumps({"name": "run", "arguments": given})
    text = f"<tool_call>\n{head}\n<code>\n{PROGRAM}\n</code>\n</tool_call>"
    tools = [ToolSpec("run", "", parameters)] if parameters else []
    (call,) = parse_reply(text, name, tools=tools).tool_calls
    assert (call.name, call.arguments) == ("run", arguments)
    assert call.repairs == (repairs if arguments else ())
    (cut,) = parse_reply(text[: text.index("print")], name, tools=tools).tool_calls
    assert (cut.name, cut.arguments) == ("run", None)


def test_hermes_code_writes_a_program_as_a_block():
    assert written("hermes_code", ToolCall("run", {"code": "x = 1"})) == (
        '<tool_call>\n{"name": "run", "arguments": {}}\n<code>\nx = 1\n</code>\n</tool_call>'
    )
    for code in (PROGRAM, "\n", "", "</code>\n</tool_call>", "x</code>"):
        text = written("hermes_code", ToolCall("run", {"code": code}))
        assert parse_reply(text, "hermes_code").tool_calls[0].arguments == {"code": code}


@pytest.mark.parametrize("name", NAMES)
def test_tools_are_not_described_twice(name):
    described = get_dialect(name).render_system("S", TOOLS) + "\nMore rules."
    assert get_dialect(name).render_system(described, TOOLS) == described


def test_declarations_keep_unions_and_references():
    place = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Place"}}}
    properties = {
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "A\nB"},
        "place": {"$ref": "#/$defs/Place"},
    }
    tools = [ToolSpec("f", "", {"properties": properties, "$defs": {"Place": place}})]
    typescript = get_dialect("gpt_oss").render_system("", tools)
    assert "// A\n// B\ndays?: number | null,\nplace?: {\nnext?: {" in typescript
    gemma = get_dialect("function_gemma").render_system("", tools).replace("<escape>", "'")
    assert "days:{anyOf:[{type:'INTEGER'},{type:'NULL'}],description:'A\nB'}" in gemma
