"""Follows the guides to training data and to reinforcement learning, against a loopback server."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.command import COMMAND, lines
from tests.support.fake_server import chat
from tests.support.guessing import Guesser
from tests.support.paths import ROOT
from tests.support.policies import Vocabulary, tokenizer_folder

pytestmark = pytest.mark.slow


def follow(guide, folder, old, new):
    """Runs the guide's shell blocks with `new` in the place of `old`, and returns their output."""
    page = (ROOT / "docs/guides" / guide).read_text()
    assert page.count(old) == 1
    blocks = re.findall(r"^```sh\n(.*?)^```", page.replace(old, new), re.DOTALL | re.MULTILINE)
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["bash", "-ec", "".join(blocks)],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    return ran


def teacher(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return chat(f"It is {last['content'].replace('6764', '6746')}.")
    expression = last["content"].removeprefix("What is ").rstrip("?")
    return chat(calls=[("calculator", {"expression": expression})])


def test_from_tasks_to_a_students_tokens(tmp_path, server):
    server.replies = [teacher]
    own = f'name = "teacher"\nbase_url = "{server.url}"'
    ran = follow("training-data.md", tmp_path, 'name = "deepseek:deepseek-flash"', own)
    train, held_out = (
        [row["task"] for row in lines((tmp_path / "data" / name).read_text())]
        for name in ("train.jsonl", "train.validation.jsonl")
    )
    assert held_out and sorted(train + held_out) == ["q1", "q3", "q4", "q5", "q6"]
    assert f"```text\n{ran.stdout}```" in (ROOT / "docs/guides/training-data.md").read_text()


def test_from_an_environment_to_rollouts(tmp_path, server):
    policy = tmp_path / "Qwen/Qwen3-0.6B"  # a folder of that name spares the download
    policy.parent.mkdir()
    vocabulary = Vocabulary(tokenizer_folder(tmp_path).rename(policy))
    server.replies = [Guesser(vocabulary)]
    ran = follow("reinforcement-learning.md", tmp_path, "http://127.0.0.1:8000/v1", server.url)
    rows = lines((tmp_path / "data/rollouts.jsonl").read_text())
    assert [row["task"] for row in rows] == ["a"] * 4 + ["b"] * 4
    for row in rows:
        sampled = vocabulary.decode(
            [*itertools.compress(row["response_ids"], row["response_mask"])]
        )
        assert row["reward"] == pytest.approx(1 / sampled.count("<tool_call>"))
        assert "Correct." in vocabulary.decode(row["response_ids"]) and "Correct." not in sampled
    assert len(re.findall(r"^task [ab]: reward", ran.stdout, re.MULTILINE)) == 4
