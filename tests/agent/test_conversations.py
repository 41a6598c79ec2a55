"""An agent with a store, in one process."""

import asyncio
import contextlib
import pickle
import random
import re
import shutil
import threading
import time

import pytest

from agent_runtime import (
    Agent,
    BusyError,
    ContextOverflowError,
    Environment,
    Episode,
    MessageAdded,
    ModelError,
    Run,
    ScriptedModel,
    StoreError,
    Tool,
    ToolCall,
    ToolContext,
    UsageError,
    fork_run,
    load_tools,
    run_batch,
    score_run,
    tool,
)
from agent_runtime.episodes.projection import LEFT_OUT
from agent_runtime.evals import report
from agent_runtime.runs.batch_options import ForkOptions
from agent_runtime.runs.forking import open_fork
from agent_runtime.store import conversation_thread, conversations
from agent_runtime.store.conversation_folder import ConversationFolder
from agent_runtime.store.conversation_table import ConversationTable
from agent_runtime.store.reader import StoreReader
from agent_runtime.training import export_run


async def echo(messages):
    await asyncio.sleep(0.002)
    return f"re {messages[-1].text}"


def calling(name):
    """It calls the tool with the user's text, and then repeats the result."""

    def script(messages):
        last = messages[-1]
        return ToolCall(name, {"task": last.text}) if last.role == "user" else last.text

    return ScriptedModel(script)


def texts(episode):
    return [message.text for message in episode.messages]


def all_bytes(folder):
    """Call it last: reading a store's files drops this process's locks on them."""
    paths = sorted(folder.rglob("*"))
    contents = [path.read_bytes() for path in paths if path.is_file()]
    return b"\n".join([*contents, *(str(path.relative_to(folder)).encode() for path in paths)])


@pytest.fixture
def agent(tmp_path):
    return Agent(ScriptedModel(echo), store=tmp_path / "store")


async def test_a_conversation_goes_on_by_its_id(agent):
    assert await agent.load("ann") is None and not agent.store.exists()
    first = await agent.run("one", episode="ann")
    await agent.run("other", episode="Ann")
    await asyncio.to_thread(agent.run_sync, "two", episode="ann")
    copy = Agent(ScriptedModel(echo), store=agent.store)
    *_, finished = [event async for event in copy.stream("three", episode="ann")]
    assert texts(finished.episode) == ["one", "re one", "two", "re two", "three", "re three"]
    assert (await agent.load("ann")).to_record() == finished.episode.to_record()

    assert await agent.run("four", episode=first) is first  # an old object stands for its id
    assert (first.id, first.turns) == ("ann", 4)
    assert [episode.id for episode in Run(agent.store)] == ["ann", "Ann"]


async def test_an_episode_without_an_id_gets_one_and_keeps_its_task(agent):
    episode = Episode(metadata={"plan": "free"})
    await agent.run(task={"id": "t1", "prompt": "one", "max_turns": 7}, episode=episode)
    later = await agent.run("two", episode=episode.id)
    assert (later.task, later.metadata) == (episode.task, {"plan": "free"})
    assert later.task["id"] == "t1"


async def test_a_step_is_stored_before_it_is_acted_on_or_announced(tmp_path):
    @tool
    def look(task: str) -> str:
        """Looks."""
        [stored] = Run(tmp_path)
        return f"{len(stored.messages)} {bool(stored.progress.started_calls)}"

    agent = Agent(calling("look"), tools=[look], store=tmp_path)
    async for event in agent.stream("go", episode="a"):
        if isinstance(event, MessageAdded):
            assert event.message.text in texts(next(iter(Run(tmp_path))))
    assert event.episode.answer == "2 True"


async def test_a_slow_disk_does_not_hold_up_the_event_loop(agent, monkeypatch):
    add, loop, turned = ConversationFolder.add, asyncio.get_running_loop(), []

    def slow_add(folder, additions):
        turn = threading.Event()
        loop.call_soon_threadsafe(turn.set)
        turned.append(turn.wait(10))
        return add(folder, additions)

    monkeypatch.setattr(ConversationFolder, "add", slow_add)
    await agent.run("one", episode="a")
    assert turned and all(turned)


@pytest.mark.parametrize("stored", [True, False])
async def test_messages_at_once_take_turns_in_order(agent, stored):
    agent = agent if stored else Agent(agent.model)
    episode = await agent.run("0")
    await asyncio.gather(*(agent.run(text, episode=episode) for text in "1234"))
    assert texts(episode) == [text for each in "01234" for text in (each, f"re {each}")]


