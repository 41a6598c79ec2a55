"""Logs that inspect-ai wrote. inspect_logs/write_logs.py has their tasks."""

import json
import zipfile
from pathlib import Path

import pytest

from agent_runtime import Text, UsageError
from agent_runtime.messages import Usage
from agent_runtime.training import import_run
from tests.support.stored_runs import Exported
from tests.support.trajectories import PIXEL, said

LOGS = Path(__file__).with_name("inspect_logs")


@pytest.fixture
def read(tmp_path):
    return lambda name: list(import_run(LOGS / name, out=tmp_path / "run").run)


@pytest.fixture
def log():
    return json.loads((LOGS / "toy.json").read_bytes())


@pytest.mark.parametrize("name", ["toy.eval", "toy.json"])
def test_a_sample_is_an_episode(read, name):
    episode = read(name)[0]
    calls = [("tide", {"port": "Brest"}), ("tide", {"port": "Atlantis"})]
    assert said(episode.messages) == [
        ("system", "Be brief.", "", [], None),
        ("user", "When is high water?", "", [], None),
        ("assistant", "Looking.", "Ask twice.", calls, None),
        ("tool", "High water in Brest is at noon." + " The sea is calm." * 60, "", [], "tide"),
        ("tool", "No such port.", "", [], "tide"),
        ("assistant", "noon", "", [], None),
    ]
    assert [message.is_error for message in episode.messages[3:5]] == [False, True]
    assert (episode.answer, episode.scores, episode.model) == (
        "noon",
        {"match": 1},
        "mockllm/model",
    )
    assert episode.usage == Usage(input_tokens=28, cached_tokens=8, output_tokens=6)
    assert [(tool.name, tool.description) for tool in episode.tools] == [
        ("tide", "Tells the tide.")
    ]
    assert episode.task == {
        "id": "tide",
        "prompt": "When is high water?",
        "target": "noon",
        "metadata": {"level": "easy"},
    }


def test_epochs_are_rollouts_and_only_whole_generated_turns_are_trained(read, tmp_path):
    episodes = read("toy.eval")
    assert [(episode.task["id"], episode.rollout) for episode in episodes] == [
        (id, rollout) for id in ("tide", "colour", "story") for rollout in (0, 1)
    ]
    colour, story = episodes[2::2]
    assert colour.messages[3].content == (PIXEL, Text("What colour is this?"))
    assert (colour.messages[4].reasoning, colour.scores) == ("Hm.", {"match": 0})
    assert (story.status, story.stop_reason) == ("limit", "length")
    exported = Exported(tmp_path / "run", "messages")
    assert exported.weights[::2] == [[1, 1], [0, 1]]
    assert [row["reasoning"] for row in exported.rows[::2]] == ["partial", "summary"]
    assert import_run(LOGS / "toy.eval", out=tmp_path / "run").present == 6


def test_an_agents_last_turn_is_the_call_that_it_made(read, tmp_path):
    [episode] = read("agent.eval")
    assert said(episode.messages)[-1] == (
        "assistant",
        "",
        "",
        [("submit", {"answer": "noon"})],
        None,
    )
    assert Exported(tmp_path / "run", "messages").weights == [[1, 1, 1, 1]]
    [back] = import_run(Exported(tmp_path / "run", "episodes").path, out=tmp_path / "back").run
    assert (episode.answer, back.answer, back.scores) == ("noon", "noon", {"match": 1})


def test_turns_after_a_compaction_are_not_trained_on_the_whole_history(read, tmp_path):
    [episode] = read("compacted.eval")
    assert (episode.turns, Exported(tmp_path / "run", "messages").weights) == (4, [[1, 1, 1]])


def requests_in(log):
    return [event for event in log["samples"][0]["events"] if event["event"] == "model"]


def test_a_result_that_an_agent_took_out_of_the_log_is_put_back(imported, log):
    sample = log["samples"][0]
    sample["messages"] = [item for item in sample["messages"] if item["role"] != "tool"]
    [episode] = imported(log)
    assert episode.messages[4].text == "No such port."
    assert episode.messages[5].turn.masked is None


def test_a_reply_to_a_prompt_that_was_reworded_afterwards_is_not_trained(imported, log):
    question = next(item for item in log["samples"][0]["messages"] if item["role"] == "user")
    question["content"] = "When is low water?"
    [episode] = imported(log)
    assert [bool(message.turn.masked) for message in episode.messages if message.turn] == [True] * 2


def test_reasoning_in_a_replys_text_is_no_part_of_the_answer(imported, log):
    requests_in(log)[-1]["output"]["choices"][0]["message"]["content"] = "<think>So.</think>noon"
    [episode] = imported(log)
    assert (episode.messages[-1].reasoning, episode.answer) == ("So.", "noon")


def test_a_limit(read):
    [episode] = read("limited.eval")
    assert (episode.status, episode.stop_reason) == ("limit", "message_limit")


def test_a_sample_that_failed_before_it_had_messages(imported, log):
    log["samples"][0] |= {"messages": [], "events": [], "error": {"message": "Down."}}
    [episode] = imported(log)
    assert (episode.status, episode.error, episode.scores) == ("failed", "Down.", {})


@pytest.mark.parametrize(
    ("value", "scores"),
    [
        ("P", {"match": 0.5}),
        (True, {"match": 1}),
        ("0.25", {"match": 0.25}),
        (float("nan"), {"match": None}),
        ("Good", {"match": None}),
        ({"a": "I", "b": 3}, {"match.a": 0, "match.b": 3}),
    ],
)
def test_the_values_of_scores(imported, log, value, scores):
    log["samples"][0]["scores"]["match"]["value"] = value
    assert imported(log)[0].scores == scores


def test_what_is_no_whole_log_is_refused(tmp_path, monkeypatch):
    def refuses(path, cause):
        with pytest.raises(UsageError, match=cause):
            import_run(path, out=tmp_path / "run")

    (tmp_path / "cut.eval").write_bytes((LOGS / "toy.eval").read_bytes()[:5000])
    refuses(tmp_path / "cut.eval", "not a whole .eval log")
    zipfile.ZipFile(tmp_path / "empty.eval", "w").close()
    refuses(tmp_path / "empty.eval", "start.json cannot be read")
    monkeypatch.setattr("agent_runtime.training.importers.inspect_files.MAX_ROW_CHARS", 5000)
    refuses(LOGS / "toy.eval", r"tide_epoch_1\.json is longer than 5,000")
