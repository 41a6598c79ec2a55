import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest

from agent_runtime import (
    Agent,
    Config,
    ScriptedModel,
    ToolCall,
    ToolError,
    UsageError,
    load_tools,
    run_batch_sync,
    tool,
)
from agent_runtime.training import export_run
from agent_runtime_tools.corpus import folders, json_files, toolkit
from tests.support.corpora import folder_of, ids, jsonl
from tests.support.paths import ROOT
from tests.support.sample_documents import TIDE_PDF

ROWS = [
    {"id": "otter", "title": "Sea otters", "text": "They crack shells with stones."},
    {"id": "café", "title": "Harbour café", "text": "It serves soup AND bread (title: none)."},
    {"id": 7, "title": "长城", "text": "长城是中国古代的防御工程，全长两万多公里。"},
    {"id": "8", "text": "熊猫主要生活在四川，喜欢吃竹子。它们用iPhone吗？"},
]


pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def builds(monkeypatch):
    """One item for each time that a JSONL corpus is read."""
    seen = []
    documents = json_files.JsonSource.documents
    monkeypatch.setattr(
        json_files.JsonSource, "documents", lambda *given: seen.append(1) or documents(*given)
    )
    return seen


def test_search_gives_ids_titles_and_snippets_and_read_the_text(tmp_path):
    search, read, _ = load_tools("corpus", path=jsonl(tmp_path, ROWS))
    assert (
        search("Which otter cracked a shell?")
        == "id: otter\ntitle: Sea otters\nThey crack shells with stones."
    )
    assert read(id="otter") == "id: otter\ntitle: Sea otters\n\nThey crack shells with stones."
    with pytest.raises(ToolError, match="No document has the id 'Otter'"):
        read(id="Otter")


def test_accents_chinese_and_mixed_scripts_are_found(tmp_path):
    search, _, _ = toolkit(path=jsonl(tmp_path, ROWS))
    queries = {
        "CAFE": "café",
        "cafe\u0301": "café",
        "长城有多长？": "7",
        "熊猫吃什么": "8",
        "猫": "8",
        "ｉｐｈｏｎｅ": "8",
    }
    assert {query: ids(search(query))[0] for query in queries} == queries


def test_a_query_is_never_syntax(tmp_path):
    search, _, _ = toolkit(path=jsonl(tmp_path, ROWS))
    for query in ["-stones", 'key:"stones', "NOT stones^", "[stones TO", "/stones/~9 \ud800\0"]:
        assert ids(search(query)) == ["otter"]
    for query in ["", "*", "the", "sto*", "x" * 500]:
        assert search(query).startswith("No document matches")
    with pytest.raises(ToolError, match="longer than 2000"):
        search("a " * 2000)


def test_the_limit_is_bounded_and_ties_keep_the_corpus_order(tmp_path):
    search, _, _ = toolkit(
        path=jsonl(tmp_path, [{"id": n, "text": "kelp"} for n in range(9)]), max_results=6
    )
    assert [ids(search("kelp", *limit)) for limit in ([], [1], [10**30])] == [
        list("01234"),
        ["0"],
        list("012345"),
    ]
    with pytest.raises(ToolError, match="at least 1"):
        search("kelp", 0)


def test_a_match_in_a_long_document_names_its_page(tmp_path):
    text = "The sea was calm. " * 70 + "A narwhal surfaced at dawn. " + "The sea was calm. " * 50
    rows = [{"id": "log", "title": "Log", "text": text}]
    search, read, _ = toolkit(path=jsonl(tmp_path, rows), page_chars=500, snippet_chars=50)
    assert (
        search("narwhal")
        == "id: log\ntitle: Log\npage: 3 of 5\n… A narwhal surfaced at dawn. The sea was calm. …"
    )
    pages = [read("log", page).removeprefix("id: log\ntitle: Log\n\n") for page in range(1, 6)]
    assert "narwhal" in pages[2]
    assert "".join(page.rpartition("\n[Page")[0] for page in pages) == text
    with pytest.raises(ToolError, match="use 1 to 5"):
        read("log", 6)


def test_the_language_chooses_the_stemmer(tmp_path):
    path = jsonl(tmp_path, [{"id": "de", "text": "Die Häuser am Hafen"}])
    assert ids(toolkit(path=path, language="german")[0]("Haus")) == ["de"]
    assert ids(toolkit(path=path, language="none")[0]("Haus")) == []


