"""PDFs and images reach each model in a form that it takes, and records say which that was."""

import base64
import io
import json

import PIL.Image
import pytest

from agent_runtime import (
    Agent,
    Document,
    Image,
    Message,
    Model,
    ToolError,
    UsageError,
    run_batch,
    tool,
)
from agent_runtime.models.inputs import as_messages
from agent_runtime.training import export_run
from tests.support.fake_server import refusal
from tests.support.sample_documents import pdf_saying
from tests.support.sdk_types import problems
from tests.support.wire import reply, served

CLAUDE = "anthropic:claude-sonnet-5-5"
TAKERS = [(CLAUDE, "messages"), ("openai:gpt-5.2", "responses"), ("openai:gpt-5.2", "chat")]
DATA = pdf_saying("The lake is 212 metres deep.")
PAPER = Document.from_bytes(DATA, "lake.pdf")
ENCODED = base64.b64encode(DATA).decode()
AS_TEXT = "[The text of lake.pdf]\nRead: 212"
# This module stands in for the converter, which starts a process.
HERE = {"media_converter": __name__}


def pdf_text(data):

    if data != DATA:
        raise ToolError("it holds no text")
    return "Read: 212"


def fetching(result):
    @tool
    def fetch() -> object:
        """Gets the paper."""
        return result

    return [fetch]


def script(server, protocol="chat"):
    calling = reply(protocol, True, calls=[("c1", "fetch", "{}")])
    server.replies = [served(calling), served(reply(protocol, True, text="212"))]


@pytest.mark.parametrize(("name", "protocol"), TAKERS)
@pytest.mark.parametrize("result", [PAPER, DATA, {"paper": PAPER}], ids=["part", "bytes", "dict"])
async def test_a_pdf_in_a_prompt_and_in_a_result(name, protocol, result, server):
    script(server, protocol)
    model = Model(name, base_url=server.url, protocol=protocol)
    episode = await Agent(model, tools=fetching(result)).run([PAPER, "How deep?"])
    body = server.requests[1].body
    assert problems(protocol, body) == []
    assert json.dumps(body).count(ENCODED) == 2
    assert episode.shown_before(-1)[2].documents[0].url == PAPER.url
    # What we write, we can read again.
    assert as_messages(body.get("messages") or body["input"])[0].documents == [PAPER]


async def test_text_is_sent_and_recorded_once(server):
    script(server)
    model = Model("m", base_url=server.url, profile=HERE)
    episode = await Agent(model, tools=fetching(PAPER)).run([PAPER, "How deep?"])
    sent = [message["content"] for message in server.requests[1].body["messages"]]
    assert sent == [f"{AS_TEXT}\nHow deep?", None, AS_TEXT]
    assert [message.text for message in episode.shown_before(-1)] == [sent[0], "", AS_TEXT]
    assert episode.messages[0].documents == [PAPER]
    texts = [message.turn.document_texts for message in episode.messages if message.turn]
    (returned,) = episode.messages[2].documents  # with the tool's limit
    assert texts == [{PAPER.digest: AS_TEXT}, {PAPER.digest: None, returned.digest: AS_TEXT}]

    later = Model("m", base_url=server.url, profile={"media_converter": "not_needed_again"})
    assert later.prepare(episode.messages).body["messages"][0]["content"] == sent[0]


@pytest.mark.slow
def test_the_shipped_converter_reads_it():
    (message,) = Model("vllm:m").prepare([PAPER, "How deep?"]).body["messages"]
    assert "The lake is 212 metres deep." in message["content"]


async def test_a_pdf_without_text(server):
    script(server)
    scan = Document.from_bytes(b"%PDF-1.7", "scan.pdf")
    agent = Agent(Model("m", base_url=server.url, profile=HERE), tools=fetching(scan))
    failed = await agent.run([scan, "How deep?"])
    assert (failed.status, server.requests) == ("failed", [])
    assert "needs scan.pdf as text, but it holds no text" in failed.error
    await agent.run("How deep?")
    assert "scan.pdf cannot be read" in server.requests[1].body["messages"][2]["content"]


