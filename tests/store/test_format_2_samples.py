"""What only format 2 can hold opens whole, and work on it goes on.

On the Python that wrote the samples, nothing may count as changed. If a test here is refused for
changed code or settings, then so are the runs of every user who upgrades.
"""

import json

import pytest

from agent_runtime import Agent, Episode, Run, fork_run, run_batch, score_run
from agent_runtime.evals import report
from agent_runtime.runs.provider_batch import waiting
from agent_runtime.training import import_run
from tests.conftest import needs_module
from tests.support import sample_agents as agents
from tests.support.command import lines
from tests.support.format_samples import STORED, has_this_pythons_digests, policy, unpack
from tests.support.job_server import JobServer

CHANGES = {"allow_changes": not has_this_pythons_digests(STORED / "format-2")}


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := unpack(STORED / "format-2", tmp_path / "stored"))
    return folder


def results(episode):
    return [message.text for message in episode.messages if message.role == "tool"]


def conversation(id):
    return next(episode for episode in Run("conversations") if episode.task["id"] == id)


@pytest.mark.parametrize("name", ["exported.jsonl", "ended.jsonl"])
def test_an_export_and_a_jsonl_file_import_whole(name):
    imported = import_run(name, out="again").run
    assert [episode.answer for episode in imported] == ["Done.", "A line.", "Sent.", None]
    for again, original in zip(imported, Run("batch"), strict=True):
        for field in ("id", "status", "messages", "tools", "state", "scores"):
            assert getattr(again, field) == getattr(original, field)


async def test_a_jsonl_file_is_continued(samples):
    before = (samples / "ended.jsonl").read_text("utf-8")
    agent = agents.sample_agent(None)
    await run_batch(agent, agents.TASKS, out="batch", jsonl="ended.jsonl", **CHANGES)
    after = lines((samples / "ended.jsonl").read_text("utf-8"))
    assert [line["status"] for line in lines(before)] == ["completed"] * 3 + ["failed"]
    assert [line["answer"] for line in after] == ["Done.", "A line.", "Sent.", "Done."]


async def test_an_upgraded_run_resumes():
    agent = agents.sample_agent(None, requests=(requests := []))
    *_, resumed = await run_batch(agent, agents.TASKS, out="upgraded")
    assert (requests, resumed.answer) == ([("Look it up.", 1), ("Look it up.", 2)], "Done.")


def test_state_files_labels_and_criteria():
    shelf, stool, table = Run("workshop")  # the task "boat" has left the file
    assert shelf.state == {"catalogue": "plank " * 3000, "jotted": 2}
    assert (shelf.workspace / "plan.txt").read_text() == "oak;nails;"
    assert shelf.scores == {"reward": 2, "grade": 0.25, "quality": 0.75, "manner": None}
    manner = stool.score_details["manner"]
    assert (manner.label, manner.turns, manner.usage.output_tokens) == ("hasty", (1,), 9)
    verdicts = shelf.score_details["quality"].criteria
    assert [(each.text, each.weight, each.groups, each.met) for each in verdicts] == [
        ("Is short.", 3, ("style",), True),
        ("Names a price.", 1, ("facts",), False),
    ]
    assert (table.status, table.state["jotted"]) == ("failed", 2)
    found = report("workshop")
    assert found.scores["reward"].scored.mean == 1.5
    assert {each.label: each.episodes for each in found.labels["manner"].counts} == {
        "thorough": 1,
        "hasty": 1,
    }


async def test_an_environment_resumes_with_its_state_and_files():
    agent = Agent(agents.scripted_model(requests := []), environment=agents.Workshop)
    judges = agents.workshop_judges(asked := [])
    *_, table = await run_batch(agent, "plans.jsonl", out="workshop", score=judges, **CHANGES)
    assert requests == [("Plan a table.", 2), ("Plan a table.", 3)]
    assert (results(table)[-1], table.scores["reward"]) == ("elm;glue;wax;", 3)
    assert len(asked) == 3 and all("Plan a table." in request for request in asked)


async def test_a_fork_gets_an_earlier_version_of_the_workspace():
    agent = Agent(agents.scripted_model(), environment=agents.Workshop)
    shelf = next(iter(Run("workshop")))
    _, new = await fork_run(agent, "workshop", out="again", turn=2, episodes=[shelf.id], **CHANGES)
    assert (results(new), new.scores["reward"]) == (["oak;", "oak;nails;"], 2)


