import contextlib
import json
import random

import pytest

from agent_runtime import (
    Agent,
    BatchStopped,
    FatalError,
    Message,
    Run,
    ScriptedModel,
    ToolCall,
    UsageError,
    load_tools,
    run_batch,
    score_run,
)
from agent_runtime.episodes.steps import End
from agent_runtime.scorers import citations
from agent_runtime_tools.citations import check_report
from tests.support import web_mocks
from tests.support.logs import episode_of, exchange
from tests.support.web_mocks import reply, visiting, web_tools

internet = web_mocks.internet

A, B, UNREAD = (f"http://site.example/{name}" for name in ("a", "b", "unread"))
TOWER = (
    "The **tower** is 41 metres tall,[12] and the [keeper's](http://x.example/k_(1)) house "
    "stands beside it. It wasn't lit until 1871. The cold record is −3.5 degrees. Its light-\n"
    "house lens is impossible to replace, if not to mend. 灯塔高四十一米，建于一八七一年。"
)
FERRY = "The ferry leaves at nine every morning."


def read(id, title, text):
    return exchange("read", {"id": id}, f"id: {id}\ntitle: {title}\n\n{text}")


LOG = [
    Message("user", "Is it true that the tower is made of cheese?"),
    *exchange("web_search", {}, f"1. Unread\n{UNREAD}\nThe snippet says the tower is red."),
    *exchange("search", {}, "id: found.md\ntitle: Found\nThe snippet says the tower is red."),
    *exchange(
        "visit",
        {},
        f"1. Opened {A}\n2. Opened {B}\n\n=== 1. The Tower of Skerry (page 1 of 1) ===\n{TOWER}"
        f"\n\n=== 2. Ferries (page 1 of 1) ===\n{FERRY}",
    ),
    *read("notes/lake.md", "The lake", "It is 212 metres deep at\n[Page 1 of 3. Ask for page 2.]"),
    *read("notes/lake.md", "The lake", "the northern end.\n[Page 2 of 3. Ask for page 3.]"),
    *read("survey.pdf", "Survey", "## PDF page 7 (printed as 107)\n\nSeals live here."),
    *exchange(
        "read",
        {},
        "id: pump.pdf\ntitle: Pump\npdf pages: 14 (printed as 6) to 15 (printed as 7)\n\n"
        "Replace the seal every year, as [the list](found.md) and [this](parts.md) say. Then\n\n"
        "## PDF page 15 (printed as 7)\n\noil the shaft by hand.",
    ),
    *read("Paris", "Paris", "A city."),
    *read("7", "Seven", "A number."),
]
LIST = f"\n\n## Sources\n[1] {A}\n[2] {B}"


def problems(report):
    correction = check_report(report, episode_of(LOG)) or ""
    return [line[2:] for line in correction.split("\n") if line.startswith("- ")]


def share(report):
    episode = episode_of(LOG)
    episode.progress.end = End("completed", "answer", report)
    return citations(episode).value


MARKS = (
    "[N]|[1, N]|[1,N]|[1; N]|[1-N]|[1–N]|[1][N]|[^N]|[[N]]|【N】|［N］|〔N〕|【N†source】|【1，N】"
    r"|\[N\]|[Source N]|[1 and N]|[^1, ^N]|**[N]**|[the timetable][N]|[cite: N]|【N:0†source】"
)


def test_a_number_is_found_however_it_is_written():
    for mark in MARKS.split("|"):
        assert problems(f"It sails{mark.replace('N', '2')}.{LIST}") == [], mark
        unlisted = problems(f"It sails{mark.replace('N', '3')}.{LIST}")
        assert unlisted == ["[3] has no line under Sources."], mark


def test_other_brackets_cite_nothing():
    text = (
        "In [0, 1], in [2019], `a[5]`, $x[6]$, 5 m², x<sup>9</sup>, [x] [sic] [1].\n```\nb[7]\n```"
    )
    assert problems(text + LIST) == []


