"""Batches through providers' jobs, with the official SDKs and a loopback server."""

import asyncio
import itertools
import json
import re

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    Environment,
    Model,
    ScriptedModel,
    ToolContext,
    UsageError,
    run_batch,
    tool,
)
from agent_runtime.models.jobs.anthropic import AnthropicJobs
from agent_runtime.models.jobs.openai import OpenAIJobs
from agent_runtime.runs.provider_batch import fetching, sending, waiting
from agent_runtime.store.reader import StoreReader
from tests.support.batches import answers
from tests.support.job_server import JobServer, doubling, history, refusal

pytestmark = pytest.mark.slow  # importing an SDK takes over a second

OPENAI = "openai:gpt-5.5"
ANTHROPIC = "anthropic:claude-sonnet-5-5"
KEY = "sk-test-0123456789abcdefghij"
FULL_PRICE = 0.002  # of one of the server's replies
both = pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])


@tool
def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setattr(waiting, "SHORTEST_PAUSE", 0.001)
    monkeypatch.setattr(waiting, "LONGEST_PAUSE", 0.01)
    with JobServer() as server:
        yield server


def model_at(server, name=ANTHROPIC, **options):
    usual = {"api_key": KEY, "prices": {"input": 1, "output": 10}, "max_tokens": 200}
    return Model(name, base_url=server.url, **(usual | options))


@pytest.fixture
def batch(server, tmp_path):
    async def run(prompts, agent=ANTHROPIC, **options):
        if isinstance(agent, str):
            agent = Agent(model_at(server, agent), tools=[double])
        tasks = [each if isinstance(each, dict) else {"prompt": each} for each in prompts]
        options = {"provider_batch": True, "out": tmp_path / "run"} | options
        async with asyncio.timeout(60):
            return await run_batch(agent, tasks, **options)

    return run


def paid_once(server):
    return set(server.billed.values()) == {1}


def once(response):
    """A hook that answers so only the first time."""
    responses = [response]

    async def hook(request):
        return responses.pop() if responses else None

    return hook


def first_time(fates):
    """Each prompt's first request has this fate."""
    return lambda body: fates.pop(history(body)[0], "ok")


@pytest.mark.parametrize(
    ("name", "protocol"), [(OPENAI, "responses"), (OPENAI, "chat"), (ANTHROPIC, "messages")]
)
async def test_each_job_gives_every_episode_a_turn_at_half_price(server, batch, name, protocol):
    agent = Agent(model_at(server, name, protocol=protocol, reasoning="off"), tools=[double])
    run = await batch(["1 0", "3 1", "5 2", "7 2"], agent, rollouts=2, concurrency=2)
    assert answers(run) == ["1", "1", "6", "6", "20", "20", "28", "28"]
    assert (server.job_sizes, server.live, server.files) == ([8, 6, 4], [], {})
    assert run.usage.cost == pytest.approx(18 * FULL_PRICE / 2)
    assert {key.removeprefix("Bearer ") for key in server.keys} == {KEY}
    turns = [message.turn for episode in run for message in episode.messages if message.turn]
    assert {turn.service_tier for turn in turns} == {"batch"}
    assert KEY.encode() not in (run.folder / "run.sqlite").read_bytes()
    store = StoreReader(run.folder)
    assert store.sql.value("SELECT count(*) FROM provider_requests") == 0
    store.close()


@both
async def test_requests_are_those_of_a_live_run(server, batch, name, tmp_path):
    agent = Agent(model_at(server, name, stream=False), tools=[double], system="Be exact.")
    await batch(["5 2"], agent)
    await batch(["5 2"], agent, provider_batch=False, out=tmp_path / "live")
    for body in server.live:
        body.pop("cache_control", None)  # of the whole history, which no later job would read
    assert [body for job in server.jobs.values() for body in job.requests.values()] == server.live


