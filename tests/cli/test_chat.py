"""`agent-runtime chat`, through a pipe and on a real pseudo-terminal."""

import fcntl
import io
import json
import os
import re
import select
import signal
import sys
import termios

import pytest

from agent_runtime import Run
from agent_runtime.cli import _status_of
from agent_runtime.cli.asking import exactly
from tests.support.command import start
from tests.support.fake_server import Raw, chat, delta, refusal

TOOLS = '''
from pathlib import Path
from agent_runtime import Agent, ScriptedModel, ToolCall, tool

@tool(needs_approval=True)
def pay(amount: int, note: str = "") -> str:
    """Pays."""
    with Path(__file__).with_name("paid").open("a") as file:
        file.write(f"{amount} ")
    return "Paid."

_script = ScriptedModel([ToolCall("pay", {"amount": 3}), "Helped."])
helper = Agent(_script, tools=[pay]).as_tool("helper")
'''
COUNTER = """
from agent_runtime import Environment, tool

class Counter(Environment):
    total = 0

    @tool
    def count(self) -> int:
        self.total += 1
        return self.total
"""
NOTE = "a\x1b[2K\rb\u200b\u202e" + "x" * 2000 + "end"


def reply(body):
    last = body["messages"][-1]
    match last["role"], last["content"]:
        case "user", "pay":
            return chat(calls=[("pay", {"amount": 100, "note": NOTE})])
        case "user", "delegate":
            return chat(calls=[("helper", {"task": "Pay."})])
        case "user", "count":
            return chat(calls=[("count", {})])
        case "user", "down":
            return refusal(401)
        case "user", code if code.startswith(("python ", "bash ")):
            name, _, code = code.partition(" ")
            return chat(calls=[(name, {"code" if name == "python" else "command": code})])
        case "user", "hang":
            return Raw(
                [delta(content="Once upon"), 100], 200, {"content-type": "text/event-stream"}
            )
    return chat(f"Heard {len(body['messages'])}.")


@pytest.fixture
def words(server, tmp_path):
    server.replies = [reply]
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "paid").touch()
    model = ["--model", "m", "--base-url", server.url, "--tools", f"{tmp_path}/tools.py"]
    return ["chat", *model, "--out", f"{tmp_path}/run", "--episode", "one"]


