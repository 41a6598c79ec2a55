"""Users' filters, rewrites and masks, and what an edit makes stale."""

import json

import pytest
from msgspec.structs import replace

from agent_runtime.cli import _status_of
from agent_runtime.episodes.steps import ChildStep, End, View
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, Native, Setup, Timing, Tokens, ToolCall
from agent_runtime.store.reader import StoreReader
from agent_runtime.training import export_run, import_run, rewrite_episode, rewrite_text
from tests.support.stored_runs import DONE, TOOLS, Exported, reply, result, step, stored, user

IDS = Tokens(prompt_ids=(1, 2), output_ids=(3,), logprobs=(-0.5,))
SIGNED = Native("anthropic", [{"type": "thinking", "thinking": "Paris?", "signature": "c2ln"}])


def with_turn(message, **changes):
    return replace(message, turn=replace(message.turn, **changes))


def delegating(*child_steps):
    call = ToolCall("search", {"query": "ask"}, "c1")
    inner = [ChildStep("c1", each, 0) for each in (*child_steps, DONE)]
    return [user(), reply("", "", [call]), *inner, result(call, "Found"), reply("A")]


def replacing(old, new):
    def rewrite(episode):
        return [replace(m, content=m.text.replace(old, new)) for m in episode.messages]

    return rewrite


@pytest.fixture
def paris(tmp_path):
    last = with_turn(reply("Paris", tokens=IDS, native=SIGNED), raw_text="Paris", raw_reply="Paris")
    steps = [user(), last, End("completed", "answer", "Paris")]
    return stored(tmp_path, {"steps": steps, "score": 1})


def in_rome(episode):
    return rewrite_text(episode, lambda text: text.replace("Paris", "Rome"))


def in_place(episode):
    episode.messages[1] = replace(episode.messages[1], content="Rome")
    return episode


def made_anew(episode):
    return [episode.messages[0], Message("assistant", "Rome")]


@pytest.mark.parametrize("rewrite", [replacing("Paris", "Rome"), in_place, made_anew])
def test_no_copy_of_an_edited_reply_survives(paris, rewrite):
    files = {path: path.read_bytes() for path in paris.iterdir() if path.is_file()}
    for format in ("episodes", "atif", "messages"):
        text = Exported(paris, format, rewrite=rewrite).path.read_text()
        assert "Rome" in text
        assert not [copy for copy in ("Paris", "c2ln", "-0.5") if copy in text]
    [record] = Exported(paris, "episodes", rewrite=rewrite).rows
    assert (record["answer"], record["scores"]) == ("Rome", {})
    rows = Exported(paris, "messages", rewrite=rewrite, min_score=1)
    assert (rows.weights, rows.rows[0]["score"]) == ([[1]], None)
    assert files and all(path.read_bytes() == data for path, data in files.items())


def test_ids_go_with_an_edit_before_them_and_stay_without_one(paris):
    assert Exported(paris, "rl", rewrite=replacing("Q", "X")).reasons == {"e0": "no token ids"}
    same = Exported(paris, "rl", rewrite=replacing("absent", "X")).rows
    assert same == Exported(paris, "rl").rows != []


@pytest.mark.parametrize(
    ("last", "end"),
    [
        (reply("Bye", "Hm"), End("completed", "ended", "Paris")),
        (
            with_turn(reply("Wait. Paris", "Hm"), commentary=("Wait.",)),
            End("completed", "answer", "Paris"),
        ),
        (
            reply("", "Hm", [ToolCall("search", {"query": "Paris"}, "c")]),
            End("completed", "ended", "Paris"),
        ),
    ],
)
def test_an_answer_and_its_score_stay_unless_the_answer_is_edited(tmp_path, last, end):
    run = stored(tmp_path, {"steps": [user(), last, end], "score": 1})

    def outcome(rewrite):
        [record] = Exported(run, "episodes", rewrite=rewrite).rows
        return record["answer"], record["scores"]

    def answering(**changes):
        return lambda episode: [user(), replace(episode.messages[1], **changes)]

    assert outcome(answering(reasoning="")) == ("Paris", {"right": 1})
    assert outcome(in_rome) == ("Rome", {"right": 1})
    if last.tool_calls:
        other = (ToolCall("search", {"query": "Oslo"}, "c"),)
        assert outcome(answering(tool_calls=other)) == (None, {})
    else:
        assert outcome(answering(content="Oslo")) == ("Oslo", {})


