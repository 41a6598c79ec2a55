"""The list of runs, the overview, the table and Compare, in headless Chromium."""

import asyncio
import contextlib
import json
import re
import shutil
from pathlib import Path

from agent_runtime import (
    Agent,
    Episode,
    Message,
    Score,
    ScriptedModel,
    ToolCall,
    fork_run,
    run_batch,
    tool,
)
from agent_runtime.episodes.scores import Criterion
from agent_runtime.episodes.steps import End
from agent_runtime.messages import Turn, Usage
from agent_runtime.store.run_writer import RunWriter
from agent_runtime.store.writer import StoreWriter
from agent_runtime.training import import_run
from tests.support.scored_runs import cli, stored
from tests.support.viewing import IN_BROWSER, long_run, written

pytestmark = IN_BROWSER


def spending(folder, costs, tools=()):
    with contextlib.closing(RunWriter(folder, {"source": "import"})) as writer:
        for number, cost in enumerate(costs):
            task = writer.task({"id": f"c{number}", "prompt": "שלום עולם " * 30})
            entry = writer.begin(task, episode := Episode())
            usage = Usage(input_tokens=1_234_567, cost=cost)
            turn = Turn(model="m", stop_reason="stop", usage=usage)
            calls = tuple(ToolCall(name, {}, name) for name in tools)
            writer.append(entry, episode, Message("assistant", "Hi", tool_calls=calls, turn=turn))
            writer.append(entry, episode, End("completed", "stop", "Hi"))
            writer.score(entry, "judge", Score([2 / 3, 1.0, 0.1][number % 3]))


async def test_the_home_page_marks_a_leftover_sorts_and_compares(tmp_path, browse):
    first, second = (f"a-long-name-that-{'goes-on-and-' * 4}{end}" for end in ("v1", "v2"))
    stored(tmp_path / first, {f"t{n}": [int(n < 5)] for n in range(16)}, config={"model": "small"})
    stored(tmp_path / second, {f"t{n}": [1] for n in range(16)} | {"down": ["failed"]})
    StoreWriter(tmp_path / "leftover").close()
    page, shows = await browse(tmp_path)
    await shows("tbody tr").to_contain_text(["smallfinished16 of 16", "16 of 17", "unreadable"])
    assert "0.312" in cli("report", tmp_path / first)[1]
    await shows("tbody tr").to_contain_text(["0.312", "missing as 0: 0.941", "holds no run yet"])
    await page.get_by_role("button", name="exact").press("Enter")
    await shows("a.row").to_have_text([second, first, "leftover"])
    await shows("th button:focus").to_have_text("exact")
    stored(tmp_path / "new", {"t": [0]})
    await shows("a.row").to_have_text([second, first, "new", "leftover"])

    for name in (first, second):
        await page.get_by_label(f"Compare {name}").check()
    await page.click("text=Compare A and B")
    printed = cli("compare", tmp_path / first, tmp_path / second)[1].splitlines()
    await shows(".finding").to_have_text(next(line for line in printed if "B is higher" in line))
    await shows(".sides .card").to_contain_text([first, "17 episodes: 16 completed, 1 failed"])
    await shows("main select.run option:checked").to_have_text(
        [re.compile("v1$"), re.compile("v2$")]
    )

    await page.set_viewport_size({"width": 360, "height": 640})
    await shows("#bar >> text=Compare").to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_long_ids_stay_apart_and_a_comparison_keeps_its_place(tmp_path, browse):
    ids = [f"a-long-start-of-an-id-{n}-and-a-long-end-of-it" for n in range(12)]
    for value in (0, 1):
        stored(tmp_path / f"run{value}", {id: [value] for id in ids})
    page, shows = await browse(tmp_path, at="compare")
    await shows("a.row").to_have_text(ids)
    await page.evaluate("scrollTo(0, 400)")
    await page.click(".tabs >> text=12 rose")
    await shows("main [aria-current]").to_have_text("12 rose")
    assert await page.evaluate("scrollY") >= 400
    await page.click("#bar >> text=Episodes")
    await shows("a.row").to_have_text([f"{id} #0" for id in ids])


