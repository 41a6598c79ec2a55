import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_runtime import (
    Agent,
    ScriptedModel,
    ToolCall,
    ToolUnavailableError,
    UsageError,
    load_tools,
    run_batch_sync,
)
from tests.conftest import needs_module
from tests.support.corpora import folder_of, ids, jsonl

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cache")]

KEY = "k3y0f4th3Embeddings9Endpoint"
MEANINGS = [("car", "automobile"), ("dog", "puppy"), ("sea", "ocean")]
FILES = {"road/a.txt": b"A car.", "home/b.txt": b"A dog.", "road/c.txt": b"The sea, part XK42."}


class Endpoint(ThreadingHTTPServer):
    """Its model knows three pairs of synonyms. It lists its vectors last to first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.texts, self.headers = [], []
        self.model = 0
        self.failure = lambda texts: None

    def vector(self, text):
        vector = [sum(word in text for word in pair) for pair in MEANINGS] + [0.1]
        return vector[self.model :] + vector[: self.model]

    def options(self, **more):
        return {"embeddings": "synonyms", "embeddings_url": self.url, **more}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self.server.headers.append(str(self.headers))
        data = [{"index": n, "embedding": self.server.vector(text)} for n, text in enumerate(texts)]
        status, body = self.server.failure(texts) or (200, json.dumps({"data": data[::-1]}))
        if status == 200:
            self.server.texts += texts[1:]  # the first is the probe
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *line):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    needs_module("numpy")
    monkeypatch.setattr("agent_runtime_tools.corpus.hybrid.endpoint.RETRIES", 0)
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def search_of(path, endpoint, **more):
    return load_tools("corpus", path=path, **endpoint.options(**more))[0]


def test_a_page_is_found_by_its_meaning_or_by_its_words(tmp_path, endpoint):
    files = FILES | {"long.txt": b"Nothing here. " * 200 + b"\n\nThe ocean is deep."}
    search = search_of(folder_of(tmp_path, files), endpoint, snippet_chars=2000)
    assert ids(search("automobile", 1)) == ["road/a.txt"]
    assert ids(search("XK42", 1)) == ["road/c.txt"]
    assert sorted(ids(search("puppy", path="road"))) == ["road/a.txt", "road/c.txt"]
    assert search("sea", path="long.txt").endswith("The ocean is deep.")
    assert ids(search('"a dog"')) == ["home/b.txt"]
    assert search(" ").startswith("No document matches")


def test_one_document_does_not_take_all_that_is_near_in_meaning(tmp_path, endpoint):
    files = {"a.txt": b"A car. " * 1000, "b.txt": b"A car, a dog."}
    search = search_of(folder_of(tmp_path, files), endpoint, page_chars=100)
    assert ids(search("automobile", 2)) == ["a.txt", "b.txt"]


def test_each_passage_is_embedded_once_however_many_start_together(tmp_path, endpoint):
    folder = folder_of(tmp_path, FILES)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: search_of(folder, endpoint), range(3)))
    folder_of(tmp_path, {"home/b.txt": b"A puppy."})
    search_of(folder, endpoint)
    assert [text.split("\n")[-1] for text in endpoint.texts] == [
        *("A dog.", "A car.", "The sea, part XK42."),
        "A puppy.",
    ]


def test_embedding_goes_on_after_a_failure(tmp_path, endpoint):
    path = jsonl(tmp_path, [{"id": n, "text": f"car {n}"} for n in range(40)])
    endpoint.failure = lambda texts: "car 39" in texts and (503, "busy")
    with pytest.raises(ToolUnavailableError, match="answered 503: busy"):
        search_of(path, endpoint)
    endpoint.failure = lambda texts: None
    search_of(path, endpoint)
    assert endpoint.texts == [f"car {n}" for n in range(40)]


def test_another_model_under_the_same_name_never_meets_the_old_vectors(tmp_path, endpoint):
    folder = folder_of(tmp_path, FILES)
    search = search_of(folder, endpoint)
    endpoint.model = 1
    with pytest.raises(ToolUnavailableError, match="another model") as raised:
        search("automobile")
    assert not raised.value.retryable
    assert ids(search_of(folder, endpoint)("automobile", 1)) == ["road/a.txt"]


def test_prefixes_follow_the_model_unless_they_are_given(tmp_path, endpoint):
    path = jsonl(tmp_path, [{"id": "a", "text": "car"}])
    usual = search_of(path, endpoint, embeddings="intfloat/e5-small-v2")
    usual("dog")
    own = search_of(path, endpoint, embeddings="intfloat/e5-small-v2", passage_prefix="")
    assert endpoint.texts == ["passage: car", "query: dog", "car"]
    assert own.version != usual.version


def test_what_is_too_much_for_the_server_is_sent_in_parts(tmp_path, endpoint):
    rows = [{"id": n, "text": "so " * 90 + text} for n, text in enumerate(["sea", "dog", "car"])]
    endpoint.failure = lambda texts: (
        (len(texts) > 2 or len(texts[-1]) > 200) and (400, "The input is too long")
    )
    assert ids(search_of(jsonl(tmp_path, rows), endpoint)("puppy", 1)) == ["1"]


@pytest.mark.parametrize(
    "reply",
    [
        (500, "down"),
        (200, "<html>"),
        (200, '{"data": [{"embedding": [0, 0, 0, 1]}]}'),
        (200, '{"data": [{"embedding": [0, 0, 0, 1]}, {"embedding": [NaN, 0, 0, 1]}]}'),
        (200, '{"data": [{"embedding": [0, 0, 0, 1]}, {"embedding": [0, 0, 0, 0]}]}'),
    ],
)
async def test_a_failure_is_an_outage_that_the_model_never_hears_of(tmp_path, endpoint, reply):
    search = search_of(folder_of(tmp_path, FILES), endpoint)
    endpoint.failure = lambda texts: reply
    model = ScriptedModel([ToolCall("search", {"query": "car"}), "Done."])
    episode = await Agent(model, tools=[search]).run("Go.")
    assert (episode.status, episode.messages[-1].role) == ("failed", "assistant")


def test_keys_go_only_where_they_are_meant_to(tmp_path, endpoint, monkeypatch):
    folder = folder_of(tmp_path, FILES)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "EMBEDDINGS"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}")
    search_of(folder, endpoint)
    assert KEY not in "".join(endpoint.headers)
    search = search_of(
        folder,
        endpoint,
        embeddings_api_key_env="EMBEDDINGS",
        embeddings_url=f"{endpoint.url}?k={KEY}",
    )
    assert f"Bearer {KEY}" in endpoint.headers[-1]
    endpoint.failure = lambda texts: (401, f"{KEY} is no key")
    agent = Agent(ScriptedModel([ToolCall("search", {"query": "car"})]), tools=[search])
    with pytest.raises(Exception, match=r"answered 401: \*\*\* is no key"):
        run_batch_sync(agent, [{"prompt": "Go."}], out=tmp_path / "run")
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert KEY.encode() not in b"".join(written)


def test_mistakes_in_options_say_the_fix(tmp_path, monkeypatch):
    needs_module("numpy")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    folder = folder_of(tmp_path, FILES)
    for options, message in [
        ({"embeddings": "e5"}, "write local:e5"),
        ({"embeddings": "openai:e5"}, "OPENAI_API_KEY"),
        ({"embeddings": "e5", "embeddings_url": "host"}, "must start with http"),
        ({"embeddings_url": "http://host"}, "needs corpus.embeddings"),
        ({"embeddings": "local:e5", "embeddings_url": "http://host"}, "is for an endpoint"),
        ({"reranker": "mini"}, "write local:mini"),
    ]:
        with pytest.raises(UsageError, match=message):
            load_tools("corpus", path=folder, **options)
    monkeypatch.setattr("agent_runtime_tools.corpus.hybrid.options._LOCAL_MODULES", ["absent"])
    with pytest.raises(UsageError, match=r"pip install '.\[hybrid\]'"):
        load_tools("corpus", path=folder, embeddings="local:e5")


def test_real_models(tmp_path):
    needs_module("ctranslate2")
    from agent_runtime_tools.corpus.hybrid.local import Reranker

    reranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    texts = ["A physician treats the sick.", "Kelp grows fast.", "Trains leave at noon."]
    path = jsonl(tmp_path, [{"id": n, "text": text} for n, text in enumerate(texts)])
    for more in ({}, {"reranker": f"local:{reranker}"}):
        tools = load_tools("corpus", path=path, embeddings="local:intfloat/e5-small-v2", **more)
        found = [ids(tools[0](query, 1)) for query in ("doctor", "seaweed", "railway departure")]
        assert found == [["0"], ["1"], ["2"]]
    # These models know neither alphabet, so their ranking is left out.
    texts = ["医生治疗病人。", "海带长得很快。", "Поезда уходят в полдень.", "Врач лечит больных."]
    path = jsonl(tmp_path, [{"id": n, "text": text} for n, text in enumerate(texts)])
    search = load_tools("corpus", path=path, embeddings="local:intfloat/e5-small-v2", **more)[0]
    assert [ids(search(query)) for query in ("海带", "врач")] == [["1"], ["3"]]
    assert len(ids(search("café"))) == 4
    # The example and the scores that the model's authors publish.
    passages = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers.",
        "Berlin is well known for its museums.",
    ]
    scores = Reranker(reranker, tmp_path / "cache/corpus/models").scores(
        "How many people live in Berlin?", passages
    )
    assert scores == pytest.approx([8.607, -4.320], abs=0.3)
    with pytest.raises(UsageError, match="is no reranker"):
        load_tools("corpus", path=path, reranker="local:intfloat/e5-small-v2")
    with pytest.raises(UsageError, match=r"has no config\.json"):
        load_tools("corpus", path=path, embeddings=f"local:{tmp_path}")
