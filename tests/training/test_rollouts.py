"""The call that a trainer makes, and the `rl` rows behind it."""

import json
import tempfile
from types import SimpleNamespace

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    Environment,
    FatalError,
    FunctionModel,
    RetryableError,
    ScriptedModel,
    ToolContext,
    UsageError,
    fork_run,
    run_batch,
    tool,
)
from agent_runtime.training import collect_rollouts, collect_rollouts_sync, export_run
from tests.support.paths import ROOT
from tests.support.policies import Policy, Vocabulary, add, hermes_call, masked_in, tokenizer_folder

TASK = {"prompt": "Add.", "target": 3}
CALL = hermes_call(a=1, b=2)
ANSWER = "3<|im_end|>"


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Vocabulary(tokenizer_folder(tmp_path_factory.mktemp("model")))


@pytest.fixture
def model_of(vocabulary):
    def make(replies, **options):
        policy = Policy(vocabulary, replies)
        return policy, FunctionModel(policy, tokenizer=vocabulary.folder, **options)

    return make


def call_then_answer(prompt):
    return ANSWER if "<tool_response>\n" in prompt else CALL


def trained_text(vocabulary, sequence):
    return vocabulary.decode(masked_in(sequence, sequence.response_ids))


def rows_of(run, **options):
    out = run.folder.parent / "rows.jsonl"
    export_run(run, out=out, format="rl", **options)
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_rollouts_come_task_by_task_and_leave_nothing_behind(
    model_of, vocabulary, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    _, model = model_of(call_then_answer)
    tasks = [TASK, {"prompt": "Other.", "target": 4}, TASK]
    found = collect_rollouts_sync(Agent(model, tools=[add]), tasks, rollouts=2, score="numeric")
    assert [(r.episode.task["prompt"], r.episode.rollout, r.reward) for r in found] == [
        (task["prompt"], index, float(task is TASK)) for task in tasks for index in range(2)
    ]
    [sequence] = found[0].sequences
    assert trained_text(vocabulary, sequence) == CALL + ANSWER
    assert (sequence.model, sequence.temperature, sequence.weight_versions) == ("policy", 1, None)
    assert (found[0].stop_reason, found[0].error) == ("answer", None)
    assert list(tmp_path.glob("rollouts-*")) == []


async def test_an_empty_sample_is_the_rollout(model_of, vocabulary):
    policy, model = model_of(["<|im_end|>", ANSWER])
    [rollout] = await collect_rollouts(Agent(model), [TASK], score="numeric")
    assert (len(policy.prompts), rollout.reward) == (1, 0)
    assert trained_text(vocabulary, rollout.sequences[0]) == "<|im_end|>"


async def test_an_abort_goes_on_from_its_ids_under_the_new_weights(model_of, quick_retries):
    parts = [
        ("ab", "abort", 1),
        ("", "abort"),
        RetryableError("paused"),
        ("c<|im_end|>", "stop", 2),
    ]
    policy, model = model_of([(CALL, "stop", 1), *parts], max_tokens=500)
    [rollout] = await collect_rollouts(Agent(model, tools=[add]), [TASK])
    assert rollout.episode.answer == "abc"
    assert policy.prompts[-1] == policy.prompts[1] + policy.samples[1]
    assert policy.params[-1]["max_tokens"] == 498
    [sequence] = rollout.sequences
    assert masked_in(sequence, sequence.response_logprobs) == policy.logprobs
    end = len(sequence.response_ids)
    spans = [(span.version, span.start, span.end) for span in sequence.weight_versions]
    assert spans == [(1, 0, len(policy.samples[0])), (1, end - 4, end - 2), (2, end - 2, end)]


async def test_a_rollout_that_cannot_be_trained_keeps_its_place_and_says_why(model_of):
    def replies(prompt):
        return FatalError("no") if "Fail." in prompt else ANSWER

    def score(episode):
        if episode.task["prompt"] == "Unscored.":
            raise ValueError("broken")
        return 1

    _, model = model_of(replies, max_sequence_tokens=100)
    tasks = ["Fail.", "Unscored.", "Long. " * 50, "Fine."]
    found = await collect_rollouts(Agent(model), [{"prompt": p} for p in tasks], score=score)
    assert [(r.reward, len(r.sequences)) for r in found] == [(None, 0)] * 3 + [(1, 1)]
    for rollout, cause in zip(found, ["failed", "broken", "max_sequence_tokens"], strict=False):
        assert cause in rollout.error


async def test_a_sequence_stays_within_its_limit(model_of, vocabulary):
    async def endless(ids, params):
        count = params["max_tokens"]
        return vocabulary.encode("x") * count, [-1.0] * count, "stop"

    model = FunctionModel(endless, tokenizer=vocabulary.folder, max_sequence_tokens=64)
    [rollout] = await collect_rollouts(Agent(model), [TASK], score="numeric")
    [sequence] = rollout.sequences
    assert len(sequence.prompt_ids + sequence.response_ids) == 64
    assert (rollout.stop_reason, rollout.reward) == ("length", 0)


async def test_a_fallbacks_rollout_is_not_trained(model_of):
    _, spare = model_of([ANSWER], name="spare")
    _, model = model_of([CALL, RetryableError("down")], fallbacks=[spare], max_retries=0)
    [rollout] = await collect_rollouts(Agent(model, tools=[add]), [TASK], score="numeric")
    assert (rollout.episode.answer, rollout.sequences, rollout.reward) == ("3", [], None)
    assert "fallback" in rollout.error


async def test_a_sub_agent_is_a_sequence_of_its_own_unless_it_is_a_teacher(model_of, vocabulary):
    ask = [hermes_call(name, task="Help.") for name in ("helper", "teacher")]
    _, model = model_of([ask[0], "own<|im_end|>", ask[1], ANSWER])
    _, teacher = model_of(["taught<|im_end|>"], name="teacher")
    tools = [Agent(model).as_tool("helper"), Agent(teacher).as_tool("teacher")]
    [rollout] = await collect_rollouts(Agent(model, tools=tools), [TASK])
    assert [(each.kind, trained_text(vocabulary, each)) for each in rollout.sequences] == [
        ("agent", ask[0] + ask[1] + ANSWER),
        ("subagent", "own<|im_end|>"),
    ]

    _, namesake = model_of([])
    with pytest.raises(UsageError, match="another model named 'policy'"):
        await collect_rollouts(Agent(model, tools=[Agent(namesake).as_tool("teacher")]), [TASK])


async def test_a_summary_is_a_sequence_of_its_own(model_of, vocabulary, tmp_path):
    def replies(prompt):
        if "replaced by your notes" in prompt:
            return "notes<|im_end|>"
        return ANSWER if "Your notes" in prompt else hermes_call(a=len(prompt), b=1)

    policy, model = model_of(replies)
    agent = Agent(model, tools=[add], context_window=900)
    run = await run_batch(agent, [TASK], out=tmp_path / "run", score="numeric")
    rows = rows_of(run)
    assert [(row["kind"], row["row"], row["last_row"]) for row in rows] == [
        ("agent", 0, False),
        ("summary", 1, False),
        ("agent", 2, True),
    ]
    for row, turn in zip(rows, (-3, -2, -1), strict=True):
        assert (
            row["prompt_ids"] + row["response_ids"] == policy.prompts[turn] + policy.samples[turn]
        )
    labels = {"rollout": 0, "model": "policy", "stop_reason": "answer", "temperature": 1}
    assert labels.items() | {("reward", 1), ("logprobs_from", None)} <= {
        (name, value) for name, value in rows[1].items() if not isinstance(value, list)
    }


async def test_dropped_results_begin_a_new_sequence(model_of, vocabulary):
    def page(number: int) -> str:
        """Reads a page."""
        return f"page {number} " * 20

    policy, model = model_of([*(hermes_call("page", number=n) for n in range(3)), ANSWER])
    [rollout] = await collect_rollouts(Agent(model, tools=[page], keep_results=1), [TASK])
    assert "page 1" not in vocabulary.decode(policy.prompts[-1])
    wholes = [each.prompt_ids + each.response_ids for each in rollout.sequences]
    assert wholes == [policy.prompts[turn] + policy.samples[turn] for turn in (1, 2, 3)]


async def test_a_resumed_episode_and_a_fork_go_on_from_the_stored_ids(model_of, tmp_path):
    first, model = model_of([CALL, FatalError("no credit", kind="quota")])
    with pytest.raises(BatchStopped):
        await collect_rollouts(Agent(model, tools=[add]), [TASK], out=tmp_path / "run")

    second, model = model_of([ANSWER, "4<|im_end|>"])
    agent = Agent(model, tools=[add])
    [rollout] = await collect_rollouts(agent, [TASK], out=tmp_path / "run")
    [sequence] = rollout.sequences
    assert masked_in(sequence, sequence.response_ids) == first.samples[0] + second.samples[0]

    fork = await fork_run(agent, tmp_path / "run", out=tmp_path / "fork", turn=2)
    assert second.prompts == [first.prompts[1]] * 2
    _, row = rows_of(fork)  # the source comes first
    assert (row["prompt_ids"], row["response_ids"]) == (first.prompts[1], second.samples[1])


async def test_a_run_is_not_resumed_with_another_tokenizer(model_of, tmp_path):
    policy, model = model_of([ANSWER])
    await collect_rollouts(Agent(model), [TASK], out=tmp_path / "run")
    other = FunctionModel(policy, tokenizer=tokenizer_folder(tmp_path, size=300))
    with pytest.raises(UsageError, match="tokenizer"):
        await collect_rollouts(Agent(other), [TASK], out=tmp_path / "run")


async def test_what_would_bias_or_waste_the_rollouts_is_refused(model_of):
    _, model = model_of(lambda prompt: ANSWER)
    with pytest.raises(UsageError, match="records no token ids"):
        await collect_rollouts(Agent(ScriptedModel(["3"])), [TASK])
    with pytest.raises(UsageError, match="accept_until"):
        await collect_rollouts(Agent(model), [TASK], accept_until=1)
    with pytest.raises(UsageError, match="choose one with reward="):
        await collect_rollouts(Agent(model), [TASK], score=["numeric", "exact"])
    with pytest.raises(UsageError, match="no score 'numerc'"):
        await collect_rollouts(Agent(model), [TASK], score="numeric", reward="numerc")


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("text", "must return"),
        (([1], [-1.0], "completed"), "must return"),
        (([], [], "stop"), "no ids"),
        (([1, 2], [-1.0], "stop"), "1 logprobs for 2"),
        (([1], [float("nan")], "stop"), "finite"),
        (([1] * 9, [-1.0] * 9, "length"), "without the prompt"),
    ],
)
async def test_a_function_that_returns_nonsense_stops_the_batch(vocabulary, returned, cause):
    model = FunctionModel(lambda ids, params: returned, tokenizer=vocabulary.folder, max_tokens=8)
    with pytest.raises(BatchStopped, match=cause):
        await collect_rollouts(Agent(model), [TASK])