async def test_a_slow_batch_is_running_and_its_scores_follow_it(tmp_path, browse):
    waiting, may_end = asyncio.Event(), asyncio.Event()

    async def script(messages):
        if messages[-1].text == "slow":
            waiting.set()
            await may_end.wait()
        return "yes"

    tasks = [{"prompt": "quick", "target": "yes"}, {"prompt": "slow", "target": "no"}]
    run = tmp_path / "run"
    batch = asyncio.create_task(run_batch(ScriptedModel(script), tasks, out=run, score="exact"))
    await asyncio.wait([batch, asyncio.create_task(waiting.wait())], return_when="FIRST_COMPLETED")
    page, shows = await browse(tmp_path, at="overview?run=run")
    await shows(".live").to_have_text(re.compile(r"running last change \d"))
    await shows(".estimates td.mean").to_have_text(["1.000", "0.500"])
    await shows("option[value=target]").to_have_count(1)
    await page.get_by_label("Breakdown").focus()
    # A copy is what a kill leaves: files that have just changed, and no lock.
    copying = await asyncio.create_subprocess_exec("cp", "-r", run, tmp_path / "killed")
    await copying.wait()
    await shows("#bar option[value=killed]").to_have_count(1)
    may_end.set()
    await batch
    await shows(".estimates td.mean").to_have_text(["0.500"])
    await shows(".live .status").to_have_text("finished")
    await shows("[aria-label=Breakdown]").to_be_focused()
    await page.get_by_label("Run", exact=True).select_option("killed")
    await shows(".live .status").to_have_text("stopped")
    await shows(".note.warn").to_contain_text("was killed")


async def test_missing_scores_are_told_apart_and_count_in_a_breakdown(tmp_path, browse):
    outcomes = {f"easy{n}": [n % 2] for n in range(200)}
    outcomes |= {f"hard{n}": ["failed" if n else 1] for n in range(20)}
    outcomes |= {"a": [None], "b": [None], "c": [Score(error="no verdict")], "d": ["running"]}
    late = {"metadata": {"source": {"split": "hard"}}}
    stored(tmp_path, outcomes, fields={f"hard{n}": late for n in range(20)})
    page, shows = await browse(tmp_path)
    await shows(".cause").to_contain_text("timeout: 19 episodeshard1 no reply")
    causes = {"19 failed": 19, "1 unfinished": 1, "1 that the scorer failed on": 1, "2 unscored": 2}
    await shows(".missing a").to_have_text([*causes])
    for text, count in causes.items():
        await page.click(f".missing >> text={text}")
        await shows("a.row").to_have_count(count)
        await page.go_back()
    await page.get_by_label("Breakdown").focus()
    await page.get_by_label("Breakdown").select_option("source.split")
    await shows(".estimates:not(.main) tbody tr >> nth=0").to_have_text(
        re.compile(r"^hard1\.000.*200\.050$")
    )
    await shows("[aria-label=Breakdown]").to_be_focused()


async def test_a_bar_of_a_fork_lists_as_many_episodes_as_it_counts(tmp_path, browse):
    source = tmp_path / "imported"
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    rows = (json.dumps({"id": f"t{n}", "messages": chat}) for n in range(3))
    (tmp_path / "chats.jsonl").write_text("\n".join(rows))
    import_run(tmp_path / "chats.jsonl", out=source)
    await fork_run(ScriptedModel(["Hey"]), source, out=tmp_path / "fork", turn=1)
    page, shows = await browse(tmp_path / "fork")
    await shows(".tile strong >> nth=0").to_have_text("6")
    for plot in ("Seconds", "Turns"):
        bar = page.locator(f".card:has(h2:has-text('{plot}')) .histogram a[href]").first
        count = int(re.search(r": (\d) episode", await bar.get_attribute("title"))[1])
        await bar.click()
        await shows("a.row").to_have_count(count)
        await shows("th:has-text('Seconds')").to_have_count(1)
        await page.go_back()
    assert count == 3


async def test_the_home_page_warns_and_many_scorers_hide_no_cost(tmp_path, browse):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/batch", tmp_path / "old")
    spending(tmp_path / "new", [0.5])
    page, shows = await browse(tmp_path, width=1000)
    await shows("tbody tr").to_contain_text(["$0.5", "1 warning"])
    await shows("tbody .chip.warn").to_have_attribute("title", re.compile("were corrected since"))
    await shows("th:has-text('Started')").to_be_in_viewport(ratio=1)
    await page.click("th button >> nth=-1")
    await shows("th.scorer[aria-sort]").to_be_in_viewport()