@both
async def test_only_what_may_succeed_is_asked_again(server, batch, name):
    server.fate = first_time(
        {
            "1 1": "expired",
            "2 1": "missing",
            "3 1": (500, "api_error", "Oops."),
            "4 1": (400, "invalid_request_error", f"Wrong for {KEY}."),
            "5 1": (400, "invalid_request_error", "prompt is too long"),
        }
    )
    prompts = [f"{number} 1" for number in range(1, 7)]
    run = await batch(prompts, name)
    assert answers(run) == ["2", "4", "6", None, None, "12"]
    first, *_, refused, overflowed, _ = run
    assert first.messages[1].turn.retries == 1
    assert (refused.status, overflowed.stop_reason) == ("failed", "context_overflow")
    assert "Wrong for" in refused.error and KEY not in refused.error
    assert answers(await batch(prompts, name))[3] == "8"
    assert paid_once(server)


async def test_retries_end_and_an_empty_reply_is_paid_for(server, batch):
    server.model = lambda body: ""
    run = await batch(["1 0"], Agent(model_at(server, max_retries=2)))
    assert ([it.stop_reason for it in run], server.job_sizes) == (["bad_reply"], [1, 1, 1])
    assert run.usage.cost == pytest.approx(3 * FULL_PRICE / 2)


async def test_some_bad_tasks_do_not_stop_the_others(server, batch):
    bad = (400, "invalid_request_error", "No.")
    server.fate = first_time({f"{number} 1": bad for number in range(30)})
    run = await batch([f"{number} 1" for number in range(32)], concurrency=1)
    assert (run.counts["failed"], run.counts["completed"]) == (30, 2)


@both
async def test_a_create_whose_reply_is_lost_is_found_and_not_repeated(server, batch, name):
    async def lose_the_reply(request):
        del server.hooks["created"]
        ours = server.jobs["batch_1"]
        for number in range(3):  # others' jobs of the same size
            body = {"messages": [{"role": "user", "content": f"{90 + number} 0"}]}
            entries = [{"custom_id": f"other-{number}", "body": body}]
            server.add_job(ours.provider, ours.path, entries, "body")
        return refusal(500, "api_error")

    server.hooks["created"] = lose_the_reply
    assert answers(await batch(["3 1"], name)) == ["6"]
    assert len(server.jobs) == 2 + 3 and paid_once(server)


@both
async def test_a_create_that_never_arrived_is_repeated_only_when_the_user_says_so(
    server, batch, name, monkeypatch
):
    server.hooks["creating"] = once(refusal(503, "api_error"))
    with pytest.raises(BatchStopped, match="unconfirmed"):
        await batch(["3 0"], name, provider_wait=0.2)
    assert not server.jobs
    monkeypatch.setattr(sending, "DOUBT_SECONDS", 0.1)
    with pytest.raises(BatchStopped, match="neither confirmed it nor listed it") as stop:
        await batch(["3 0"], name, allow_changes=True, resend_job="another")
    assert not server.jobs
    job = re.search(r"--resend-job (\w+)", str(stop.value))[1]
    assert answers(await batch(["3 0"], name, resend_job=job)) == ["3"]
    assert server.job_sizes == [1]


@both
async def test_a_job_that_is_listed_very_late_is_paid_for_once(server, batch, name, monkeypatch):
    unlisted = {}

    async def lose_the_job(request):
        unlisted.update([server.jobs.popitem()])
        return refusal(500, "api_error")

    server.hooks["created"] = lose_the_job
    monkeypatch.setattr(sending, "DOUBT_SECONDS", 0)
    with pytest.raises(BatchStopped, match="--resend-job"):
        await batch(["3 0"], name)
    server.jobs |= unlisted
    assert (answers(await batch(["3 0"], name)), server.job_sizes) == (["3"], [1])
    assert paid_once(server)


async def test_a_given_client_does_not_repeat_a_create(server, batch):
    import openai

    server.hooks["created"] = once(refusal(500, "api_error"))
    async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY, max_retries=5) as client:
        assert answers(await batch(["3 0"], Agent(Model(OPENAI, client=client)))) == ["3"]
    assert server.job_sizes == [1]