async def test_padding_is_never_trained(model_of):
    _, model = model_of([ANSWER + "<|im_end|>"])
    with pytest.raises(BatchStopped, match="padding"):
        await collect_rollouts(Agent(model), [TASK])


async def test_the_example_in_the_docs(vocabulary):
    page = (ROOT / "docs" / "reinforcement-learning.md").read_text()
    namespace = {}
    exec(page.partition("```python")[2].partition("```")[0], namespace)
    learnt = []
    engine = SimpleNamespace(
        sample=Policy(vocabulary, lambda prompt: "42<|im_end|>"),
        version=7,
        learn=lambda sequence, reward: learnt.append((sequence.weight_versions[0].version, reward)),
    )
    await namespace["training_step"](engine, vocabulary.folder)
    assert learnt == [(7, 1)] * 8


class Counter(Environment):
    """Speaks first, asks twice for a step, and ends from its tool."""

    speaks_first = True

    def start(self):
        self.state["count"] = 0

    @tool
    def step(self, context: ToolContext) -> str:
        """Counts one up."""
        self.state["count"] += 1
        if self.state["count"] == 2:
            context.end("counted")
        return "Counted."

    def respond(self, context):
        return "Step."

    def score(self, episode):
        return {"count": self.state["count"], "turns": episode.turns}


async def test_an_environment_gives_the_tools_the_user_and_the_reward(model_of, vocabulary):
    replies = [hermes_call("step"), "Done.<|im_end|>", hermes_call("step")]
    policy, model = model_of(replies)
    agent = Agent(model, environment=Counter)
    [rollout] = await collect_rollouts(agent, [{"id": "a"}], reward="count")
    assert (rollout.reward, rollout.stop_reason) == (2, "counted")
    [sequence] = rollout.sequences
    assert sequence.prompt_ids + sequence.response_ids == policy.prompts[-1] + policy.samples[-1]
    assert trained_text(vocabulary, sequence) == "".join(replies)
    assert "Counts one up." in vocabulary.decode(sequence.prompt_ids)