@pytest.mark.filterwarnings("ignore:.*its text is sent instead")
async def test_text_takes_the_place_of_a_refused_pdf(server):
    too_long = refusal(400, "A maximum of 100 PDF pages may be provided.")
    server.replies = [too_long, served(reply("messages", True, text="212"))]
    message = await Model(CLAUDE, base_url=server.url, profile=HERE).generate([PAPER, "How deep?"])
    assert message.turn.document_texts == {PAPER.digest: AS_TEXT}
    assert [ENCODED in json.dumps(seen.body) for seen in server.requests] == [True, False]


def test_pdfs_beyond_a_requests_room_go_as_text():
    model = Model(CLAUDE, profile=HERE | {"max_pdf_bytes": len(PAPER.url)})
    body = model.prepare([Document(PAPER.url, "first.pdf"), PAPER]).body
    assert [part["type"] for part in body["messages"][0]["content"]] == ["document", "text"]


def test_what_is_no_pdf_is_refused(tmp_path):
    (tmp_path / "page.pdf").write_text("<html>Not found</html>")
    with pytest.raises(UsageError, match=r"page\.pdf is not a PDF"):
        Document.from_file(tmp_path / "page.pdf")
    with pytest.raises(UsageError, match="no such PDF"):
        Document.from_file(tmp_path / "other.pdf")
    by_address = {"type": "input_file", "file_url": "https://example.com/a.pdf"}
    with pytest.raises(UsageError, match="nor a PDF's data"):
        Model(CLAUDE).prepare([{"role": "user", "content": [by_address]}])


def sizes_sent(width, copies):
    file = io.BytesIO()
    PIL.Image.new("L", (width, 10)).save(file, "PNG")
    images = (Image.from_bytes(file.getvalue(), "image/png"),) * copies
    parts = Model(CLAUDE).prepare([Message("user", images)]).body["messages"][0]["content"]
    files = [io.BytesIO(base64.b64decode(part["source"]["data"])) for part in parts]
    return {PIL.Image.open(file).width for file in files}


@pytest.mark.parametrize(
    ("width", "copies", "sent"), [(8000, 20, 8000), (8001, 1, 2000), (2001, 21, 2000)]
)
def test_an_image_that_claude_would_refuse_is_scaled(width, copies, sent):
    assert sizes_sent(width, copies) == {sent}


async def exports(agent, prompt, folder):
    """The text that each format writes."""
    await run_batch(agent, [{"prompt": prompt}], out=folder / "run")
    written = {}
    for format in ("episodes", "messages", "transcript", "sharegpt", "atif"):
        export_run(folder / "run", out=folder / f"{format}.jsonl", format=format)
        written[format] = (folder / f"{format}.jsonl").read_text()
    return written


async def test_exports_hold_the_text_that_was_read(server, tmp_path):
    script(server)
    agent = Agent(Model("m", base_url=server.url, profile=HERE), tools=fetching(PAPER))
    written = await exports(agent, [PAPER, "How deep?"], tmp_path)
    assert ENCODED in written.pop("episodes")
    written["atif"] = json.dumps(json.loads(written["atif"])["steps"])  # its task has the PDF
    for text in written.values():
        assert text.count("Read: 212") >= 2 and ENCODED not in text


async def test_exports_hold_a_pdf_that_was_seen_or_refuse(server, tmp_path):
    server.replies = [served(reply("messages", True, text="212"))]
    written = await exports(Agent(Model(CLAUDE, base_url=server.url)), [PAPER, "Deep?"], tmp_path)
    assert {name: ENCODED in text for name, text in written.items() if text} == {
        "episodes": True,
        "messages": True,
    }


async def test_the_text_of_a_tools_pdf_is_cut_to_its_limit(server):
    @tool(max_result_chars=5)
    def fetch() -> object:
        """Gets the paper."""
        return PAPER

    script(server)
    model = Model("m", base_url=server.url, profile=HERE)
    episode = await Agent(model, tools=[fetch]).run([PAPER, "How deep?"])
    prompt, _, result = server.requests[1].body["messages"]
    assert AS_TEXT in prompt["content"]
    assert result["content"] == "[The text of lake.pdf]\nRead\n[4 of 9 characters cut here]\n2"
    assert episode.shown_before(-1)[2].text == result["content"]