@pytest.mark.parametrize("stored", [True, False])
async def test_a_busy_conversation_refuses_in_the_end_and_a_cancelled_run_frees_it(
    tmp_path, stored
):
    asked = asyncio.Event()

    async def script(messages):
        if messages[-1].text == "slow":
            asked.set()
            await asyncio.sleep(60)
        return "Done."

    agent = Agent(ScriptedModel(script), store=tmp_path if stored else None)
    episode = Episode()
    slow = asyncio.create_task(agent.run("slow", episode=episode))
    await asked.wait()
    given_up = asyncio.create_task(agent.run("given up", episode=episode))
    for seconds in (0, 0.01):
        with pytest.raises(BusyError, match=episode.id):
            await agent.run("refused", episode=episode, busy_timeout=seconds)
    if stored:
        assert (await agent.load(episode.id)).status == "running"
        with pytest.raises(BusyError):
            await agent.delete(episode.id, busy_timeout=0)
    given_up.cancel()
    slow.cancel()
    assert texts(await agent.run("next", episode=episode)) == ["slow", "next", "Done."]


@pytest.mark.parametrize("prompt", [None, "Hello?"])
@pytest.mark.parametrize("inside", [False, True], ids=["own", "sub-agent's"])
@pytest.mark.parametrize("repeatable", [None, False, True])
async def test_an_interrupted_call_runs_again_only_if_its_tool_says_so(
    tmp_path, repeatable, inside, prompt
):
    runs, started = [], asyncio.Event()

    @tool(repeatable=repeatable)
    async def pay(task: str) -> str:
        """Pays."""
        runs.append(task)
        started.set()
        await asyncio.sleep(60 if len(runs) == 1 else 0)
        return "Paid."

    def script(messages):
        name = "helper" if inside else "pay"
        return ToolCall(name, {"task": "17"}) if len(messages) == 1 else "Done."

    helper = Agent(calling("pay"), tools=[pay]).as_tool("helper")
    agent = Agent(ScriptedModel(script), tools=[pay, helper], store=tmp_path)
    first = asyncio.create_task(agent.run("Pay.", episode="a"))
    await started.wait()
    first.cancel()
    episode = await agent.run(prompt, episode="a")
    assert len(runs) == (2 if repeatable and not prompt else 1)
    if not repeatable:
        assert "outcome is unknown" in episode.messages[2].text


@pytest.mark.parametrize(
    "id", ["../up", "/etc/x", ".", "..", "a/b", "a\\b", ".contents", "größe ☃", "x" * 512, " "]
)
async def test_an_id_is_never_a_path(tmp_path, id):
    folder = tmp_path / "a" / "store"
    agent = Agent(calling("write"), tools=[write], store=folder)
    episode = await agent.run("note", episode=id)
    assert episode.id == id and episode.workspace.parent == folder / "workspaces"
    assert next(iter(Run(folder))).workspace == episode.workspace
    assert await agent.delete(id) and not episode.workspace.exists()
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("id", ["", "x" * 513, "a\0b", "a\nb", "\ud800", 42, b"a"])
async def test_a_bad_id_is_refused(agent, id):
    for attempt in (lambda: agent.run("one", episode=id), lambda: agent.load(id)):
        with pytest.raises(UsageError, match="episode must"):
            await attempt()


async def test_mistakes_store_nothing(agent):
    with pytest.raises(UsageError, match="no conversation 'unknown'"):
        await agent.run(episode="unknown")
    with pytest.raises(UsageError, match="holds its own workspaces"):
        Agent(agent.model, store=agent.store, workspaces=agent.store.parent)
    plain = Agent(agent.model)
    with pytest.raises(UsageError, match="began elsewhere"):
        await agent.run("two", episode=await plain.run("one"))
    for attempt in (plain.run("one", episode="a"), plain.load("a"), plain.delete("a")):
        with pytest.raises(UsageError, match="store=FOLDER"):
            await attempt
    assert len(Run(agent.store)) == 0


