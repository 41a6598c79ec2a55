import io
import json
import subprocess
import sys

import pytest

from agent_runtime.cli import main
from tests.support.command import command, lines
from tests.support.fake_server import chat, refusal


@pytest.fixture
def fails(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, which is quicker, and returns its one line of error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        out, err = capfd.readouterr()
        assert (exit.value.code, out, err.count("\n")) == (2, "", 1), err
        return err

    return run


def test_run_prints_the_transcript_on_stderr_and_the_answer_on_stdout(server):
    server.replies = [
        chat(calls=[("calculator", {"expression": "6*7"})], reasoning="Multiply."),
        chat("[b]42\x1b[2J"),
    ]
    flags = [
        "--model",
        "m",
        "--base-url",
        server.url,
        "--tools",
        "calculator",
        "--temperature",
        "0.5",
    ]
    done = command("run", "6 * 7?", *flags, "--header", "X-Team: a", "--extra-body", '{"top_k": 3}')
    assert (done.returncode, done.stdout) == (0, "[b]42\x1b[2J\n")
    assert [line.split(None, 1) for line in done.stderr.splitlines()[:5]] == [
        ["user", "6 * 7?"],
        ["thinking", "Multiply."],
        ["call", 'calculator {"expression": "6*7"}'],
        ["result", "42"],
        ["assistant", "[b]42\\u001b[2J"],
    ]
    request = server.requests[0]
    assert (request.body["temperature"], request.body["top_k"], request.headers["x-team"]) == (
        0.5,
        3,
        "a",
    )


def test_a_failed_episode_exits_1_and_shows_no_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-very-secret")
    server.replies = [refusal(401, "sk-very-secret is wrong")]
    flags = [
        "--model",
        "m",
        "--base-url",
        server.url,
        "--api-key-env",
        "MY_KEY",
        "--json",
        "--quiet",
        "--verbose",
    ]
    done = command("run", "-", *flags, input="From stdin.")
    episode = json.loads(done.stdout)
    assert (done.returncode, episode["status"], episode["messages"][0]["content"]) == (
        1,
        "failed",
        "From stdin.",
    )
    assert "sk-very-secret" not in done.stdout + done.stderr
    assert server.requests[0].headers["authorization"] == "Bearer sk-very-secret"


def test_flags_beat_the_config_and_a_dry_run_sends_nothing(server, tmp_path):
    config = tmp_path / "agent.toml"
    config.write_text(
        f'system = "S"\n[models.mine]\nname = "m"\nbase_url = "{server.url}"\nseed = 1\ntop_p = 0.5'
    )
    done = command(
        "run",
        "Hi.",
        "--config",
        config,
        "--seed",
        "2",
        "--no-stream",
        "--header",
        "api-key: abc",
        "--dry-run",
    )
    shown = json.loads(done.stdout)
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "Hi."}]
    assert shown["body"] == {"model": "m", "top_p": 0.5, "seed": 2, "messages": messages}
    assert (shown["url"], shown["headers"]["api-key"], server.requests) == (
        f"{server.url}/chat/completions",
        "***",
        [],
    )