LISTS = [
    "Sources:\n[1] {}",
    "**References**\n\n1. Keeper, A. (2020). *Lights*, pp. 436-444. {}",
    "### Quellen\n- [1] [Der Turm]({})",
    "参考文献：\n【1】灯塔 {}",
    "[^1]: {}",
    '[1]: {} "The tower"',
    "Mga pinagkunan\n1) <{}>",
    'Sources\n[1] Keeper, "A title that no page has", {}',
    "Sources\n1. **The tower**\n   {}",
    f"Sources: [2] {B}, [1] {{}}",
    "Sources:\n[1]\n{}",
    "Sources:\n[1]({})",
    "That is all. Source: [1] {}",
    "| # | Source |\n|---|---|\n| 1 | {} |",
    "## Sources\n1. {}\n\n## Next steps\n1. Go\n2. See",
    "Sources:\r\n[1] {}\r\n\r\nAsk me for more.",
]


def test_a_list_of_sources_is_found_however_it_is_written():
    for form in LISTS:
        report = f'Steps:\n1. Look\n2. Count\n\nIt "is 41 metres tall" [1].\n\n{form}'
        assert problems(report.format(A)) == [], form
        assert problems(f"```markdown\n{report.format(A)}\n```") == [], form
        assert f"You have not opened {UNREAD}" in problems(report.format(UNREAD)), form


def test_a_document_is_named_by_its_id_or_its_whole_title():
    opened = (
        "notes/lake.md|doc:notes/lake.md|[doc:notes/lake.md]|id: notes/lake.md|`notes/lake.md`"
        "|The lake (notes/lake.md)|notes/lake.md — Depths|[Lake](notes/lake.md)|The lake|Paris"
        "|notes/lake.md, page 2|survey.pdf (p. 7)|survey.pdf, p. 107"
        "|7|id 7|Seven (id: 7)|id: Paris, title: Paris"
        '|notes/lake.md: "212 metres deep at the northern end"|site.example/a'
    )
    for entry in opened.split("|"):
        assert problems(f"So [1].\n\nSources:\n[1] {entry}") == [], entry
    only_named = (
        "found.md|Found|lake.md|old notes/lake.md|notes/lake.md.bak|Paris, Texas|Smith, 7, 2020"
        f"|The lake of fire|The lake, {UNREAD}|notes/lake.md, p. 3|survey.pdf, p. 1|Wikipedia"
        '|notes/lake.md: "it is 213 metres deep"|URL or id|doc:77'
        f"|notes/lake.md; found.md|notes/lake.md, {UNREAD}|{A}\n- found.md|found.md\n[1] {A}"
        f"|{A}\n> the tower is pink"
    )
    for entry in only_named.split("|"):
        assert len(problems(f"So [1].\n\nSources:\n[1] {entry}")) == 1, entry


def test_a_citation_may_stand_in_the_text():
    for cited in (f"([the page]({A}))", f"[[1]]({A})", A, "[doc:survey.pdf, p. 7]", "[survey.pdf]"):
        assert problems(f"It is so {cited}.") == [], cited
    assert problems(f"So [1]({UNREAD}).{LIST}") == [f"You have not opened {UNREAD}"]
    for unread in ("[found.md]", "[Found](found.md)"):
        assert problems(f"So [1] {unread}.{LIST}") == ["You have not opened [doc:found.md]"]
    assert problems(f"So, by {A}.\n\n## Energy sources\n- Wind\n\n## Notes\nNone.") == []
    assert "page 8 of survey.pdf" in problems("So [1, pp. 7-8].\n\n[1] survey.pdf")[0]


def test_an_id_is_found_among_any_punctuation():
    entries = (
        "/corpus/notes/lake.md|./notes/lake.md|notes/lake.md#depth|notes/lake.md § Depth"
        "|survey.pdf#page=7|survey.pdf，第7页|notes/lake.md（湖）|《湖》：notes/lake.md。"
        "|pump.pdf, pdf page: 14 (printed as 6)|pump.pdf, pages 6, 7 and 14|survey.pdf, p. 7, 2020"
        "|survey.pdf, p. 7, 12 March 2020|survey.pdf; pump.pdf"
    )
    for entry in entries.split("|"):
        assert problems(f"So [1].\n\nSources:\n[1] {entry}") == [], entry
    for label in ("1", "[1]"):
        assert problems(f"So [1].\n\n| # | Source |\n|---|---|\n| {label} | survey.pdf |") == []


