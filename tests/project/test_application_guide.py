"""Follows docs/guides/application.md to its end, each command in a process of its own."""

import re
import shlex
import subprocess
import sys

import pytest

from agent_runtime import Run
from tests.support.fake_server import chat
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "guides" / "application.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def reply(body):
    last = body["messages"][-1]["content"]
    if "never came" in last:
        return chat(calls=[("list_orders", {})])
    if "lost in the post" in last:
        return chat(calls=[("refund", {"order_id": "17"})])
    return chat(f"I have read {len(body['messages'])} messages.")


@pytest.mark.slow
def test_the_guide_leads_to_one_refund(server, tmp_path):
    server.replies = [reply]
    own_server = f'name = "m"\nbase_url = "{server.url}"'
    printed = []
    for language, text in BLOCKS:
        if named := re.match(r"# (\S+)\n", text):
            (tmp_path / named[1]).write_text(re.sub(r'(?m)^name = ".*"', own_server, text))
        elif language == "text":
            assert printed[-1] == text
        elif text.startswith(("python ", "cat ")):
            words = [sys.executable if word == "python" else word for word in shlex.split(text)]
            done = subprocess.run(words, cwd=tmp_path, input="y\n", text=True, capture_output=True)
            assert done.returncode == 0, done.stderr
            printed.append(done.stdout)

    assert printed[-1] == "I have read 8 messages.\n"
    [episode] = Run(tmp_path / "runs" / "support")
    assert (episode.id, episode.status) == ("customer-42", "completed")