def test_batch_then_export(server, tmp_path):
    server.replies = [
        lambda body: (
            refusal(400)
            if "bad" in str(body)
            else chat(body["model"] + body["messages"][0]["content"])
        )
    ]
    (tmp_path / "t.csv").write_text("Key;Text;Model\na;one;\nb;bad;\nc;two;other\n")
    (tmp_path / "agent.toml").write_text(
        f'[defaults]\nbase_url = "{server.url}"\n[models.other]\nname = "o"'
    )
    flags = [
        "--config",
        "agent.toml",
        "--model",
        "m",
        "--id-field",
        "key",
        "--prompt-template",
        " says {text}",
    ]
    done = command("batch", "t.csv", "--out", "run", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "0/3 done" in done.stderr
    assert "2 completed · 1 failed" in done.stderr
    exported = lines(command("export", tmp_path / "run", "--format", "episodes").stdout)
    assert [(e["task"]["id"], e["answer"]) for e in exported] == [
        ("a", "m says one"),
        ("b", None),
        ("c", "o says two"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run hi", "'local'"),
        ("run hi --modle x", "--model"),
        ("run hi --model opnai:gpt", "Did you mean 'openai'"),
        ("run hi --model openai:gpt-5 --quiet", "OPENAI_API_KEY is not set"),
        ("run hi --model openai:gpt-5 --tools nope.py", "nope.py"),
        ("run hi --model openai:gpt-5 --image nope.png", "nope.png"),
        ("run hi --model openai:gpt-5 --extra-body [1]", "JSON object"),
        ("run hi --model openai:gpt-5 --max-turns 0", "--max-turns must"),
        ("run hi --model openai:gpt-5 --reasoning lots", "reasoning"),
        ("run hi --model openai:gpt-5 --prices 1", "--prices"),
        ("run hi --model openai:gpt-5 --dialect hermez", "Did you mean 'hermes'"),
        ("run hi --config nope.toml", "nope.toml"),
        ("batch nope.csv --out run --model openai:gpt-5", "nope.csv"),
        ("batch nope.csv --out run --model openai:gpt-5 --rollouts 0", "rollouts"),
        ("export nowhere", "not a run's folder"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(fails, arguments, message):
    assert message in fails(*arguments.split())


def test_importing_and_help_load_nothing_heavy():
    heavy = (
        "{'openai', 'anthropic', 'aiohttp', 'pydantic', 'jsonschema', 'structlog', "
        "'genai_prices', 'ray', 'jinja2', 'regex'}"
    )
    code = f"import sys, agent_runtime.cli; print(sorted({heavy} & set(sys.modules)))"
    assert (
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True
        ).stdout
        == "[]\n"
    )


def test_mistakes_that_would_be_sent_or_pass_in_silence(fails, server, monkeypatch, tmp_path):
    flags = ["--model", "m", "--base-url", server.url]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"caf\xe9")))
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    assert "--verbos is no option" in fails("run", "--verbos", *flags)
    assert "not UTF-8" in fails("run", "-", *flags)
    assert "script.py, line 1: SystemExit" in fails("run", "hi", "--tools", "script.py", *flags)
    assert "no tool can read them" in fails("run", "hi", "--file", "script.py", "--dry-run", *flags)


@pytest.mark.parametrize("writes", [True, False])
def test_run_keeps_the_files_that_the_model_wrote(server, tmp_path, monkeypatch, capfd, writes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr("warnings.showwarning", None)
    (tmp_path / "notes.md").write_text("Notes.")
    edit = ("write_file", {"path": "notes.md", "content": "Findings."})
    server.replies = [*[chat(None, [edit], "tool_calls")] * writes, chat("Done.")]
    flags = ["--model", "m", "--base-url", server.url, "--tools", "files", "--file", "notes.md"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", "Go.", "--quiet", *flags])
    kept = list((tmp_path / "data").rglob("notes.md"))
    assert [path.read_text() for path in kept] == ["Findings."] * writes
    assert capfd.readouterr().err == "".join(f"The workspace is {path.parent}\n" for path in kept)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("run hi", 0, "stopped at a limit: length (a reply was cut off"),
        ("run hi --answer tags", 1, "stopped at a limit, with no answer: length"),
        ("batch tasks.csv --out run", 0, "at a limit stopped for length (a reply was cut off"),
    ],
)
def test_a_limit_is_explained_and_a_run_without_an_answer_is_no_success(
    words, status, said, server, capfd, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)
    (tmp_path / "tasks.csv").write_text("question\nhi\n")
    server.replies = [chat("It is", finish="length")]
    with pytest.raises(SystemExit) as exit:
        main([*words.split(), "--model", "m", "--base-url", server.url])
    assert exit.value.code == status
    assert said in capfd.readouterr().err