def test_a_rewritten_record_imports(paris, tmp_path):
    path = Exported(paris, "episodes", rewrite=in_rome).path
    [episode] = import_run(path, out=tmp_path / "again").run
    assert (episode.answer, episode.scores) == ("Rome", {"right": 1})


def test_arguments_that_are_edited_in_place_lose_their_raw_text(tmp_path):
    def rewrite(episode):
        episode.messages[1].tool_calls[0].arguments["query"] = "new"
        return episode

    run = stored(tmp_path, [user(), *step("c", "old", raw="{'query': 'old'}", repairs=("quotes",))])
    assert "old" not in Exported(run, "episodes", rewrite=rewrite).path.read_text()
    assert Exported(run, "episodes", rewrite=rewrite, max_repairs=0).rows == []


@pytest.mark.parametrize(
    ("rewrite", "options", "reason"),
    [
        (replacing("A", "<|im_end|>"), {}, "control token"),
        (replacing("A", "A" * 99), {"max_chars": 50}, "above --max-chars"),
        (lambda e: [m for m in e.messages if m.role != "tool"], {}, "broken by a rewrite"),
        (lambda e: [m for m in e.messages if not m.tool_calls], {}, "broken by a rewrite"),
        (lambda e: e.messages[:1], {}, "no turn to train on"),
        (lambda e: [], {}, "broken by a rewrite"),
    ],
)
def test_what_comes_out_is_checked(tmp_path, rewrite, options, reason):
    run = stored(tmp_path, [user(), *step("c"), reply("A")])
    assert Exported(run, "messages", rewrite=rewrite, **options).reasons == {"e0": reason}


def test_a_rewrite_lifts_no_refusal_and_no_mask(tmp_path):
    searched = Native("anthropic", [{"type": "web_search_tool_result"}])
    passage = "which river runs through the old town of this city"
    (tmp_path / "test.jsonl").write_text(json.dumps({"prompt": passage}))
    run = stored(
        tmp_path,
        [user(), reply("A", native=searched)],
        [user(), reply("A", stop="length")],
        [user(passage), reply("A")],
    )

    def rewrite(episode):
        last = episode.messages[1]
        return [user("New"), replace(last, content="B", turn=None)]

    done = Exported(run, "messages", rewrite=rewrite, decontaminate=tmp_path / "test.jsonl")
    reasons = ["content that no format holds", "no turn to train on", "contaminated"]
    assert [done.reasons[id] for id in ("e0", "e1", "e2")] == reasons


def test_views_follow_their_messages_and_examples_are_not_trained(tmp_path):
    view = View(dropped_before=3, placeholder="-")
    steps = [user(), *step("a", found="FIRST"), *step("b", found="SECOND"), view, reply("A")]
    opening = [Message("system", "S"), user("Example"), Message("assistant", "Shown")]
    run = stored(tmp_path, steps)
    done = Exported(run, "messages", rewrite=lambda episode: [*opening, *episode.messages])
    assert done.weights == [[0, 1, 1], [0, 0, 0, 1]]
    plain = Exported(run, "messages")
    assert [row["messages"][3:] for row in done.rows] == [row["messages"] for row in plain.rows]


def test_tools_can_be_replaced_without_touching_the_next_episode(tmp_path):
    setup = Setup(model="m", protocol="chat", dialect=None, params={}, tools=TOOLS)
    run = stored(tmp_path, *[[user(), reply("A", setup=setup)]] * 2)

    def rewrite(episode):
        episode.tools[0].parameters["required"].append(episode.id)
        return rewrite_episode(episode, tools=episode.tools[:1])

    rows = Exported(run, "messages", rewrite=rewrite).rows
    required = [[tool["function"]["parameters"]["required"] for tool in r["tools"]] for r in rows]
    assert required == [[["e0"]], [["e1"]]]


