"""Follows docs/guides/research.md to its end, with a loopback server as the model."""

import functools
import os
import re
import subprocess
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support.command import COMMAND
from tests.support.fake_server import chat
from tests.support.paths import ROOT
from tests.support.sandboxes import code

pytestmark = pytest.mark.slow

MEAN = """
import csv, statistics
statistics.mean(int(row["depth_in_metres"]) for row in csv.DictReader(open("/corpus/lakes.csv")))
"""


@pytest.fixture
def site(tmp_path):
    """Stands in for the web, and serves the test's folder."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


def blocks(language):
    guide = (ROOT / "docs/guides/research.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)


def last_result(body):
    return body["messages"][-1]["content"]


def test_the_guide_leads_to_cited_answers(tmp_path, server, site):
    code()  # skips without a sandbox
    _install, documents, question, computing, web = blocks("sh")
    [config], [report] = blocks("toml"), blocks("text")
    config = config.replace("openai:", "") + f'base_url = "{server.url}"\n'
    (tmp_path / "agent.toml").write_text(config)
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def follow(block, *replies):
        server.replies = list(replies)
        command = ["bash", "-ec", block]
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    follow(documents)
    follow(
        question,
        chat(calls=[("search", {"query": "Grey Petrel"}), ("read", {"id": "ferry.md"})]),
        chat(report),  # it is sent back, since tessaly.md is unread
        chat(calls=[("read", {"id": "tessaly.md"})]),
        chat(report),
    )
    assert "tessaly.md" in last_result(server.requests[2].body)
    assert (tmp_path / "report.md").read_text().strip() == report.strip()

    answer = follow(
        computing,
        chat(calls=[("python", {"code": MEAN})]),
        lambda body: chat(f"It is {last_result(body)} metres [1].\n\n[1] lakes.csv"),
    )
    assert answer.startswith("It is 84 metres")

    (tmp_path / "baikal.html").write_text("<title>Baikal</title><p>The lake is 1,642 metres deep.")
    page = f"{site}/baikal.html"
    answer = follow(
        f"{web.rstrip()} --tool-option web.allow_private=127.0.0.1",
        chat(calls=[("visit", {"urls": [page]})]),
        chat(f'"The lake is 1,642 metres deep" [1].\n\n[1] {page}'),
    )
    assert page in answer