@pytest.fixture
def piped(words, monkeypatch):
    def run(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return _status_of(words)

    return run


@pytest.mark.parametrize(
    ("answers", "paid"),
    [
        ("y\n", "100 "),
        ("no\n", ""),
        ("\ny\n", ""),
        ("yes, but less\ny\n", ""),
        ('e\n{"amount": 5}\ny\n', "5 "),
        ('e\n{"amount": 5}\n', ""),
        ('e\n{"amount": "x"}\ny\n', ""),
        ("e\n5\ny\n", ""),
        ("e\n{}\ny\n", ""),
    ],
)
def test_only_a_clear_yes_runs_a_call(piped, tmp_path, answers, paid):
    piped(f"pay\n{answers}")
    assert (tmp_path / "paid").read_text() == paid


def test_a_subagents_call_waits_past_the_end_of_input_for_a_later_command(piped, tmp_path, capsys):
    assert piped("hello\ndelegate\n") == 1
    assert (tmp_path / "paid").read_text() == ""
    assert piped("y\n") == 0
    assert (tmp_path / "paid").read_text() == "3 "
    shown = capsys.readouterr()
    assert shown.out == "Heard 1.\nHeard 5.\n"
    assert '[helper 1] pay {"amount": 3}' in shown.err


def results_in(folder):
    [episode] = Run(folder / "run")
    return [message.text for message in episode.messages if message.role == "tool"]


def add_counter(words, folder):
    (folder / "counter.py").write_text(COUNTER)
    words += ["--environment", f"{folder}/counter.py"]


def test_a_script_goes_on_without_lost_state_only_if_it_says_so(piped, words, tmp_path, capsys):
    add_counter(words, tmp_path)
    assert piped("count\ncount\ny\n") == 1
    assert results_in(tmp_path) == ["1"]
    assert "--lost-state continue" in capsys.readouterr().err
    words += ["--lost-state", "continue"]
    assert piped("count\n") == 0
    assert results_in(tmp_path) == ["1", "1"]


def test_a_script_ends_at_a_reply_that_fails(piped, capsys):
    assert piped("hello\ndown\nhello\n") == 1
    assert capsys.readouterr().out == "Heard 1.\n"


@pytest.mark.slow
def test_variables_and_jobs_last_through_messages_and_approvals(piped, words, tmp_path):
    words += ["--tools", "code", "--needs-approval", "bash"]
    lines = ["python import os; x = os.urandom(8).hex(); x", "bash sleep 60 &", "y", "python x"]
    assert piped("\n".join([*lines, "bash jobs", "y", ""])) == 0
    first, _, second, jobs = results_in(tmp_path)
    assert first == second and "sleep 60" in jobs


def test_every_character_of_the_arguments_can_be_seen_and_read_back():
    hidden = "\0\t\x1b\x7f\x85\xa0\xad\u200b\u2028\u202e\u2800\u3164\ufe0f\ufeff\U000e0041"
    arguments = {f"key{hidden}": [hidden, "\\u200b"]}
    assert exactly(arguments).isascii() and exactly(arguments).isprintable()
    assert json.loads(exactly(arguments, indent=2)) == arguments
    assert exactly("Grüße 你好") == '"Grüße 你好"'


class Terminal:
    def __init__(self, words):
        self._ours, theirs = os.openpty()
        self.process = start(
            *words,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "1"},
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(theirs)
        self._unread = b""

    def type(self, text, then):
        """Returns what is shown up to `then`."""
        os.write(self._ours, text.encode())
        while then.encode() not in self._unread:
            assert select.select([self._ours], [], [], 60)[0], self._unread
            self._unread += os.read(self._ours, 65536)
        shown, _, self._unread = self._unread.partition(then.encode())
        return shown.decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def _take_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@pytest.mark.slow
def test_a_conversation_on_a_terminal(words, tmp_path):
    with Terminal(words) as terminal:
        terminal.type("", then="> ")
        for _ in range(3):  # the watchdog must not add these up
            terminal.type("hang\n", then="Once upon")
            terminal.type("\x03", then="> ")
        with pytest.raises(Exception, match="timed out"):
            terminal.process.wait(2.2)

        shown = terminal.type("pay\ny\n", then="[e]dit: ")  # that yes comes too early
        assert "\x1b[2K" not in shown and "\u202e" not in shown
        arguments = re.search(r"with:.*?(\{.*\})", shown, re.DOTALL)[1]
        assert json.loads(arguments) == {"amount": 100, "note": NOTE}
        assert "Nothing was run" in terminal.type("sure\n", then="[e]dit: ")
        terminal.type("e\n", then="Arguments: ")
        terminal.type('\x15{"amount": "x"}\n', then="[e]dit: ")
        assert "invalid" in terminal.type("y\n", then="[e]dit: ")
        terminal.type("e\n", then="Arguments: ")
        terminal.type('\x15{"amount": 7}\n', then="[e]dit: ")
        assert (tmp_path / "paid").read_text() == ""
        terminal.type("y\n", then="Heard 4.")
        terminal.type("", then="> ")

        terminal.type("hang\n", then="Once upon")
        terminal.process.terminate()
        terminal.type("", then="--episode one")
        assert terminal.process.wait(30) == 130
    assert (tmp_path / "paid").read_text() == "7 "
    [episode] = Run(tmp_path / "run")
    said = [message.text for message in episode.messages if message.role == "user"]
    assert said == ["hang", "pay", "hang"]


@pytest.mark.slow
def test_a_person_is_asked_about_lost_state_and_a_full_window(words, server, tmp_path):
    add_counter(words, tmp_path)
    with Terminal(words) as terminal:
        terminal.type("", then="> ")
        terminal.type("count\n", then="Heard 3.")
        terminal.type("hello\n", then="[n]o: ")
        terminal.type("n\n", then="> ")
        assert len(server.requests) == 2
        terminal.type("hello\n", then="[n]o: ")
        terminal.type("y\n", then="Heard 5.")

        too_long = refusal(400, "This model's maximum context length is 10 tokens")
        answers = iter([too_long, too_long, chat("Notes."), chat("It fits.")])
        server.replies = [lambda body: next(answers)]
        terminal.type("more\n", then="Summarise its earlier part? [y]es, [n]o: ")
        terminal.type("y\n", then="It fits.")
        terminal.type("", then="> ")
    [episode] = Run(tmp_path / "run")
    said = [message.text for message in episode.messages if message.role == "user"]
    assert said == ["count", "hello", "more"]