def test_a_prefix_that_forks_share_is_trained_once_if_only_one_is_edited(tmp_path):
    asked, found = step("a")
    shared = [user(), with_turn(asked, timing=Timing(e2el=0.25), raw_text="x"), found]
    run = stored(tmp_path, *({"task": "t", "steps": [*shared, reply(text)]} for text in "AB"))
    assert Exported(run, "messages", rewrite=replacing("B", "C")).weights == [[1, 1], [0, 1]]


def test_functions_and_limits_reach_subagents(tmp_path):
    failing = delegating(user("Go"), *step("s", found="DOWN", is_error=True), reply("Guess"))
    run = stored(tmp_path, failing, delegating(user("Go"), reply("Sure")))

    def is_clean(episode):
        return not any(m.is_error for each in episode.walk() for m in each.messages)

    assert Exported(run, "messages", subagents=True, filter=is_clean).episodes == ["e1", "e1.1"]
    for format, options in (("messages", {"subagents": True}), ("atif", {}), ("episodes", {})):
        assert "DOWN" not in Exported(run, format, max_tool_errors=0, **options).path.read_text()
        text = Exported(run, format, rewrite=replacing("DOWN", "UP"), **options).path.read_text()
        assert "UP" in text and "DOWN" not in text
    guesses = lambda episode, index: episode.messages[index].text == "Guess"  # noqa: E731
    masked = Exported(run, "messages", subagents=True, mask=guesses)
    assert "Guess" not in masked.path.read_text() and masked.counts["turns masked: <lambda>"] == 1


def test_a_mask_adds_to_the_default_kinds(tmp_path):
    bad = step("a", name="absent", is_error=True)
    run = stored(tmp_path, [user(), *bad, *step("b"), reply("A")])
    second = lambda episode, index: index == 3  # noqa: E731
    assert Exported(run, "messages", mask=second).weights == [[0, 0, 1]]
    assert Exported(run, "messages", mask=["none", second]).weights == [[1, 0, 1]]


FUNCTIONS = """
def fails(episode, index=None):
    if episode.id == "e1":
        raise KeyError("lost")
    return True if index is None else False

def fails_to_rewrite(episode):
    return fails(episode) and episode

def chatty(episode):
    print("Looking")
    return episode

def forgets(episode, index=None):
    pass

def wrong_type(episode):
    from agent_runtime import Message
    return [Message("user", 5)]
"""


@pytest.mark.parametrize(
    ("flag", "name", "said"),
    [
        ("--filter", "fails", "episode e1"),
        ("--mask", "fails", "episode e1"),
        ("--rewrite", "fails_to_rewrite", "episode e1"),
        ("--mask", "forgets", "returned None"),
        ("--rewrite", "forgets", "returned None"),
        ("--rewrite", "wrong_type", "no episode can hold"),
        ("--rewrite", "forget", "Did you mean 'forgets'?"),
    ],
)
def test_a_faulty_function_stops_the_export_and_leaves_nothing(tmp_path, capfd, flag, name, said):
    run = stored(tmp_path, *[[user(), reply("A")]] * 2)
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    out = tmp_path / "data" / "train.jsonl"
    export_run(run, out=out, format="messages", card=True)
    files = {path: path.read_bytes() for path in out.parent.iterdir()}
    command = ["export", str(run), "--format", "messages", flag, f"{tmp_path}/mine.py:{name}"]
    for more in ([], ["--out", str(out)]):
        assert _status_of([*command, *more]) == 2
        printed = capfd.readouterr()
        assert printed.out == "" and said in printed.err
    assert {path: path.read_bytes() for path in out.parent.iterdir()} == files