async def test_figures_keep_their_digits_and_the_reader_keeps_the_place(tmp_path, browse):
    spending(tmp_path, [0.000105, 0.000137] * 15, tools=[f"tool{n:02}" for n in range(15)])
    page, shows = await browse(tmp_path)
    await shows(".tile strong").to_have_text(["30", "37,037,010", "–", "$0.00363"])
    await shows(".card:has(h2:has-text('judge')) .histogram a >> nth=-1").to_have_attribute(
        "title", "1: 10 episodes"
    )
    await page.get_by_text("and 5 more").press("Enter")
    await shows(".bars a:focus span").to_have_text("tool10")

    bar = page.get_by_label("$0.000104 to under $0.000106: 15 episodes")
    await bar.focus()
    scroll = await page.evaluate("scrollY")
    await page.keyboard.press("Enter")
    await shows("tbody tr:has-text('$0.000105')").to_have_count(15)
    await shows("td.prose >> nth=0").to_have_css("direction", "rtl")
    await page.go_back()
    await shows(".histogram a:focus").to_have_attribute("title", re.compile(r"^\$0.000104 "))
    assert await page.evaluate("scrollY") == scroll > 0

    await page.click("text=Episodes")
    await page.click("a.row:has-text('c25')")
    await shows("h1").to_have_text("c25")
    await page.keyboard.press("j")
    await shows("h1").to_have_text("c26")
    await page.keyboard.press("Escape")
    await shows("a.row:focus").to_have_text("c26 #0")
    await shows("a.row:focus").to_be_in_viewport()

    await page.get_by_label("Condition").fill("score = 0.667")
    await shows("tbody .chip.score").to_have_text(["0.667"] * 10)
    await page.get_by_label("Condition").fill("score = 0,5")
    await shows(".note.bad").to_contain_text("Write a number with a point")


async def test_a_search_shows_its_match_and_only_real_text(tmp_path, browse):
    await long_run(tmp_path)
    page, shows = await browse(tmp_path, at="episodes?messages=true&search=PAGE+SEVEN")
    await shows(".excerpt").to_have_text("turn 2, sub-agentIt is page seven.")
    await shows(".excerpt mark").to_have_text("page seven")
    await shows("a.row").to_have_attribute("href", re.compile(r"search=PAGE\+SEVEN"))
    await page.get_by_label("Search").fill("assistant")
    await shows("main").to_contain_text("No episode matches.")


async def test_labels_rubrics_and_rollouts_side_by_side(tmp_path, browse):
    kind = Criterion("Is kind.", groups=("tone",), met=True)
    rollouts = [Score(0, label="gave up", turns=[2]), Score(0.25, label="wrong", criteria=[kind])]
    stored(tmp_path, {"t": [*rollouts, 1, 1, 0.5], "u": [rollouts[0]]})
    page, shows = await browse(tmp_path)
    await shows(".estimates:has-text('group of criteria') tbody").to_contain_text("tone1.000")
    await shows(".card:has-text('Labels') tbody tr").to_contain_text(["gave up0.667", "wrong0.333"])
    await page.click("text=gave up")
    await shows("a.row").to_have_text(["t #0", "u #0"])
    await page.click("a.row >> nth=0")
    await shows("main").to_contain_text("The episode has no turn 2.")
    await page.keyboard.press("j")
    await shows("h1").to_have_text("u")
    await shows("main").to_contain_text("The episode has no turn 2.")
    await page.keyboard.press("Escape")
    await page.get_by_label("Any verdict").select_option(label="exact: wrong")
    await shows("a.row").to_have_text(["t #1"])
    await page.click("text=all 5")
    await shows("tbody .chip.score").to_have_text(["0", "0.250", "1", "1", "0.500"])
    await shows(".column > .controls .score").to_have_text(["0", "0.250", "1", "1"])
    await page.keyboard.press("ArrowRight")
    await shows(".column > .controls").to_have_text(["Rollout 4exact0.500"])
    await page.keyboard.press("Escape")
    await shows("a.row").to_have_text(["t #1"])
    await shows("a.row").to_be_focused()


async def test_an_overview_recovers_and_says_why_nothing_is_scored(tmp_path, browse):
    StoreWriter(tmp_path / "run").close()
    _, shows = await browse(tmp_path)
    await shows(".note.bad").to_contain_text("holds no run yet")
    written(tmp_path / "run", End("failed", "auth", error="The key was refused."))
    await shows(".cause").to_contain_text("The key was refused.")
    await shows("main").to_contain_text("No episode has finished")


async def test_conversations_that_wait_say_for_what(tmp_path, browse):
    @tool(needs_approval=True)
    def refund(order: int) -> str:
        """Pays an order back."""
        return "Paid."

    agent = Agent(ScriptedModel([ToolCall("refund", {"order": 7})]), tools=[refund], store=tmp_path)
    await agent.run("My money, please.", episode="customer-1")
    page, shows = await browse(tmp_path)
    await shows(".live .status").to_have_text("idle")
    await shows(".cause").to_have_text(
        "approval: 1 episodecustomer-1 waits for the approval of refund"
    )
    await page.click(".legend >> text=waiting")
    await shows("tbody tr").to_contain_text("waits for the approval of refund")