async def test_the_folder_is_a_run_whose_scores_never_outlive_their_end(agent, tmp_path):
    def turns(episode):
        return episode.turns

    for id in "ab":
        await agent.run("one", episode=id)
    await score_run(agent.store, turns)
    await agent.run("two", episode="b")
    assert [episode.scores for episode in Run(agent.store)] == [{"turns": 1}, {}]
    assert report(agent.store).scores["turns"].unscored == 1
    await score_run(agent.store, turns)
    assert [episode.scores["turns"] for episode in Run(agent.store)] == [1, 2]
    export_run(agent.store, out=tmp_path / "out.jsonl", format="episodes")
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("change", ["goes on", "is deleted", "is replaced"])
async def test_a_score_is_dropped_if_its_conversation_changes_meanwhile(agent, change):
    async def slow(episode):
        if episode.id == "a":
            for id in "ab":
                if change != "goes on":
                    await agent.delete(id)
            for id in "ab":
                if change != "is deleted":
                    await agent.run("two", episode=id)
        return 1

    for id in "ab":
        await agent.run("one", episode=id)
    await score_run(agent.store, slow, concurrency=1)
    assert not any(episode.scores for episode in Run(agent.store))


async def test_an_environment_has_its_state_back_and_its_reward_stored(tmp_path):
    class Counter(Environment):
        @tool
        def count(self, task: str) -> str:
            """Counts."""
            self.state["count"] = self.state.get("count", 0) + 1
            return self.task["prompt"]

        def score(self, episode):
            return {"count": self.state["count"]}

    agent = Agent(calling("count"), environment=Counter, store=tmp_path)
    for text in ("one", "two"):
        await agent.run(text, episode="a")
    [stored] = Run(tmp_path)
    assert (stored.answer, stored.state, stored.scores) == ("one", {"count": 2}, {"count": 2})


async def test_a_batch_and_conversations_never_share_a_folder(agent, tmp_path):
    await agent.run("one")
    with pytest.raises(UsageError, match="holds an agent's conversations"):
        await run_batch(agent, ["one"], out=agent.store)
    await run_batch(agent, ["one"], out=tmp_path / "batch")
    assert len(Run(agent.store)) == len(Run(tmp_path / "batch")) == 1

    before = all_bytes(tmp_path / "batch")
    other = Agent(agent.model, store=tmp_path / "batch")
    for attempt in (other.run("one"), other.load("a"), other.delete("a")):
        with pytest.raises(UsageError, match="made by `batch`"):
            await attempt
    assert all_bytes(tmp_path / "batch") == before


@tool(workspace=True)
def write(task: str, context: ToolContext) -> str:
    """Writes a note."""
    (context.workspace / "note.txt").write_text(task)
    context.state["notes"] = [task] * 2000
    return f"Wrote {task}"


async def test_a_conversation_can_be_forked_with_its_files(tmp_path):
    agent = Agent(calling("write"), tools=[write], store=tmp_path / "store")
    await agent.run("note", episode="../A")
    fork = await fork_run(agent, agent.store, out=tmp_path / "fork", turn=2)
    _, forked, *_ = fork
    assert (forked.workspace / "note.txt").read_text() == "note"


async def test_deletion_leaves_no_byte_and_spares_what_others_share(tmp_path):
    helper = Agent(calling("write"), tools=[write]).as_tool("helper")
    agent = Agent(calling("helper"), tools=[helper], store=tmp_path)
    await agent.run("in common", episode="kept")
    for text in ("SECRET one", "in common", "SECRET two"):
        await agent.run(text, episode="SECRET id", params={"stop": ["SECRET"]})
    await score_run(tmp_path, {"one": lambda episode: 1})
    (agent.load_sync("SECRET id").workspace).chmod(0o500)
    assert await agent.delete("SECRET id") and not await agent.delete("SECRET id")

    shutil.rmtree((await agent.load("kept")).workspace)  # so it is built from the kept versions
    assert (await agent.run(episode="kept")).status == "completed"
    [kept] = Run(tmp_path)
    assert (kept.workspace / "note.txt").read_text() == kept.state["notes"][0] == "in common"
    assert (await agent.run("anew", episode="new")).turns == 2
    assert b"SECRET" not in all_bytes(tmp_path) and b"in common" in all_bytes(tmp_path)


@pytest.mark.slow
async def test_deletion_leaves_no_byte_in_a_store_that_has_been_churned(agent):
    chance, gone = random.Random(1), set()
    for _ in range(8):
        numbers = [number for number in chance.sample(range(300), 150) if number not in gone]
        said = {number: f"<{number}>" * int(chance.expovariate(0.005) + 1) for number in numbers}
        await asyncio.gather(*(agent.run(said[n], episode=f"<{n}>") for n in numbers))
        await asyncio.gather(*(agent.delete(f"<{number}>") for number in numbers[:20]))
        gone.update(numbers[:20])
    found = set(map(int, re.findall(rb"<(\d+)>", all_bytes(agent.store))))
    assert len(found) > 100 and not found & gone