@both
async def test_outages_and_broken_downloads_lose_nothing(server, batch, name):
    server.model = lambda body: f"{doubling(body)}\u2028!"
    server.hooks["creating"] = once(refusal(429, "rate_limit_error"))
    server.hooks["in_progress"] = once(refusal(503, "api_error"))
    server.hooks["downloading"] = once("break")
    run = await batch([f"{number} 0" for number in range(4)], name)
    assert answers(run) == [f"{number}\u2028!" for number in range(4)]
    assert paid_once(server)


@both
async def test_replies_that_are_counted_are_waited_for(server, batch, name, monkeypatch):
    withheld = []

    async def withhold(request):
        lines = server.jobs["batch_1"].lines
        withheld.extend([lines.pop()] if len(lines) == 2 else [])

    server.hooks = {"completed": withhold, "ended": withhold}
    with pytest.raises(BatchStopped, match="waiting"):
        await batch(["1 0", "2 0"], name, provider_wait=0.3)
    assert server.job_sizes == [2]
    monkeypatch.setattr(fetching, "LATE_SECONDS", 0)
    with pytest.raises(BatchStopped, match="counts 2 replies, and so far gives 1"):
        await batch(["1 0", "2 0"], name)
    assert server.job_sizes == [2]
    assert answers(await batch(["1 0", "2 0"], name, resend_job="batch_1")) == ["1", "2"]
    assert (server.job_sizes, len(withheld)) == ([2, 1], 1)


async def test_a_job_whose_output_is_late_is_not_paid_for_again(server, batch, monkeypatch):
    lines = []

    async def withhold(request):
        lines.extend(server.jobs["batch_1"].lines)
        server.jobs["batch_1"].lines = []

    server.hooks = {"completed": withhold}
    monkeypatch.setattr(fetching, "LATE_SECONDS", 0)
    with pytest.raises(BatchStopped, match="counts 2 replies"):
        await batch(["1 0", "2 0"], OPENAI)
    server.hooks = {}
    server.jobs["batch_1"].lines = lines
    assert (answers(await batch(["1 0", "2 0"], OPENAI)), server.job_sizes) == (["1", "2"], [2])


@pytest.mark.parametrize(
    ("name", "error"),
    [
        (OPENAI, (429, "insufficient_quota", "You exceeded your current quota.")),
        (ANTHROPIC, (400, "invalid_request_error", "Your credit balance is too low.")),
    ],
)
async def test_credit_that_ran_out_in_a_job_stops_only_one_start(server, batch, name, error):
    prompts = [f"{number} 0" for number in range(8)]
    server.fate = first_time(dict.fromkeys(prompts[1:-1], error))
    with pytest.raises(BatchStopped) as stop:
        await batch(prompts, name, concurrency=1)
    assert stop.value.reason == "quota"
    run = await batch(prompts, name, concurrency=1)
    assert (run.counts["completed"], server.job_sizes) == (8, [8, 6]) and paid_once(server)


async def test_jobs_grow_again_after_a_long_rate_limit(server, batch):
    refusals = [refusal(429, "rate_limit_error") for _ in range(8)]

    async def refuse(request):
        return refusals.pop() if refusals else None

    server.hooks["creating"] = refuse
    await batch([f"{number} 0" for number in range(19)])
    assert server.job_sizes == [1, 2, 3, 5, 8]


@both
async def test_a_refused_key_stops_the_run_and_fails_no_episode(server, batch, name):
    server.hooks["creating"] = once(refusal(401, "authentication_error", f"Not {KEY}."))
    with pytest.raises(BatchStopped) as stop:
        await batch(["3 0"], name)
    assert (stop.value.reason, stop.value.run.counts["running"]) == ("auth", 1)
    assert KEY not in str(stop.value)
    assert answers(await batch(["3 0"], name)) == ["3"]


