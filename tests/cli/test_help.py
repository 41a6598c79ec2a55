import re

import pytest

from agent_runtime.cli import COMMANDS, app, main


def help_of(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert ended.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_listed_once(command, capsys, monkeypatch):
    listed = re.findall(r"^│[ *]+(--[\w-]+)", help_of(command, capsys, monkeypatch), re.MULTILINE)
    arguments = app[command].assemble_argument_collection()
    flags = [argument.name for argument in arguments if argument.show]
    assert sorted(listed) == sorted(flag for flag in flags if flag.startswith("--"))


def test_batch_shows_the_common_flags_first(capsys, monkeypatch):
    first, _, rest = help_of("batch", capsys, monkeypatch).partition("╰")
    assert first.startswith("Usage: agent-runtime batch")
    assert re.findall(r"^│[ *]+(\S+)", first, re.MULTILINE)[:3] == ["TASKS", "--out", "--model"]
    assert "--score STR" in first
    assert "--idle-timeout" in rest
    assert "--idle-timeout" not in first


def test_a_flag_shows_one_type(capsys, monkeypatch):
    text = help_of("report", capsys, monkeypatch)
    assert "--k INT... " in text
    assert "|" not in text
