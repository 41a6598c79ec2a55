"""An export is edited and imported: the edit takes effect, and no stale copy survives it."""

import contextlib
import json
import shutil

import pytest
from msgspec.structs import replace

from agent_runtime import Run, UsageError
from agent_runtime.episodes.steps import ChildStep, End, View
from agent_runtime.messages import Native, Tokens, ToolCall, Usage
from agent_runtime.store.jsonl import JsonlFile
from agent_runtime.store.writer import StoreWriter
from agent_runtime.training import import_run
from tests.support.format_samples import STORED
from tests.support.stored_runs import CHATML, DONE, Exported, reply, result, step, stored, user

CALL = ToolCall("search", {"query": "old"}, "a", raw="{'query': 'old'}", repairs=("quotes",))
RECORDS = ["episodes", "atif"]


def sampled(text, shared, calls=()):
    """A turn with every kind of copy."""
    tokens = Tokens(shared=shared, prompt_ids=(1,), output_ids=(2,), logprobs=(-1.0,))
    native = Native("teacher/messages", [{"type": "text", "text": text}])
    message = reply(text, calls=calls, tokens=tokens, native=native, usage=Usage(cost=1.0))
    turn = replace(message.turn, raw_text=text, raw_reply=text, output_chars=len(text))
    return replace(message, turn=turn)


@pytest.fixture
def run(tmp_path):
    steps = [user("Ask"), sampled("First", 0, [CALL]), result(CALL, "Found"), sampled("42", 2)]
    return stored(tmp_path, {"steps": [*steps, End("completed", "answer", "42")], "score": 1})


@pytest.fixture
def edited(tmp_path):
    """Imports a run's export after a change to its one row."""

    def edited(run, format, change, **options):
        [row] = Exported(run, format, **options).rows
        row = change(row) or row
        (tmp_path / "edited.jsonl").write_text(json.dumps(row, sort_keys=True))
        [episode] = import_run(tmp_path / "edited.jsonl", out=tmp_path / "back").run
        return episode

    return edited


def replies_of(row):
    messages = row.get("messages") or row.get("steps") or row["conversations"]
    speakers = ("assistant", "agent", "gpt", "function_call")
    return [m for m in messages if (m.get("role") or m.get("source") or m["from"]) in speakers]


def saying(text, index=-1):
    def change(row):
        message = replies_of(row)[index]
        message[next(key for key in ("content", "message", "value") if key in message)] = text

    return change


def has_ids(episode):
    return [tokens is not None for tokens in episode.token_ids()]


@pytest.mark.parametrize("format", RECORDS)
def test_without_an_edit_everything_stays(run, edited, format):
    [original] = Run(run)
    episode = edited(run, format, lambda row: row)
    assert episode.token_ids() == original.token_ids()
    assert episode.messages[1].tool_calls == (CALL,)
    assert (episode.answer, episode.scores) == ("42", {"right": 1})


@pytest.mark.parametrize("format", [*RECORDS, "messages", "transcript", "swift", "sharegpt"])
def test_the_answer_follows_the_reply(run, edited, format):
    episode = edited(run, format, saying("41"))
    last = episode.messages[-1]
    assert (last.text, episode.answer) == ("41", "41")
    assert (last.native, last.turn.tokens, last.turn.raw_text, last.turn.raw_reply) == (None,) * 4


@pytest.mark.parametrize("format", [*RECORDS, "messages", "transcript", "swift", "sharegpt"])
@pytest.mark.parametrize(
    ("text", "index", "values"), [("41", -1, []), ("41", 0, []), ("First", 0, [1])]
)
def test_a_score_holds_only_for_the_replies_that_were_scored(
    tmp_path, edited, format, text, index, values
):
    steps = [user(), reply("First"), user(), reply("42"), End("completed", "answer", "42")]
    run = stored(tmp_path, {"steps": steps, "score": 1})
    assert list(edited(run, format, saying(text, index)).scores.values()) == values


def test_a_score_that_pandas_has_rounded_was_not_edited(tmp_path, edited):
    run = stored(tmp_path, {"steps": [user(), reply("42"), DONE], "score": 2 / 3})

    def change(row):
        row["score"] = 0.6666666667
        saying("41")(row)

    assert edited(run, "messages", change).scores == {}


@pytest.mark.parametrize("format", [*RECORDS, "messages", "transcript", "swift", "sharegpt"])
def test_a_score_does_not_pass_to_other_calls(tmp_path, edited, format):
    steps = [user(), step("a", "Oslo")[0], End("completed", "tool_calls")]
    run = stored(tmp_path, {"steps": steps, "score": 1})
    episode = edited(run, format, lambda row: json.loads(json.dumps(row).replace("Oslo", "Rome")))
    assert episode.scores == {}


def test_a_score_does_not_pass_to_another_answer_in_text(run, edited, tmp_path):
    (tmp_path / "chatml.jinja").write_text(CHATML)

    def change(row):
        row["text"] = row["text"].replace("42", "41")

    assert edited(run, "text", change, chat_template=tmp_path / "chatml.jinja").scores == {}