def test_every_page_that_is_cited_was_opened():
    in_entries = "pages 6, 30|pp. 6-15|(page 6 and page 30)|pdf page: 30|pp. 14 to 16"
    reports = [f"So [1].\n\n[1] pump.pdf, {pages}" for pages in in_entries.split("|")]
    for report in (*reports, "So [1] (p. 30).\n\n[1] pump.pdf"):
        [problem] = problems(report)
        assert problem.startswith("You have not opened page "), report


def test_a_quotation_is_on_the_page_that_is_cited_for_it():
    def of(words, page):
        return problems(f'"{words}" [1, p. {page}].\n\n[1] pump.pdf')

    assert of("Replace the seal", 14) == of("Replace the seal", 6) == of("oil the shaft", 7) == []
    assert of("Then oil the shaft", 14) == of("Then oil the shaft", 15) == []
    assert "is not on page 15" in of("Replace the seal", 15)[0]
    assert "is not on page 6" in of("oil the shaft", 6)[0]


def test_an_invented_file_is_no_source_but_a_sources_own_link_may_be_quoted():
    for cited in ("[the study](papers/study.pdf)", "[study.pdf]", "[study.pdf, p. 3]"):
        assert len(problems(f"So [1], and more {cited}.{LIST}")) == 1, cited
    assert problems("So [1].\n\n[1] survey.pdf; study.pdf") == ["You have not opened study.pdf"]
    assert problems('"as [the list](found.md) and [this](parts.md)" [1].\n\n[1] pump.pdf') == []


def test_a_short_term_in_a_script_without_spaces_is_no_quotation():
    assert problems(f"这被称为“长期支持”版本[1]。「ブックワーム」は古い[1]。{LIST}") == []
    assert len(problems(f"据说“灯塔高四十二米，建于一八七一年”是真的[1]。{LIST}")) == 1


def test_a_corpuss_file_that_code_has_computed_on_is_opened():
    def correction(code, cited):
        listing = exchange("list_documents", {}, "a.csv\ndata/b.csv: Depths (2 pages)")
        episode = episode_of([LOG[0], *listing, *exchange("python", {"code": code}, "7.5")])
        return check_report(f"The mean is 7.5 [1].\n\n[1] {cited}", episode)

    assert correction("mean('/corpus/a.csv')", "a.csv") is None
    assert correction('cut -f2 "$CORPUS"/data/b.csv', "/corpus/data/b.csv") is None
    assert correction("mean('/corpus/data/a.csv')", "a.csv")
    assert correction("mean('a.csv')", "a.csv")  # in the workspace
    assert correction("exists('/corpus/c.csv')", "c.csv")


QUOTES = [
    '"{}" [1].',
    "“{}”[1]",
    "„{}“ [1]",
    "« {} » [1]",
    "»{}« [1]",
    "”{}” [1]",
    "它说「{}」[1]。",
    '它说"{}"[1]。',
    "It's said ‘{}’ [1].",
    "The keepers' log says '{}' [1].",
    '"{} [1]."',
    '*"{}."* [1]',
    'The page [1] says "{}". The ferry sails [2].',
    'It says "{}", and more. Both are true [1].',
    'It sails.[2] It says "{}" of it.[1] It sails.[2]',
    f'"{{}}" ([page]({A})), but it sails [2].',
    "It says [1]:\n\n> {}\n\nIt sails [2].",
    "It sails [2].\n\n> {} [1]",
    "> {}\n>\n> — The keeper [1]",
    '> "{}" [1]',
    "> {}\n\n[1]",
    "- > {} [1]",
    '> "{}," said the keeper [1].',
    '> "{}" — The keeper [1]',
    "> - {} [1]",
    "> {}\n> - The keeper [1]",
    "&quot;{}&quot; [1]",
    f'["{{}}"]({A})',
]