def test_rows_as_other_programs_write_them(tmp_path):
    text = '{"_id": 1.10, "Title": null, "contents": "kelp é"}\r\n\r\n'
    text += '{"id": "b", "text": "kelp \\ud800 x\u2028y"}'
    for written, named in [("utf-8-sig", "utf-8"), ("utf-16", None), ("gb18030", "gb18030")]:
        (path := tmp_path / "rows.jsonl").write_bytes(text.encode(written))
        search, read, _ = toolkit(path=path, encoding=named)
        assert ids(search("kelp")) == ["1.10", "b"]
        assert read("1.10").endswith("kelp é")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b'{"id": "1", "text": "b"}', "the id '1' is already that of line 1"),
        (b'{"id": "b", "text": "cut', "not valid JSON"),
        (b'["b"]', "it is not an object"),
        (
            b'{"id": "b", "body": "x"}',
            r"it has no value for 'text'; its fields are \['id', 'body'\]",
        ),
        (b'{"id": null, "text": "x"}', "it has no value for 'id'"),
        (b'{"id": " ", "text": "x"}', "the id must be one line"),
        (b'{"id": "b", "text": ["x"]}', "'text' must be text"),
        (b'{"id": "b", "text": "caf\xe9"}', "it is not utf-8 text"),
        (b"[" * 100_000, "not usable JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, cache, row, message):
    (path := tmp_path / "bad.jsonl").write_bytes(b'{"id": 1, "text": "a"}\n\n' + row)
    with pytest.raises(UsageError, match=f"bad.jsonl, line 3: {message}"):
        toolkit(path=path)
    assert not list(cache.glob("*/*/*/index"))


def test_mistakes_in_options_say_the_fix(tmp_path):
    path = jsonl(tmp_path, ROWS)
    (tmp_path / "a.csv").touch()
    (tmp_path / "empty").mkdir()
    for options, message in [
        ({}, "--corpus PATH"),
        ({"path": tmp_path / "absent"}, "no such corpus"),
        ({"path": tmp_path / "a.csv"}, "a corpus is a .jsonl file"),
        ({"path": tmp_path / "empty"}, "holds no documents"),
        ({"path": tmp_path}, "inside the corpus"),
        ({"path": path, "index_dir": path.with_name("a.csv")}, "index_dir"),
        ({"path": path, "encoding": "klingon"}, "unknown encoding"),
        ({"path": path, "page_chars": 0}, "page_chars"),
        ({"path": path, "max_results": 0}, "max_results"),
    ]:
        with pytest.raises(UsageError, match=message):
            load_tools("corpus", **options)


def test_an_array_of_documents(tmp_path):
    path = tmp_path / "corpus.json"
    path.write_text(json.dumps(ROWS, indent=2))
    assert ids(toolkit(path=path)[0]("shells")) == ["otter"]


def test_a_folder_of_documents(tmp_path):
    files = {
        "a/notes.md": b"# Gulls\nThey nest here.",
        "tides.pdf": TIDE_PDF,
        "plan.html": b"<p>Dredge it.",
        "globex/q3.txt": b"Revenue rose.",
        "lakes.json": json.dumps(["青海湖"]).encode(),
    }
    folder = folder_of(tmp_path, files | {".git/config": b"nest", "empty.pdf": b""})
    (folder / "loop").symlink_to(folder)
    search, read, _ = toolkit(path=folder)
    queries = "nest", "noon", "dredging", "globex", "青海湖"
    assert [ids(search(query)) for query in queries] == [[name] for name in files]
    assert read("a/notes.md").startswith("id: a/notes.md\ntitle: Gulls\n")


def test_files_that_cannot_be_read_are_refused_by_name(tmp_path):
    unread = {"broken.pdf": b"x", "old.txt": b"caf\xe9", "photo.png": b"\x89PNG\0"}
    folder = folder_of(tmp_path, {"a.txt": b"kelp", **unread})
    os.mkfifo(folder / "pipe")
    (folder / "up").symlink_to(tmp_path)
    with pytest.raises(UsageError, match=r"corpus\.exclude") as raised:
        toolkit(path=folder)
    named = re.findall(r"\n  (\S+):", str(raised.value))
    assert named == [*unread, "pipe", "up"]
    assert ids(toolkit(path=folder, exclude=named)[0]("kelp")) == ["a.txt"]


TERMS = {
    "c": "Written in C, long ago.",
    "c++": "Written in C++17.",
    "c#": "Written in C#.",
    "it": "Ask the IT desk.",
    "pronoun": "It is where it was. Take a vitamin.",
    "vitamin": "Rich in vitamin A and iron.",
    "broken": "The rate of photosyn-thesis is well-known.",
    "water": "H_{2}O and **K**elp",
}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("C", ["c"]),
        ("c++", ["c++"]),
        ("C#", ["c#"]),
        ("IT", ["it"]),
        ("vitamin A", ["vitamin", "pronoun"]),
        ("photosynthesis", ["broken"]),
        ("known", ["broken"]),
        ("H2O", ["water"]),
        ("kelp", ["water"]),
    ],
)
def test_terms_that_signs_or_capitals_tell_apart(tmp_path, query, found):
    rows = [{"id": id, "text": text} for id, text in TERMS.items()]
    assert ids(toolkit(path=jsonl(tmp_path, rows))[0](query)) == found