async def test_a_job_that_fails_for_one_line_or_for_all(server, batch):
    faults = [
        [{"code": "model_not_found", "message": "No such model.", "line": 1}],
        [{"code": "invalid_request", "message": "A bad line.", "line": 2}],
    ]
    server.validate = lambda job: faults.pop(0) if faults else []
    with pytest.raises(BatchStopped, match="No such model"):
        await batch(["1 0", "2 0", "3 0"], "openai:gpt-mistyped")
    run = await batch(["1 0", "2 0", "3 0"], OPENAI, concurrency=1)
    assert answers(run) == ["1", None, "3"]
    assert "A bad line" in next(run.episodes(status="failed")).error


async def test_jobs_shrink_to_fit_the_providers_queue(server, batch):
    def validate(job):
        running = [it for it in server.jobs.values() if it.status in ("in_progress", "finalizing")]
        is_full = sum(len(it.requests) for it in [job, *running]) > 3
        return [{"code": "token_limit_exceeded", "message": "Full."}] * is_full

    server.validate = validate
    run = await batch([f"{number} 0" for number in range(10)], OPENAI)
    assert answers(run) == [str(number) for number in range(10)]
    assert paid_once(server) and len(server.jobs) < 16


@pytest.mark.parametrize(("name", "api"), [(OPENAI, OpenAIJobs), (ANTHROPIC, AnthropicJobs)])
async def test_the_size_limits(server, batch, name, api, monkeypatch):
    monkeypatch.setattr(api, "max_requests", 3)
    monkeypatch.setattr(api, "max_bytes", 9000)
    padded = [f"{number}{' ' * 5000}0" for number in (8, 9)]
    run = await batch([*(f"{n} 0" for n in range(7)), f"7{' ' * 9000}0", *padded], name)
    assert answers(run) == [*"0123456", None, "8", "9"]
    assert max(server.job_sizes) == 3 and max(server.sizes) <= 9000
    assert "larger than a whole batch job" in next(run.episodes(status="failed")).error


@both
async def test_it_may_leave_and_come_back_and_waiting_is_not_timed(server, batch, name):
    agent = Agent(model_at(server, name), tools=[double], max_seconds=1000)
    server.holds = {"in_progress"}
    seen = []
    with pytest.raises(BatchStopped, match=r"2 episodes are waiting.*\n.*batch_1") as stop:
        await batch(["1 1", "2 1"], agent, provider_wait=0, on_progress=seen.append)
    assert stop.value.reason == "waiting"
    assert (seen[-1].with_provider, seen[-1].provider_jobs[0].requests) == (2, 2)
    with pytest.raises(UsageError, match="has requests in batch jobs"):
        await batch(["1 1", "2 1"], agent, provider_batch=False)
    with pytest.raises(BatchStopped):
        await batch(["1 1", "2 1"], agent, provider_wait=0.5)
    server.holds = set()
    run = await batch(["1 1", "2 1"], agent)
    assert (answers(run), server.job_sizes) == (["2", "4"], [2, 2])
    for episode in run:
        assert episode.seconds < episode.messages[1].turn.timing.e2el - 0.25


async def test_a_job_that_is_not_found_is_not_sent_again(server, batch):
    with pytest.raises(BatchStopped):
        await batch(["1 0"], provider_wait=0)
    server.hooks["in_progress"] = once(refusal(404, "not_found_error"))
    with pytest.raises(BatchStopped, match="Use the key and the address"):
        await batch(["1 0"])
    assert (answers(await batch(["1 0"])), server.job_sizes) == (["1"], [1])


async def test_a_deleted_job_can_be_given_up(server, batch):
    with pytest.raises(BatchStopped):
        await batch(["1 0"], provider_wait=0)
    server.jobs.clear()
    with pytest.raises(BatchStopped, match="--resend-job batch_1 "):
        await batch(["1 0"], allow_changes=True)
    assert answers(await batch(["1 0"], resend_job="batch_1")) == ["1"]