async def test_a_rescoring_goes_on():
    shelf, stool, _ = await score_run("workshop", agents.grading_judge(0.75, asked := []))
    assert (shelf.scores["grade"], stool.scores["grade"]) == (0.75, 0.75)
    assert len(asked) == 1 and "stool" in asked[0]


@pytest.mark.parametrize("kept_in", ["a store", "a dict"])
async def test_a_waiting_call_is_approved(samples, kept_in):
    store = "conversations" if kept_in == "a store" else None
    clerk = agents.clerk(agents.scripted_model(requests := []), store)
    saved = json.loads((samples / "waiting.json").read_text("utf-8"))
    episode = await clerk.load("approval") if store else Episode.from_dict(saved)
    [call] = episode.pending_calls
    assert (episode.status, episode.state) == ("waiting", {"paid": 5})
    assert (call.name, call.arguments, call.awaits) == ("refund", {"amount": 80}, "approval")
    episode = await clerk.run(episode=episode, approvals={call.id: True})
    assert results(episode) == ["Paid 5 in all.", "Paid 85 in all."]
    assert (episode.answer, requests) == ("Refunded.", [("Refund me.", 2)])


async def test_a_call_that_found_its_service_down_is_run_again():
    assert conversation("unavailable").stop_reason == "tool_outage"
    agent = Agent(agents.scripted_model(), tools=[agents.ring], store="conversations")
    episode = await agent.run(episode="unavailable", deps={"is_open": True})
    assert (results(episode), episode.answer) == (["They answered."], "Rung.")


async def test_a_snapshot_is_restored():
    model = agents.scripted_model(requests := [])
    agent = agents.counter(agents.SnapshotCounter, model, "conversations")
    await agent.run(episode="snapshot")
    episode = await agent.run("Again.", episode="snapshot")
    assert (results(episode), [turn for _, turn in requests]) == (["1!", "2!"], [1, 2, 3])


async def test_a_replayable_environment_is_built_again():
    model = agents.scripted_model(requests := [])
    agent = agents.counter(agents.ReplayedCounter, model, "conversations")
    for episode in (conversation("ended"), await agent.run(episode="replayed")):
        assert results(episode) == ["1!", "2!"]
        assert (episode.stop_reason, episode.scores) == ("ended", {"reward": 2})
    assert requests == [("Count.", 2), ("Count.", 3)]


def test_a_lost_state_stays_known():
    episode = conversation("lost")
    [what] = episode.lost_state
    assert results(episode) == ["1!", "1!"] and "total of Counter" in what


@pytest.mark.parametrize("id", ["reported ids", "sampled ids"])
def test_token_ids(id):
    [turn] = conversation(id).token_ids()
    assert (list(turn.prompt_ids), list(turn.output_ids)) == ([1, 3, 0, 2], [4, 0])
    assert list(turn.logprobs) == [-0.5, -0.25]


async def test_a_sequence_of_token_ids_is_continued():
    needs_module("tokenizers")
    agent = Agent(policy("tokenizer", prompts := []), store="conversations")
    episode = await agent.run("Bye", episode="sampled ids")
    assert prompts == [[1, 3, 0, 2, 4, 0, 1, 5, 0, 2]]
    assert episode.messages[-1].turn.tokens.shared == 6


async def test_a_conversation_is_deleted():
    await Agent(agents.scripted_model(), store="conversations").delete("approval")
    assert "approval" not in [episode.task["id"] for episode in Run("conversations")]
    assert len(Run("conversations")) == 7


@pytest.mark.slow  # importing an SDK takes over a second
async def test_a_providers_job_is_picked_up(samples, monkeypatch):
    monkeypatch.setattr(waiting, "SHORTEST_PAUSE", 0.001)
    monkeypatch.setattr(waiting, "LONGEST_PAUSE", 0.01)
    assert Run("provider-batch").counts["running"] == 2
    with JobServer() as server:
        requests = json.loads((samples / "job.json").read_text("utf-8"))
        server.add_job("anthropic", "/v1/messages", requests, "params")
        options = {"out": "provider-batch", "provider_batch": True, **CHANGES}
        run = await run_batch(agents.doubler(server.url), ["3 1", "5 0"], **options)
    assert [episode.answer for episode in run] == ["6", "5"]
    assert server.billed == {("3 1", 0): 1, ("5 0", 0): 1, ("3 1", 1): 1}