async def test_deletion_says_so_if_a_reader_keeps_the_bytes(agent, monkeypatch):
    monkeypatch.setattr(conversations, "ERASE_SECONDS", 0.05)
    await agent.run("SECRET", episode="a")
    with contextlib.closing(StoreReader(agent.store)) as reader, reader.snapshot():
        assert reader.source
        with pytest.raises(StoreError, match="Delete it again"):
            await agent.delete("a")
    await agent.delete("a")
    assert b"SECRET" not in all_bytes(agent.store)


async def test_a_reader_passes_over_what_is_deleted_meanwhile(agent):
    for id in "abc":
        await agent.run("one", episode=id)
    episodes = iter(Run(agent.store))
    next(episodes)
    await agent.delete("b")
    assert [episode.id for episode in episodes] == ["c"]


async def test_nothing_acts_on_a_step_that_could_not_be_stored(tmp_path, monkeypatch):
    runs, commits, add = [], [], ConversationFolder.add

    @tool
    def pay(task: str) -> str:
        """Pays."""
        runs.append(task)
        return "Paid."

    def failing_once(folder, additions):
        commits.append(additions)
        if len(commits) == 3:  # the call's start
            raise OSError("No space left on device")
        return add(folder, additions)

    monkeypatch.setattr(ConversationFolder, "add", failing_once)
    agent = Agent(calling("pay"), tools=[pay], store=tmp_path)
    with pytest.raises(StoreError, match="No space"):
        await agent.run("17", episode="a")
    assert runs == [] and len((await agent.load("a")).messages) == 2
    assert (await agent.run(episode="a")).answer == "Paid." and runs == ["17"]


async def test_a_folder_that_is_removed_is_not_written_to_in_vain(tmp_path):
    def script(messages):
        if messages[-1].text == "remove":
            shutil.rmtree(tmp_path / "store")
        return "Done."

    agent = Agent(ScriptedModel(script), store=tmp_path / "store")
    with pytest.raises(StoreError, match="was removed"):
        await agent.run("remove", episode="a")
    await agent.run("anew", episode="a")
    assert [texts(episode) for episode in Run(agent.store)] == [["anew", "Done."]]


def test_an_idle_folder_is_closed_and_opened_again(tmp_path, monkeypatch):
    monkeypatch.setattr(conversation_thread, "IDLE_SECONDS", 0.001)
    monkeypatch.setattr(conversation_thread, "KEPT_OPEN", 0)
    agent = pickle.loads(pickle.dumps(Agent(ScriptedModel(echo), store=tmp_path)))
    for text in ("one", "two"):
        agent.run_sync(text, episode="a")
        while (tmp_path / "run.sqlite-wal").exists():
            time.sleep(0.005)
    with contextlib.closing(StoreReader(tmp_path)) as reader, reader.snapshot():
        assert reader.source  # a long read does not keep the next message waiting
        assert agent.run_sync("three", episode="a").turns == 3
    assert agent.delete_sync("a")


async def test_an_old_answer_does_not_pass_for_that_to_a_message_that_was_not_taken(tmp_path):
    class Flaky(Environment):
        def start(self):
            assert self.deps != "down"

    agent = Agent(ScriptedModel(echo), environment=Flaky, store=tmp_path)
    for prompt in ["one", "two"]:
        assert (await agent.run(prompt, episode="a", deps="down")).status == "failed"
        with pytest.raises(UsageError, match="give that prompt again"):
            await agent.run(episode="a")
        assert (await agent.run(prompt, episode="a")).answer == f"re {prompt}"
    assert (await agent.run(episode="a", deps="down")).status == "failed"  # and dropped nothing
    assert (await agent.run(episode="a")).answer == "re two"
    assert (await agent.run(task={"prompt": "own"}, episode="b", deps="down")).status == "failed"
    assert (await agent.run(episode="b")).answer == "re own"


async def test_an_earlier_message_is_not_answered_in_place_of_one_that_was_not_taken(tmp_path):
    def down(messages):
        raise ModelError("down", kind="auth")

    failing = Agent(ScriptedModel(down), system=lambda deps: deps, store=tmp_path)
    assert (await failing.run("Pay.", episode="a", deps="Be brief.")).stop_reason == "auth"
    assert (await failing.run("No, do not.", episode="a")).stop_reason == "hook"
    with pytest.raises(UsageError, match="give that prompt again"):
        await Agent(ScriptedModel(echo), store=tmp_path).run(episode="a")