@both
async def test_a_job_that_a_person_cancels_stops_the_run(server, batch, name):
    with pytest.raises(BatchStopped):
        await batch(["1 0", "2 0"], name, provider_wait=0)
    server.cancel(server.jobs["batch_1"])
    with pytest.raises(BatchStopped, match="cancelled at the provider"):
        await batch(["1 0", "2 0"], name)
    assert (answers(await batch(["1 0", "2 0"], name)), server.job_sizes) == (["1", "2"], [2, 1])


@both
async def test_stragglers_finish_live(server, batch, name):
    run = await batch(["1 0", "2 0", "3 3"], name, finish_live=1)
    assert (answers(run), server.job_sizes, len(server.live)) == (["1", "2", "24"], [3], 3)
    assert run.usage.cost == pytest.approx(3 * FULL_PRICE / 2 + 3 * FULL_PRICE)


@both
async def test_finishing_live_cancels_a_job_and_keeps_its_replies(server, batch, name):
    server.holds = {"in_progress"}
    with pytest.raises(BatchStopped):
        await batch(["1 1", "2 1"], name, provider_wait=0)
    assert answers(await batch(["1 1", "2 1"], name, finish_live=2)) == ["2", "4"]
    assert (server.job_sizes, len(server.live)) == ([2], 3) and paid_once(server)


async def test_no_job_can_pass_the_cap(server, batch):
    server.model = lambda body: "Done."
    prompts = [f"{number} {'word ' * 400}" for number in range(30)]
    with pytest.raises(BatchStopped, match="raise --max-run-cost") as stop:
        await batch(prompts, max_run_cost=0.01)
    assert 0.008 <= stop.value.run.usage.cost <= 0.01
    assert stop.value.run.usage.cost == pytest.approx(len(server.billed) * FULL_PRICE / 2)
    assert answers(await batch(prompts, max_run_cost=1)) == ["Done."] * 30
    assert paid_once(server)


async def test_sub_agents_share_jobs_and_other_requests_are_live(server, batch):
    @tool
    async def ask(context: ToolContext) -> str:
        """Asks the model."""
        return (await context.generate("9 0")).text

    def model(body):
        prompt, results = history(body)
        if prompt != "Delegate.":
            return doubling(body)
        calls = [("helper", {"task": "1 1"}), ("helper", {"task": "2 2"}), ("ask", {})]
        return " ".join(results) or [*calls, ("local", {"task": "Hello."})]

    server.model = model
    helper = Agent(model_at(server, OPENAI), tools=[double]).as_tool("helper")
    local = Agent(ScriptedModel(["Hi."])).as_tool("local")
    run = await batch(["Delegate."], Agent(model_at(server), tools=[helper, ask, local]))
    assert answers(run) == ["2 8 9 Hi."]
    assert (server.job_sizes, len(server.live)) == ([1, 2, 2, 1, 1], 1) and paid_once(server)
    assert run.usage.cost == pytest.approx(7 * FULL_PRICE / 2 + FULL_PRICE)


async def test_a_paid_reply_is_taken_though_a_limit_was_reached_meanwhile(server, batch):
    calls = [("helper", {"task": "1 0"}), ("helper", {"task": "2 0"})]
    server.model = lambda body: calls if history(body)[0] == "Delegate." else doubling(body)
    helper = Agent(model_at(server)).as_tool("helper", max_concurrency=1)
    run = await batch(["Delegate."], Agent(model_at(server), tools=[helper], max_cost=0.0015))
    assert [episode.stop_reason for episode in run] == ["max_cost"]
    assert run.usage.cost == pytest.approx(3 * FULL_PRICE / 2)