def test_what_the_runtime_wrote_is_never_read(tmp_path):
    folder = folder_of(tmp_path, {"a.txt": b"kelp"})
    before, _, _ = toolkit(path=folder)
    model = ScriptedModel([ToolCall("look", {}), "kelp"])
    look = tool(lambda: "kelp", name="look", description="Looks.", cacheable=True)
    agent = Agent(model, tools=[look], tool_cache=folder / "results.db")
    run = folder / "runs" / "first"
    run_batch_sync(agent, [{"prompt": "kelp?"}], out=run, jsonl=folder / "episodes.txt")
    for format in ("episodes", "messages", "atif"):
        export_run(run, format=format, out=folder / f"{format}.jsonl")
        shutil.copy(folder / f"{format}.jsonl", folder / f"copy of {format}")
    shutil.copy(run / "run.sqlite", folder / "backup")
    after, _, _ = toolkit(path=folder)
    assert ids(after("kelp", 20)) == ["a.txt"]
    assert after.version == before.version
    with pytest.raises(UsageError, match="is a run's folder"):
        toolkit(path=run)


def test_the_tools_say_which_files_they_reveal(tmp_path):
    folder = folder_of(tmp_path, {"a.txt": b"kelp", "tasks [1].csv": b"q,a", "b.csv": b"q,b"})
    tasks = folder / "tasks [1].csv"
    copy = shutil.copy(tasks, tmp_path / "copy.csv")
    other = jsonl(tmp_path, ROWS)
    paths = [tasks, copy, folder, other]
    assert list(map(toolkit(path=folder)[0].reveals, paths)) == [True, True, True, False]
    (folder / "link.csv").symlink_to(tasks)
    search, _, _ = toolkit(path=folder, exclude=[str(tasks)])
    assert not search.reveals(tasks)
    assert ids(search("q")) == ["b.csv"]
    assert list(map(toolkit(path=other)[1].reveals, paths)) == [False, False, False, True]


def test_the_version_follows_content_and_not_place_or_time(tmp_path):
    def version(path, **options):
        return toolkit(path=path, **options)[0].version

    folder = folder_of(tmp_path, {"a.txt": b"212 m"})
    first = version(folder)
    moved = folder.rename(tmp_path / "moved")
    os.utime(moved / "a.txt", (0, 0))
    assert version(moved, index_dir=tmp_path / "elsewhere") == first
    assert version(moved, language="german") != first
    (moved / "a.txt").write_bytes(b"180 m")
    os.utime(moved / "a.txt", (0, 0))
    assert version(moved) != first


def test_the_index_is_private_even_if_it_was_not(tmp_path, cache):
    path = jsonl(tmp_path, ROWS)
    toolkit(path=path)
    [home] = (cache / "corpus").iterdir()
    assert home.stat().st_mode & 0o777 == 0o700
    home.chmod(0o755)
    toolkit(path=path)
    assert home.stat().st_mode & 0o777 == 0o700


def test_an_index_that_other_code_built_is_built_again(tmp_path, builds, monkeypatch):
    path = jsonl(tmp_path, ROWS)
    toolkit(path=path)
    monkeypatch.setattr("agent_runtime_tools.corpus.cache._builder_version", lambda: "next")
    toolkit(path=path)
    assert len(builds) == 2


def test_a_later_page_of_a_table_has_its_first_row(tmp_path):
    folder = folder_of(tmp_path, {"a.csv": b"site,count\n" + b"north,14\n" * 30})
    _, read, _ = toolkit(path=folder, page_chars=100)
    assert "\n\n[The table goes on. It begins: site,count]\nnorth,14\n" in read("a.csv", 2)


def test_excluded_files_runs_and_lock_files_are_passed_over(tmp_path):
    names = [
        "a.txt",
        "q.csv",
        "old/b.txt",
        "new/q.csv",
        "new/c.txt",
        "new/d.txt",
        "~$a.txt",
        "r/run.sqlite",
        "r/a.txt",
    ]
    folder = folder_of(tmp_path, dict.fromkeys(names, b"kelp"))
    search, _, _ = load_tools("corpus", path=folder, exclude=["*.csv", "./old/", "new/d.txt"])
    assert ids(search("kelp")) == ["a.txt", "new/c.txt"]
    assert len(ids(toolkit(path=folder)[0]("kelp", 20))) == 6