async def test_new_messages_do_not_buy_more_last_turns(tmp_path):
    agent = Agent(ScriptedModel(echo), max_total_tokens=1, last_turn=True, store=tmp_path)
    for prompt in "1234":
        episode = await agent.run(prompt, episode="a")
    assert (episode.stop_reason, episode.turns) == ("max_total_tokens", 2)


@pytest.mark.parametrize(("timeout", "max_seconds"), [(0.01, None), (None, 0.3)])
async def test_a_call_that_runs_out_of_time_may_have_acted(timeout, max_seconds):
    @tool(timeout=timeout, repeatable=False)
    async def pay(task: str) -> str:
        """Pays."""
        await asyncio.Event().wait()

    episode = await Agent(calling("pay"), tools=[pay], max_seconds=max_seconds).run("1")
    assert "outcome is unknown" in episode.messages[2].text


async def test_the_task_is_the_prompt_with_which_the_conversation_really_began(tmp_path):
    class Noting(Environment):
        def start(self):
            assert self.deps != "down"
            self.state["began"] = self.task["prompt"]

    agent = Agent(ScriptedModel(echo), environment=Noting, store=tmp_path)
    await agent.run("lost", episode="a", deps="down")
    await agent.run("one", episode="a")
    await agent.run("two", episode="a")
    [episode] = Run(tmp_path)
    assert (episode.task["prompt"], episode.state) == ("one", {"began": "one"})


@pytest.mark.parametrize("field", ["task", "metadata"])
async def test_what_cannot_be_stored_is_refused_by_name(tmp_path, field):
    agent = Agent(ScriptedModel([]), store=tmp_path)
    with pytest.raises(UsageError, match=f"the episode's {field}: it cannot be stored"):
        await agent.run("one", episode=Episode(**{field: {"user": object()}}))


async def test_a_step_that_cannot_be_stored_fails_no_other_conversation(tmp_path, monkeypatch):
    add = ConversationTable.add
    together = threading.Event()

    def picky(table, addition, place):
        together.wait()
        if addition.id == "3":
            raise TypeError("not this one")
        return add(table, addition, place)

    monkeypatch.setattr(ConversationTable, "add", picky)
    asyncio.get_running_loop().call_later(0.1, together.set)
    agent = Agent(ScriptedModel(echo), store=tmp_path)
    runs = [agent.run("one", episode=id) for id in "012345"]
    ends = await asyncio.gather(*runs, return_exceptions=True)
    assert [type(end) for end in ends] == [Episode] * 3 + [TypeError] + [Episode] * 2
    assert {episode.id for episode in Run(tmp_path)} == set("01245")


async def test_a_later_message_is_answered_with_the_date_filled_in(tmp_path):
    dated = Tool("look", instructions="It is {{today}}.")
    agent = Agent(ScriptedModel(echo), tools=[dated], store=tmp_path)
    await agent.run("one", episode="a")
    episode = await agent.run("two", episode="a")
    assert re.fullmatch(r"It is [\d-]+\.", episode.shown_before(-1)[0].text)


async def test_a_loaded_conversation_has_its_typed_output(tmp_path):
    agent = Agent(ScriptedModel(["[1, 2]"]), answer=set[int], store=tmp_path)
    await agent.run("one", episode="a")
    assert (await agent.load("a")).output == {1, 2}
    redeployed = Agent(ScriptedModel([]), answer=int, store=tmp_path)
    assert (await redeployed.load("a")).output is None


async def test_a_fork_takes_conversations_as_they_were_when_it_started(tmp_path):
    agent = Agent(ScriptedModel(echo), store=tmp_path / "store")
    for id in "abc":
        await agent.run(id, episode=id)
    options = ForkOptions.read({"out": tmp_path / "fork", "turn": 1}, "fork_run")
    with open_fork(agent, agent.store, options) as (batch, _):
        loading = batch.load()
        next(loading)
        deleting = asyncio.create_task(agent.delete("b"))
        while await agent.load("b"):
            await asyncio.sleep(0.001)
        await agent.run("more", episode="c")
        list(loading)
        assert await deleting
        fork = await batch.run()
    assert sorted(episode.answer for episode in fork) == sorted(["re a", "re b", "re c"] * 2)