@pytest.mark.parametrize("format", RECORDS)
def test_a_record_without_checksums_loses_its_score_with_its_answer(run, edited, format):
    def change(row):
        del (row["extra"]["agent_runtime"] if format == "atif" else row)["score_checksum"]
        saying("41")(row)

    assert edited(run, format, change).scores == {}


@pytest.mark.parametrize(
    ("text", "answer", "new_text", "new_answer"),
    [
        ("So <answer>42</answer>", "42", "Thus <answer>42</answer>", "42"),
        ("So <answer>42</answer>", "42", "So <answer>420</answer>", "420"),
        ('```json\n{"a":1}\n```', '{"a": 1}', '```json\n{"a":2}\n```', '{"a": 2}'),
        ("42", "42", "Not 42", "Not 42"),
        ("Cut", None, "Cut short", None),
    ],
)
def test_each_form_of_answer(tmp_path, edited, text, answer, new_text, new_answer):
    run = stored(tmp_path, [user(), reply(text), End("completed", "answer", answer)])
    assert edited(run, "episodes", saying(new_text)).answer == new_answer


def test_removing_the_last_reply_removes_the_answer(run, edited):
    episode = edited(run, "episodes", lambda row: row | {"messages": row["messages"][:-1]})
    assert (episode.answer, episode.stop_reason) == (None, "end_of_record")


@pytest.mark.parametrize("format", RECORDS)
@pytest.mark.parametrize(
    ("old", "new", "ids"),
    [
        ('"Ask"', '"Asq"', [False, False]),
        ('"First"', '"Frist"', [False, False]),
        ('"old"', '"new"', [False, False]),
        ("Does <search>.", "Searches.", [False, False]),
        ('"Found"', '"Fnoud"', [True, False]),
    ],
)
def test_ids_go_from_the_edit_onwards(run, edited, format, old, new, ids):
    episode = edited(run, format, lambda row: json.loads(json.dumps(row).replace(old, new)))
    assert has_ids(episode) == ids
    assert (episode.messages[1].tool_calls[0].raw is None) == (old in ('"First"', '"old"'))
    assert episode.usage.cost == 2


def test_an_edit_of_the_same_length_to_a_batchs_jsonl_file_drops_the_ids(tmp_path):
    steps = [user(), sampled("One", 0), user(), sampled("Two", 2), user(), sampled("Three", 4)]
    file = tmp_path / "lines.jsonl"
    with contextlib.closing(StoreWriter(stored(tmp_path, steps))) as store:
        lines = JsonlFile(store, file)
        lines.add(lines.rewind())
        lines.close()
    file.write_text(file.read_text().replace('"content":"Two"', '"content":"Six"'))
    [episode] = import_run(file, out=tmp_path / "back").run
    assert (episode.messages[3].text, has_ids(episode)) == ("Six", [True, False, False])


def test_a_record_without_checksums_shows_an_edit_by_its_length(tmp_path, edited):
    steps = [user(), sampled("One", 0), user(), sampled("Two", 2), user(), sampled("Three", 4)]

    def change(row):
        for message in replies_of(row):
            del message["checksum"]
        saying("Two!", 1)(row)

    assert has_ids(edited(stored(tmp_path, steps), "episodes", change)) == [True, False, False]


@pytest.mark.parametrize("format", RECORDS)
def test_mended_arguments_make_a_call_usable(tmp_path, edited, format):
    def change(row):
        replies_of(row)[0]["tool_calls"][0]["arguments"] = {"query": "x"}

    run = stored(tmp_path, [user(), *step("a", arguments=None, raw="{"), reply("A")])
    assert edited(run, format, change).messages[1].tool_calls == (
        ToolCall("search", {"query": "x"}, "a"),
    )


@pytest.mark.parametrize(("format", "key"), [("episodes", "messages"), ("atif", "steps")])
def test_removing_a_turn_from_under_a_view_is_refused(tmp_path, edited, format, key):
    view = View(summarized_from=1, summarized_before=3, summary="Notes")
    run = stored(tmp_path, [user(), reply("A"), user(), view, reply("B"), user(), reply("C")])
    with pytest.raises(UsageError, match="its views would hide other messages"):
        edited(run, format, lambda row: row | {key: row[key][2:]})


def test_a_sub_agents_reply(tmp_path, edited):
    call, answer = step("a")
    helping = (user("Help"), sampled("42", 0), End("completed", "answer", "42"))
    child = [ChildStep("a", one, 0.0) for one in helping]
    run = stored(tmp_path, [user(), call, *child, answer, reply("A"), DONE])
    helper = edited(run, "episodes", lambda row: saying("41")(row["subagents"]["a"])).subagents["a"]
    assert (helper.answer, has_ids(helper)) == ("41", [False])