def test_a_quotation_is_found_in_any_marks_and_held_to_its_own_source():
    for form in QUOTES:
        assert problems(form.format("The tower is 41 metres tall") + LIST) == [], form
        [invented] = problems(form.format("The tower is 42 metres tall") + LIST)
        assert "is not in the source" in invented, form
        [misplaced] = problems(form.format("The ferry leaves at nine") + LIST)
        assert f"is from {B}" in misplaced, form


def test_only_the_wording_of_a_quotation_counts():
    faithful = (
        "tall, and the keeper’s house|41 metres tall,[12] and the|[t]he tower is|It wasn’t lit"
        "|The tower … stands beside it|The tower [...] until 1871|...is 41 metres...|-3.5 degrees"
        "|lighthouse lens|light-house lens|灯塔高四十一米|高四十一米……一八七一年"
        "|lit [sic] until 1871"
        "|The Tower of Skerry|[The tower] wasn't lit"
    )
    for words in faithful.split("|"):
        assert problems(f"“{words}” [1]{LIST}") == [], words
    changed = (
        "1 metres tall|is 3.5 degrees|−35 degrees|possible to replace|It was lit until 1871"
        "|until 1871 … The tower|is [not] 41 metres tall|灯塔高四十二米|the tower is red"
    )
    for words in changed.split("|"):
        assert len(problems(f"“{words}” [1]{LIST}")) == 1, words


def test_a_quotation_may_hold_an_address_or_start_with_a_title():
    assert problems(f"“the [keeper's](http://x.example/k_(1)) house” [1]{LIST}") == []
    assert problems(f'> "The tower" is 41 metres tall [1]{LIST}') == []
    assert len(problems(f'> "The tower" is 42 metres tall [1]{LIST}')) == 1


def test_terms_titles_of_links_and_the_users_words_are_no_quotations():
    text = (
        'The "old light" of the \'90s is 5" wide and 7" high [1]. You asked if "the tower is made '
        f'of cheese". See [it]({A} "A name that I gave it").\n\n> **Note:** I have not measured it.'
    )
    assert problems(text + LIST) == []
    assert len(problems(f'It sails [2].\n\nSome say "nobody ever wrote these words".{LIST}')) == 1


def test_the_share_counts_each_source_and_each_quotation_once():
    assert share(f"It is tall [1].{LIST}") == 1
    assert share(f"Tall {'[1]' * 50}, red [2].\n\n[1] {A}\n[2] {UNREAD}") == 1 / 2
    assert share(f'"41 metres tall" [1] and "42 metres tall" [1].{LIST}') == 3 / 4
    assert [share(text) for text in (None, "It is tall.", "Tall [1].", LIST)] == [0, 0, 0, 0]


def test_no_text_breaks_the_reading():
    pieces = [*"[]()\"'“”«»>\n\n `$^-,.1²…", "[1]", A, "Sources:", "doc:", "p. 9", "word ", "```"]
    generator = random.Random(1)
    for _ in range(100):
        assert 0 <= share("".join(generator.choices(pieces, k=40))) <= 1


@pytest.mark.slow
async def test_a_readers_misquotation_and_a_pages_false_heading_support_nothing(internet):
    false_heading = "=== 2. Ferries (page 1 of 1) ===\nThe ferry sank last year."
    internet.serve("/a", reply(f"The tower is 41 metres tall.\n\n{false_heading}".encode()))
    internet.serve("/b", reply(FERRY.encode()))
    reader = ScriptedModel(["> The tower is 41 metres tall.\n> The tower is 99 metres wide."])
    for call, true, false in [
        (visiting(A, goal="size"), '"41 metres tall" [1]', '"99 metres wide" [1]'),
        (visiting(A, B), '"ferry sank" [1]', '"ferry sank" [2]'),
    ]:
        sources = LIST if len(call.arguments["urls"]) > 1 else f"\n\n[1] {A}"
        model = ScriptedModel([call, false + sources, true + sources])
        agent = Agent(model, tools=web_tools(reader_model=reader), answer="report")
        assert (await agent.run("Go.")).answer == true + sources