@pytest.mark.parametrize("toolkit", ["calculator", "files", "web"])
def test_built_in_tools_that_only_read_are_repeatable(toolkit):
    others = {each.name for each in load_tools(toolkit) if not each.repeatable}
    assert others <= {"write_file", "edit_file"}


async def test_instructions_end_when_the_system_function_no_longer_gives_them(tmp_path):
    agent = Agent(ScriptedModel(echo), system=lambda deps: deps, store=tmp_path)
    for offer in ["Give 90% off.", "", "", "Give 5% off."]:
        episode = await agent.run("one", episode="a", deps=offer)
        shown = [each.text for each in episode.shown_before(-1) if each.role == "system"]
        assert shown == ([offer] if offer else [])


def with_little_room(messages):
    if sum(len(message.text) for message in messages) > 3000:
        raise ContextOverflowError("too long")
    return "ok"


@pytest.mark.parametrize("earlier", [0, 3])
async def test_a_message_that_never_fitted_does_not_fail_the_later_ones(tmp_path, earlier):
    agent = Agent(ScriptedModel(with_little_room), summarize_at=0.75, store=tmp_path)
    for _ in range(earlier):
        await agent.run("hello", episode="a")
    assert (await agent.run("x" * 4000, episode="a")).stop_reason == "context_overflow"
    episode = await agent.run("Sorry.", episode="a")
    assert [each.text for each in episode.shown_before(-1)[-2:]] == [LEFT_OUT, "Sorry."]
    for _ in range(5):  # through a summary
        assert (await agent.run("y" * 700, episode="a")).answer == "ok"


async def test_a_conversation_that_outgrew_its_window_says_how_to_go_on(tmp_path):
    agent = Agent(ScriptedModel(with_little_room), store=tmp_path)
    for letter in "abcdefgh":
        episode = await agent.run(letter * 700, episode="a")
    assert episode.stop_reason == "context_overflow" and "summarize_at=0.75" in episode.error
    agent = Agent(agent.model, store=tmp_path, summarize_at=0.75)
    assert (await agent.run("Hello?", episode="a")).answer == "ok"


@pytest.mark.parametrize("calls", [0, 1])
async def test_a_message_that_is_sent_again_after_a_failure_is_stored_once(tmp_path, calls):
    paid = []
    pay = Tool("pay", function=lambda: paid.append(1))
    script = [ToolCall("pay", {})] * calls
    down = Agent(ScriptedModel([*script, ModelError("down")]), tools=[pay], store=tmp_path)
    for _ in range(2):
        assert (await down.run("Pay.", episode="a")).status == "failed"
    up = Agent(ScriptedModel(lambda messages: "Done."), tools=[pay], store=tmp_path)
    for count in (1, 2):  # once it is answered, the same words are a new message
        episode = await up.run("Pay.", episode="a")
        assert [each.text for each in episode.messages if each.role == "user"] == ["Pay."] * count
    assert len(paid) == calls


async def test_a_message_that_is_sent_again_is_acknowledged_again(tmp_path):
    await Agent(ScriptedModel([ModelError("down")]), store=tmp_path).run("Hi.", episode="a")
    agent = Agent(ScriptedModel(["Hello."]), store=tmp_path)
    events = [event async for event in agent.stream("Hi.", episode="a")]
    added = [event.message.text for event in events if isinstance(event, MessageAdded)]
    assert added == ["Hi.", "Hello."]
    assert [message.text for message in events[-1].episode.messages] == ["Hi.", "Hello."]


async def test_a_second_yes_after_a_whole_reply_is_a_new_message():
    class Flaky(Environment):
        def respond(self, reply):
            raise RuntimeError("down")

    agent = Agent(ScriptedModel(["Deleted. The other too?", "Done."]), environment=Flaky)
    episode = await agent.run("Yes.")
    assert episode.status == "failed"
    episode = await agent.run("Yes.", episode=episode)
    assert [each.text for each in episode.messages][1:] == [
        "Deleted. The other too?",
        "Yes.",
        "Done.",
    ]


async def test_no_part_of_the_latest_prompt_is_left_out():
    prompt = [{"role": "user", "content": text} for text in ["x" * 4000, "Sum it up."]]
    agent = Agent(ScriptedModel(with_little_room), summarize_at=0.75)
    episode = await agent.run(prompt)
    assert (await agent.run(episode=episode)).stop_reason == "context_overflow"