@pytest.mark.parametrize(
    ("format", "change", "scores"),
    [
        ("episodes", lambda row: row["scores"].update(right=0), {"right": 0}),
        ("episodes", lambda row: row["scores"].update(right=None), {"right": None}),
        ("episodes", lambda row: row.update(scores={"mine": True}), {"mine": 1}),
        ("episodes", lambda row: saying("41")(row) or row["scores"].update(right=0), {"right": 0}),
        ("atif", lambda row: row["extra"]["agent_runtime"]["scores"].update(right=0), {"right": 0}),
        ("messages", lambda row: row.update(score=0), {"score": 0}),
        ("messages", lambda row: saying("41")(row) or row.update(score=0), {"score": 0}),
        ("messages", lambda row: saying("41")(row) or row.update(score=1), {}),
        ("messages", lambda row: replies_of(row)[-1].update(tool_calls=None), {"score": 1}),
    ],
)
def test_scores(run, edited, format, change, scores):
    assert edited(run, format, change).scores == scores


@pytest.mark.parametrize("format", [*RECORDS, "messages", "transcript", "swift", "sharegpt"])
@pytest.mark.parametrize("weight", [0, False, "0"])
def test_a_weight_of_0_lasts_through_further_round_trips(run, edited, tmp_path, format, weight):
    edited(run, format, lambda row: replies_of(row)[0].update(weight=weight))
    assert Exported(tmp_path / "back", "messages").weights == [[0, 1]]
    for record in RECORDS:
        again = import_run(Exported(tmp_path / "back", record).path, out=tmp_path / record / "run")
        assert Exported(again.run.folder, "messages").weights == [[0, 1]]


def test_a_masked_turn_keeps_its_cost_and_is_not_in_rl(run, edited, tmp_path):
    episode = edited(run, "episodes", lambda row: replies_of(row)[0].update(weight=0))
    [row] = Exported(tmp_path / "back", "rl").rows
    assert (episode.usage.cost, row["prompt_ids"], row["response_ids"]) == (2, [1, 2, 1], [2])


def test_a_weight_that_is_no_number_is_refused(run, edited):
    with pytest.raises(UsageError, match=r"message 2: its weight must be .*, not 'none'"):
        edited(run, "episodes", lambda row: replies_of(row)[0].update(weight="none"))


def test_the_spans_of_text_are_its_weights(run, edited, tmp_path):
    (tmp_path / "chatml.jinja").write_text(CHATML)
    options = {"chat_template": tmp_path / "chatml.jinja"}
    edited(run, "text", lambda row: row | {"spans": row["spans"][1:]}, **options)
    assert Exported(tmp_path / "back", "messages").weights == [[0, 1]]
    with pytest.raises(UsageError, match="after an edit, correct `spans`"):
        edited(run, "text", lambda row: row | {"text": row["text"].replace("Ask", "A")}, **options)


def test_a_prompt_and_its_completion_train_the_completion_alone(tmp_path, save):
    asked = {"role": "user", "content": "Ask"}
    said = {"role": "assistant", "content": "Said"}
    row = {"prompt": [asked, said, asked], "completion": [said]}
    back = import_run(save(row), out=tmp_path / "back").run.folder
    assert Exported(back, "messages").weights == [[0, 1]]


def test_into_the_run_that_holds_the_episode(run, tmp_path, save):
    [row] = Exported(run, "episodes").rows
    row["id"] = "0123456789abcdef"
    import_run(save(row), out=tmp_path / "back")
    result = import_run(save(row | {"scores": {"right": 0}}), out=tmp_path / "back")
    assert [episode.scores for episode in result.run] == [{"right": 0}]
    assert result.counts == {"scores in the run replaced by the file's": 1}
    replies_of(row)[0]["weight"] = 0
    with pytest.raises(UsageError, match="import the edited file into a new folder"):
        import_run(save(row), out=tmp_path / "back")


@pytest.mark.parametrize("format", [*RECORDS, "messages"])
def test_a_summary_does_not_pass_for_full_reasoning(tmp_path, edited, format):
    native = Native("gpt/responses", [{"type": "reasoning", "summary": [{"text": "R"}]}])
    edited(stored(tmp_path, [user(), reply("A", "R", native=native)]), format, saying("B"))
    assert Exported(tmp_path / "back", "messages").rows[0]["reasoning"] == "summary"


@pytest.mark.parametrize("kind", ["batch", "fork", "recording", "import"])
@pytest.mark.parametrize("format", RECORDS)
def test_no_edit_is_seen_in_what_the_runtime_stored(tmp_path, kind, format):
    source = Run(shutil.copytree(STORED / "format-1" / kind, tmp_path / "run"))
    exported = Exported(source.folder, format, status=["completed", "limit", "failed", "running"])
    result = import_run(exported.path, out=tmp_path / "back")
    outcomes = [[(e.answer, e.scores, e.token_ids()) for e in run] for run in (result.run, source)]
    assert (outcomes[0], result.counts) == (outcomes[1], {})