async def test_a_reply_that_no_one_takes_is_counted_and_a_hook_is_asked_once(server, batch):
    @tool
    def leave(context: ToolContext) -> str:
        """Ends the episode."""
        context.end()
        return "Gone."

    def model(body):
        prompt, _ = history(body)
        calls = [("helper", {"task": "1 1"})] + [("leave", {})] * (prompt == "Leave.")
        if prompt == "1 1":
            return doubling(body)
        return "Done." if history(body)[1] else calls

    server.model = model
    asked = []
    helper = Agent(model_at(server), tools=[double]).as_tool("helper")
    agent = Agent(
        model_at(server),
        tools=[helper, leave],
        before_call=lambda call, context: asked.append(call.name) or True,
    )
    run = await batch(["Stay.", "Leave."], agent)
    assert ([it.stop_reason for it in run], asked.count("helper")) == (["answer", "ended"], 2)
    assert run.usage.cost == pytest.approx(server.billed.total() * FULL_PRICE / 2)


async def test_a_summary_after_an_overflow_goes_through_jobs(server, batch):
    turns = itertools.count()
    fates = ["ok", "ok", (400, "invalid_request_error", "prompt is too long")]
    server.fate = lambda body: fates.pop(0) if fates else "ok"

    def model(body):
        if "Your notes" in json.dumps(body):
            return "Done."
        return (
            "Notes."
            if "Call no tool" in json.dumps(body)
            else [("double", {"number": next(turns)})]
        )

    server.model = model
    run = await batch(["Go."], Agent(model_at(server), tools=[double], context_window=10**6))
    assert (answers(run), server.job_sizes) == (["Done."], [1] * 5)
    assert run.usage.cost == pytest.approx(4 * FULL_PRICE / 2)


async def test_a_reply_to_other_settings_is_counted_and_not_used(server, batch):
    with pytest.raises(BatchStopped):
        await batch(["1 0"], Agent(model_at(server)), provider_wait=0)
    changed = Agent(model_at(server, max_tokens=300))
    with pytest.raises(UsageError, match="other settings"):
        await batch(["1 0"], changed)
    run = await batch(["1 0"], changed, allow_changes=True)
    assert [body["max_tokens"] for body in server.jobs["batch_2"].requests.values()] == [300]
    assert run.usage.cost == pytest.approx(FULL_PRICE)


class Counting(Environment):
    @tool
    def double(self, number: int) -> int:
        """Doubles a number."""
        self.state["calls"] = self.state.get("calls", 0) + 1
        return 2 * number

    def score(self, episode):
        return self.state["calls"]


class Forgetful(Environment):
    @tool
    def double(self, number: int) -> int:
        """Doubles a number."""
        self.calls = getattr(self, "calls", 0) + 1
        return 2 * number

    def score(self, episode):
        return self.calls


class Replayable(Forgetful):
    replayable = True


@pytest.mark.parametrize(("kind", "live"), [(Counting, 0), (Replayable, 0), (Forgetful, 3)])
async def test_an_environment_keeps_its_state_or_goes_on_live(server, batch, kind, live):
    seen = []
    run = await batch(["1 3"], Agent(model_at(server), environment=kind), on_progress=seen.append)
    assert [(episode.answer, episode.scores) for episode in run] == [("8", {"reward": 3})]
    assert (len(server.live), seen[-1].kept_open) == (live, bool(live))


async def test_a_tool_can_keep_its_episode_open(server, batch):
    @tool(name="double")
    def adding(number: int, context: ToolContext) -> int:
        """Adds up the numbers so far."""
        context.keep_open("the numbers")
        context.resources.setdefault("numbers", []).append(number)
        return sum(context.resources["numbers"])

    run = await batch(["1 3"], Agent(model_at(server), tools=[adding]))
    assert (answers(run), server.job_sizes) == (["4"], [1])