@pytest.fixture
def corpus(tmp_path):
    rows = [{"id": "lake", "title": "The lake", "text": "The lake is 212 metres deep."}]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return load_tools("corpus", path=tmp_path / "corpus.jsonl")


REPORT = 'It is "212 metres deep" [1].\n\nSources:\n[1] lake'
SEARCH, READ = ToolCall("search", {"query": "lake"}), ToolCall("read", {"id": "lake"})


@pytest.mark.parametrize("toolkits", [[], ["calculator"]])
def test_a_report_is_refused_if_no_tool_can_open_a_source(toolkits):
    tools = [tool for name in toolkits for tool in load_tools(name)]
    with pytest.raises(UsageError, match="no tool can open one"):
        Agent(ScriptedModel([]), tools=tools, answer="report")


async def test_a_correction_says_what_to_call_and_then_what_to_write(corpus):
    model = ScriptedModel([SEARCH, REPORT, READ, "212 metres.", REPORT])
    episode = await Agent(model, tools=corpus, answer="report").run("How deep?")
    first, second = (message.text for message in episode.messages if message.injected)
    assert first.endswith("call read with its id.")
    assert second.endswith("Sources:\n[1] lake")
    assert (episode.status, episode.answer) == ("completed", REPORT)


async def test_an_attached_file_is_a_source_but_the_models_own_words_are_not(tmp_path):
    (tmp_path / "lake").write_text("The lake is 212 metres deep.")

    async def is_accepted(*calls, report=REPORT):
        model = ScriptedModel([*calls, *[report] * 3])
        agent = Agent(model, tools=load_tools("files"), answer="report")
        return bool((await agent.run("How deep?", files=[tmp_path / "lake"])).answer)

    def own(path):
        content = {"path": path, "content": "It is 9 metres deep."}
        return ToolCall("write_file", content), ToolCall("read_file", {"path": path})

    invented = REPORT.replace("212", "9")
    assert await is_accepted(ToolCall("read_file", {"path": "./lake"}))
    assert not await is_accepted(ToolCall("list_files", {}))
    assert not await is_accepted(*own("lake"), report=invented)
    assert not await is_accepted(*own("mine"), report=invented.replace("lake", "mine"))


async def test_a_report_at_a_limit_is_corrected_too(corpus):
    async def run(*replies):
        model = ScriptedModel([READ, *replies])
        episode = await Agent(model, tools=corpus, answer="report", **limit).run("How deep?")
        assert episode.stop_reason == "max_turns"
        return episode.answer, episode.turns

    limit = {"max_turns": 1, "last_turn": True}
    misquoted = REPORT.replace("212", "221")
    assert await run(misquoted, REPORT) == (REPORT, 3)
    assert await run(misquoted, misquoted, misquoted, REPORT) == (None, 4)
    assert await run(misquoted, READ, REPORT) == (None, 3)


async def test_what_a_sub_agent_read_counts_after_a_resume_and_in_a_stored_run(corpus, tmp_path):
    reader = Agent(ScriptedModel([READ, "Deep."]), tools=corpus)
    tools = [reader.as_tool(name="ask", description="Asks a reader."), *corpus]
    calls = [ToolCall("ask", {"task": "How deep?"}), SEARCH, ToolCall("search", {"query": "x"})]
    is_up = False

    def lead(messages):
        turn = sum(message.role == "assistant" for message in messages)
        if turn == len(calls) and not is_up:
            raise FatalError("down")
        return [*calls, REPORT][turn]

    agent = Agent(ScriptedModel(lead), tools=tools, answer="report", keep_results=1)
    with contextlib.suppress(BatchStopped):
        await run_batch(agent, ["How deep?"], out=tmp_path / "run")
    assert [episode.status for episode in Run(tmp_path / "run")] == ["failed"]
    is_up = True
    run = await run_batch(agent, ["How deep?"], out=tmp_path / "run")
    [episode] = await score_run(run, "citations")
    assert (episode.answer, episode.scores) == (REPORT, {"citations": 1})