def test_what_a_function_prints_is_no_row(paris, tmp_path, capfd):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    assert _status_of(["export", str(paris), "--rewrite", f"{tmp_path}/mine.py:chatty"]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["answer"] == "Paris" and "Looking" in printed.err


def test_a_rewrite_must_be_a_function(paris):
    with pytest.raises(UsageError, match="rewrite must be FILE"):
        export_run(paris, dry_run=True, rewrite="redakt")


def test_a_message_that_was_left_out_is_the_same_one_after_a_rewrite(tmp_path):
    run = stored(tmp_path, [user("HUGE"), user("Sorry."), View(left_out=(0,)), reply("A")])
    system = Message("system", "S")
    [row] = Exported(run, "messages", rewrite=lambda episode: [system, *episode.messages]).rows
    shown = [message["content"] for message in row["messages"]]
    assert shown[0] == "S" and "left out" in shown[1] and shown[2:] == ["Sorry.", "A"]


def anew(*texts):
    """A rewrite that gives a conversation of these texts, which keeps none of the turns."""
    roles = ["user", "assistant"] * len(texts)
    return lambda _: [Message(role, text) for role, text in zip(roles, texts, strict=False)]


@pytest.mark.parametrize(
    ("rewrite", "weights"),
    [
        (anew("Q1", "cut"), []),
        (anew("Q1", "Cut."), []),
        (anew("q1", "cut"), []),
        (anew("q2", "Whole."), [[1]]),
        (anew("Q1", "Cut.", "q2", "Whole.", "q3", "More."), [[0, 1, 1]]),
        (anew("Example", "Shown", "q1", "Cut.", "q2", "Whole."), [[0, 0, 1]]),
    ],
)
def test_a_reply_that_is_made_anew_keeps_its_own_mask(tmp_path, rewrite, weights):
    run = stored(tmp_path, [user("Q1"), reply("cut", stop="length"), user("Q2"), reply("whole")])
    assert Exported(run, "messages", rewrite=rewrite).weights == weights


@pytest.mark.parametrize("format", ["tasks", "trl-tasks", "episodes", "atif"])
@pytest.mark.parametrize(
    "asking", [{"prompt": "Ask Ann"}, {"messages": [{"role": "user", "content": "Ask Ann"}]}]
)
def test_a_task_follows_its_edited_prompt(tmp_path, format, asking):
    run = stored(tmp_path, {"task": {"id": "t", **asking}, "steps": [user("Ask Ann"), reply("A")]})
    text = Exported(run, format, rewrite=replacing("Ann", "them")).path.read_text()
    assert "Ask them" in text and "Ann" not in text


def calls_renamed(episode):
    return [
        replace(m, tool_calls=tuple(replace(call, name="find") for call in m.tool_calls))
        for m in episode.messages
    ]


def tools_renamed(episode):
    return rewrite_episode(episode, tools=[replace(episode.tools[0], name="find")])


@pytest.mark.parametrize(
    ("rewrite", "weights"),
    [
        (calls_renamed, [0, 1]),
        (tools_renamed, [0, 1]),
        ([calls_renamed, tools_renamed], [1, 1]),
        (lambda episode: rewrite_episode(episode, tools=[]), [1, 1]),
        ("redact", [0, 1]),  # which puts text where a number must be
    ],
)
def test_a_call_that_no_longer_fits_its_tool_is_not_trained(tmp_path, rewrite, weights):
    run = stored(tmp_path, [user(), *step("c", arguments={"limit": 4111111111111111}), reply("A")])
    assert Exported(run, "messages", rewrite=rewrite).weights == [weights]


def test_columns_describe_the_calls_that_are_written(tmp_path):
    run = stored(tmp_path, [user(), *step("a", is_error=True), *step("b"), reply("A")])

    def columns(**options):
        names = ["tool", "tool_calls", "tool_errors"]
        [row] = Exported(run, "messages", column=names, **options).rows
        return [row[name] for name in names]

    assert columns() == [["search"], 2, 1]
    without_the_error = lambda episode: [episode.messages[0], *episode.messages[3:]]  # noqa: E731
    assert columns(rewrite=[without_the_error, calls_renamed]) == [["find"], 1, 0]


def test_a_filter_cannot_change_the_tools_that_are_written(tmp_path):
    run = stored(tmp_path, [user(), reply("A")])
    rows = Exported(run, "messages", filter=lambda e: not e.tools[0].parameters.clear()).rows
    assert rows == Exported(run, "messages").rows


def test_an_episode_that_fails_a_condition_is_never_decoded(paris, monkeypatch):
    monkeypatch.delattr(StoreReader, "decoded_steps")
    assert Exported(paris, "messages", where="score = 0").reasons == {"e0": "fails score = 0"}