async def test_a_call_beside_a_waiting_sub_agent_can_keep_its_episode_open(server, batch):
    @tool
    async def count(context: ToolContext) -> int:
        """Counts its calls."""
        await asyncio.sleep(0.1)  # the helper has asked by then
        context.keep_open("the count")
        context.resources["count"] = context.resources.get("count", 0) + 1
        return context.resources["count"]

    def model(body):
        prompt, results = history(body)
        if prompt != "Go.":
            return doubling(body)
        calls = {0: [("helper", {"task": "7 0"}), ("count", {})], 2: [("count", {})]}
        return calls.get(len(results)) or " ".join(results)

    server.model = model
    helper = Agent(model_at(server)).as_tool("helper")
    run = await batch(["Go.", "3 0"], Agent(model_at(server), tools=[helper, count]))
    assert (answers(run), server.job_sizes) == (["7 1 2", "3"], [2]) and paid_once(server)


async def test_an_environment_that_could_never_wait_is_refused(server, batch):
    class Guessing(Forgetful):
        def start(self):
            self.secret = 7

    with pytest.raises(BatchStopped, match="attributes secret of Guessing"):
        await batch(["1 1", "2 1"], Agent(model_at(server), environment=Guessing))
    assert not (server.jobs or server.live)


async def test_sampling_until_enough_pass(server, batch):
    tasks = [{"prompt": f"{n} 1", "target": str(2 * n + n % 2)} for n in range(8)]
    run = await batch(tasks, score="exact", accept_until=3)
    assert sum(episode.scores["exact"] for episode in run) >= 3 and not server.live


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"name": "vllm:qwen"}, {}, "only OpenAI's and Anthropic's"),
        ({"fallbacks": [ScriptedModel(["Hi."])]}, {}, "fallbacks"),
        ({"extra_body": {"mcp_servers": [{"authorization_token": KEY}]}}, {}, "holds a key"),
        ({"name": OPENAI, "max_tokens": None}, {"max_run_cost": 5}, "needs max_tokens"),
        ({"api_key": None}, {}, "has no key"),
        ({}, {"lost_state": "restart"}, "no --lost-state"),
        ({}, {"replay": "old"}, "a replay"),
        ({}, {"provider_batch": False, "finish_live": 3}, "need --provider-batch"),
    ],
)
async def test_what_cannot_go_through_jobs_is_refused(server, batch, model, options, message):
    with pytest.raises(UsageError, match=message):
        await batch(["1 0"], Agent(model_at(server, **model)), **options)
    assert not server.keys


async def test_hooks_and_a_policy_are_asked_once_though_the_episode_is_closed_each_turn(
    server, batch
):
    def count(request, context):
        context.state["requests"] = context.state.get("requests", 0) + 1
        request.withhold("spare")

    def allow(call, context):
        context.state["approvals"] = context.state.get("approvals", 0) + 1
        return True

    tools = [double, tool(double.function, name="spare")]
    agent = Agent(model_at(server), tools=tools, before_request=count, needs_approval=["double"])
    [episode] = await batch(["3 2"], agent, approvals=allow)
    assert (episode.answer, episode.state) == ("12", {"requests": 3, "approvals": 2})
    assert paid_once(server) and server.live == []


async def test_a_summary_in_parts_and_a_second_try_are_each_paid_for_once(server, batch):
    @tool
    def page(number: int) -> str:
        return f"FACT-{number}".ljust(2000, ".")

    turns = itertools.count()
    asked = []
    fates = ["ok"] * 4 + [(400, "invalid_request_error", "prompt is too long")] * 2
    server.fate = lambda body: fates.pop(0) if fates else "ok"

    def model(body):
        text = json.dumps(body)
        if "Call no tool" not in text:
            return "Done." if "Your notes" in text else [("page", {"number": next(turns)})]
        asked.append(text)
        return "Notes." if len(asked) > 1 else [("page", {"number": 99})]

    server.model = model
    agent = Agent(model_at(server), tools=[page], keep_results=1, summarize_at=0.75)
    run = await batch(["Go."], agent)
    assert answers(run) == ["Done."] and len(set(asked)) == len(asked) > 2
    assert run.usage.cost == pytest.approx(server.billed.total() * FULL_PRICE / 2)