def test_a_title_is_the_heading_after_any_front_matter(tmp_path):
    files = {"a.md": b"---\r\ntags: x\r\n---\r\n\r\n# Gulls\r\nText", "b.md": b"Text\n# Later"}
    files["c.md"] = files["a.md"].replace(b"\n", b"")
    _, read, _ = toolkit(path=folder_of(tmp_path, files))
    assert [read(name).split("\n")[1] for name in files] == [
        "title: Gulls",
        "title: b",
        "title: Gulls",
    ]


def test_a_folder_that_cannot_be_read_is_not_blamed_on_the_index(tmp_path, monkeypatch):
    def refuse(self, folder):  # root may read any real one
        raise PermissionError(13, "Permission denied", str(folder))

    monkeypatch.setattr(folders.FolderSource, "_entries", refuse)
    with pytest.raises(UsageError, match=r"cannot read the corpus .*: Permission denied"):
        toolkit(path=folder_of(tmp_path, {"a.md": b"kelp"}))


def test_the_index_follows_a_folder_and_leaves_it_untouched(tmp_path):
    folder = folder_of(tmp_path, {"a.txt": b"kelp", "b.txt": b"kelp"})
    before, _, _ = toolkit(path=folder)
    (folder / "b.txt").rename(folder / "c.txt")
    assert ids(toolkit(path=folder)[0]("kelp")) == ["a.txt", "c.txt"]
    assert ids(before("kelp")) == ["a.txt", "b.txt"]
    assert sorted(os.listdir(folder)) == ["a.txt", "c.txt"]


def test_the_index_is_built_again_only_after_a_change_or_damage(tmp_path, cache, builds):
    path = jsonl(tmp_path, ROWS)
    for _ in range(2):
        toolkit(path=path)
    assert len(builds) == 1
    jsonl(tmp_path, [{"id": "new", "text": "otter"}])
    assert ids(toolkit(path=path)[0]("otter")) == ["new"]
    next(cache.glob("*/*/*/index/*.term")).unlink()
    assert ids(toolkit(path=path)[0]("otter")) == ["new"]
    assert len(builds) == 4  # after the change, it was first compared with the index


STALLED_BUILD = """
import sys
from pathlib import Path
from agent_runtime_tools.corpus import documents as kinds, json_files, toolkit

def documents(self, texts):
    yield kinds.CorpusDocument("partial", "", "otter")
    print("building", flush=True)
    sys.stdin.read()

json_files.JsonSource.documents = documents
toolkit(path=Path(sys.argv[1]), index_dir=Path(sys.argv[2]))
"""


@pytest.mark.slow
def test_starters_wait_for_a_build_and_one_takes_over_when_it_is_killed(tmp_path, cache, builds):
    path, pipes = jsonl(tmp_path, ROWS), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([sys.executable, "-c", STALLED_BUILD, path, cache], **pipes) as child,
    ):
        assert child.stdout.readline() == b"building\n"
        starters = [pool.submit(toolkit, path=path, index_dir=cache) for _ in range(3)]
        with pytest.raises(TimeoutError):
            starters[0].result(0.2)
        child.kill()
    assert [ids(starter.result()[0]("otter")) for starter in starters] == [["otter"]] * 3
    assert len(builds) == 1


def test_recall_of_supporting_passages(public_data):
    search, _, _ = toolkit(path=public_data / "qa/corpus.jsonl")
    with (public_data / "qa/questions.jsonl").open(encoding="utf-8") as file:
        asked = [(row["question"], set(row["supporting_ids"])) for row in map(json.loads, file)]
    assert (
        fmean(
            len(wanted & set(ids(search(question, 5)))) / len(wanted) for question, wanted in asked
        )
        >= 0.64
    )


async def test_the_research_example():
    calls = (
        ToolCall("search", {"query": "How deep is Lake Orrowmere?"}),
        ToolCall("read", {"id": "lake.md"}),
    )
    config = Config(ROOT / "examples/research/agent.toml")
    episode = await config.agent(ScriptedModel([*calls, "212 metres."])).run(
        "How deep is Lake Orrowmere?"
    )
    found, opened = (message.text for message in episode.messages if message.role == "tool")
    assert ids(found)[:1] == ids(opened) == ["lake.md"]
    assert "212 metres deep" in found
    assert episode.status == "completed"
