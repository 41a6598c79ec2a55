import asyncio
import errno
import os
import shutil
import socket
import subprocess
import sys
import venv

import pytest
import uvloop

from agent_runtime import Agent, ScriptedModel, ToolCall, UsageError, load_tools, tool
from agent_runtime_tools.code import disk
from tests.conftest import needs_module, unavailable
from tests.support.sandboxes import bash, code, python, texts
from tests.support.tool_processes import nap, outage, play, running, until

RESTARTED = "The interpreter restarted"


@pytest.fixture(params=[True, False], ids=["confined", "unconfined"])
def confined(request):
    """A test of confinement also runs without it, to show that its probe would notice."""
    if sys.platform != "linux":
        unavailable("the probes need Linux")
    return request.param


@pytest.fixture
def tools(confined):
    return code() if confined else code(unconfined=True)


async def test_variables_last_and_the_last_value_is_shown(tools):
    calls = python("x = 6\nprint('é')\nx * 7"), python("x += 1"), python("str(x)"), python("")
    assert await texts(tools, list(calls)) == ["é\n42", "[no output]", "'7'", "[no output]"]


async def test_the_tools_share_the_workspace_and_episodes_share_nothing():
    calls = [
        bash("echo 'n = 5' > mine.py"),
        python("import mine; x = mine.n; x"),
        bash("ls; python -c 'print(2)'"),
    ]
    assert await texts(code(), calls) == ["[no output]", "5", "mine.py\n2"]
    assert await texts(code(), [bash("ls"), python("'x' in dir()")]) == ["[no output]", "False"]


async def test_output_of_subprocesses_and_c_is_captured_in_order():
    source = """
import ctypes, os
print(1)
os.system('echo 2 > /dev/stderr')
ctypes.CDLL(None).puts(b'3')
os.write(1, b'\\xff\\n')
5
"""
    assert await texts(code(), python(source)) == ["1\n2\n3\n\ufffd\n5"]


async def test_errors_are_short_and_keep_the_variables():
    deep, library, syntax, leaving, asking, kept = await play(
        code(),
        python("x = 1\ndef f(n): return g(n)\ndef g(n): return f(n)\nf(0)"),
        python("import json\njson.loads('{')"),
        python("x = 2\n1 +"),
        python("exit(3)"),
        python("input()"),
        python("x"),
    )
    assert all(result.is_error for result in (deep, library, syntax, leaving, asking))
    assert "RecursionError" in deep.text and deep.text.count("File ") == 6
    assert "frames cut here" in deep.text
    assert "json.loads('{')" in library.text and library.text.count("File ") == 2
    assert "SyntaxError" in syntax.text and "kernel" not in syntax.text + library.text + deep.text
    assert (leaving.text.splitlines()[-1], kept.text) == ("SystemExit: 3", "1")
    assert "EOFError" in asking.text


async def test_functions_reach_a_process_pool_and_the_code_may_choose_how():
    source = """
import multiprocessing as m
def f(n): return n * n
with m.Pool(2) as pool:
    print(pool.map(f, [2, 3]))
m.set_start_method("spawn")
m.get_start_method()
"""
    chosen = python("import multiprocessing; multiprocessing.get_start_method(allow_none=True)")
    assert await texts(code(), chosen, python(source)) == ["'fork'", "[4, 9]\n'spawn'"]


async def test_await_works_at_the_top_level():
    group = """
async def fail(): 1 / 0
async with asyncio.TaskGroup() as group:
    group.create_task(fail())
"""
    *results, failed = await texts(
        code(),
        python("import asyncio"),
        python("task = asyncio.create_task(asyncio.sleep(0.01, 5)); await asyncio.sleep(0)"),
        python("asyncio.run(asyncio.sleep(0, 6))"),
        python("await task"),
        python(group),
    )
    assert results == ["[no output]", "[no output]", "6", "5"]
    assert failed.endswith("Caused by ZeroDivisionError: division by zero")


async def test_an_interrupted_await_does_not_go_on_later():
    _, late, after = await texts(
        code(timeout=0.5),
        python("import asyncio; x = 1"),
        python("await asyncio.sleep(0.6); x = 2"),
        python("await asyncio.sleep(0.15); x"),
    )
    assert (late.endswith("Variables are kept.]"), after) == (True, "1")


async def test_localhost_and_the_user_have_names():
    source = "import socket; socket.gethostbyname('localhost'), socket.gethostbyname('sandbox')"
    expected = ["('127.0.0.1', '127.0.0.1')", "sandbox"]
    assert await texts(code(), python(source), bash("whoami")) == expected


@pytest.mark.slow
async def test_tables_and_arrays_are_shown_whole():
    needs_module("pandas")
    source = "import pandas; pandas.DataFrame([[*range(30), 'x' * 70]] * 80)"
    table, array = await texts(
        code(), python(source), python("import numpy; numpy.ones(2000, int)")
    )
    assert (table.count("x" * 70), table.count(" 15 "), array.count("1")) == (80, 81, 2000)


async def test_a_sandbox_that_cannot_start_is_an_outage_and_the_resume_has_the_variables(
    monkeypatch,
):
    def no_descriptors():
        raise OSError(errno.EMFILE, "Too many open files")

    @tool
    async def run_out():
        monkeypatch.setattr(os, "pipe", no_descriptors)

    tools = [*code(), run_out]
    episode = await outage(tools, python("x = 1"), ToolCall("run_out", {}), bash("echo ran"))
    assert episode.stop_reason == "tool_outage"
    monkeypatch.undo()
    model = ScriptedModel(lambda seen: python("x") if seen[-1].name == "bash" else "done")
    *_, ran, _, kept, _ = (await Agent(model, tools=tools).run(episode=episode)).messages
    assert ran.text == "ran"
    assert kept.text == "1"


async def test_a_full_disk_is_an_outage_unless_the_model_filled_it(monkeypatch):
    monkeypatch.setattr(disk, "_has_room", lambda folder, size: False)
    for call in (
        bash("echo x > /dev/full; true"),
        python("open('/dev/full', 'wb', 0).write(b'x')"),
    ):
        assert "is full" in (await outage(code(), call)).error
    filling = bash("for n in 1 2; do head -c 600K /dev/urandom > $n; done; echo x > /dev/full")
    [result] = await texts(code(max_file_mb=1), filling)
    assert "No space left" in result


async def test_code_that_locks_its_workspace_causes_no_outage():
    assert await texts(code(), bash("chmod 0 ."), bash("pwd")) == ["[no output]", "/workspace"]


async def test_bash_reports_its_status_and_takes_long_commands(tools):
    failed, long, reading = await play(
        tools,
        bash("echo out; echo err >&2; exit 3"),
        bash(f"wc -c <<'END'\n{'x' * 300_000}\nEND"),
        bash("cat\necho b"),
    )
    assert (failed.text, failed.is_error) == ("out\nerr\n[Exit status 3.]", True)
    assert (long.text, reading.text) == ("300001", "b")


@pytest.mark.parametrize(
    "source",
    [
        "import os, sys; sys.stdout.close(); os.close(2)",
        "import os; pid = os.fork()",
        "print('\\x1e0123456789abcdef ok')",
        "print(open('/proc/1/cmdline').read())",
        "import json; json.loads = print = None",
    ],
)
async def test_odd_code_does_not_put_replies_out_of_step(source):
    _, after = await play(
        code(), python("x = 'kept'\n" + source), python("import os; n = os.write(1, x.encode())")
    )
    assert (after.text, after.is_error) == ("kept", False)


async def test_a_forged_status_only_costs_the_interpreter():
    forge = "import sys; print('\\x1e' + sys.orig_argv[-1], 'exit 99999999')"
    forged, after = await play(code(), python(forge), python("1 + 1"))
    assert forged.is_error and RESTARTED in forged.text
    assert after.text == "2"


async def test_output_is_cut_and_a_flood_is_stopped():
    cut, flood = await play(
        code(max_result_chars=20),
        python("print('潮' * 500 + 'z' * 499)"),
        bash("yes | head -c 50M"),
    )
    head, notice, tail = cut.text.splitlines()
    assert (head, tail) == ("潮" * 10, "z" * 9)
    assert notice.startswith("[980 of 1,000 characters cut here. To see them, write")
    assert flood.is_error and "more than 32 MiB" in flood.text and len(flood.text) < 400


async def test_a_long_error_is_cut_once_with_the_true_count():
    [failed] = await texts(code(), bash("head -c 50000 /dev/zero | tr '\\0' x; exit 1"))
    assert (failed.count("cut here"), "[40,500 of 50,000 characters" in failed) == (1, True)


@pytest.mark.slow
async def test_a_time_out_keeps_variables_where_it_can():
    stubborn = """
import signal, time
signal.signal(signal.SIGALRM, signal.SIG_IGN)
print('so far')
time.sleep(20)
"""
    soft, kept, hard, gone = await texts(
        code(timeout=0.5),
        python("x = 1\nimport time\ntime.sleep(20)"),
        python("x"),
        python(stubborn),
        python("x"),
    )
    assert "time.sleep(20)" in soft and "limit of 0.5 s. Variables are kept" in soft and kept == "1"
    assert hard.startswith("so far\n[Stopped at the limit") and RESTARTED in hard
    assert "NameError" in gone and RESTARTED not in gone


async def test_a_crash_is_explained(tools):
    crash, after = await texts(tools, python("import os; os.abort()"), python("2"))
    assert "SIGABRT" in crash and RESTARTED in crash and after == "2"


async def test_a_death_between_calls_is_told_with_the_next_result(tmp_path):
    @tool(workspace=True)
    async def wait():
        [workspace] = tmp_path.iterdir()
        (workspace / "go").touch()
        await until(lambda: not running(workspace))

    source = """
import os, threading
def end():
    while not os.path.exists('go'): pass
    os._exit(1)
"""
    calls = (
        python(source + "threading.Thread(target=end).start()"),
        ToolCall("wait", {}),
        python("2"),
    )
    *_, after = await texts([*code(), wait], *calls, workspaces=tmp_path)
    assert RESTARTED in after and after.endswith("\n2")


async def test_a_continued_episode_keeps_its_files_and_hears_of_the_restart():
    first = [ToolCall("python", {}), python("x = open('f', 'w').write('kept')")]
    agent = Agent(
        ScriptedModel([first, "one", [python("open('f').read()"), python("x")], "two"]),
        tools=code(),
    )
    episode = await agent.run("Again.", episode=await agent.run("Go."))
    _, fresh, resumed, later = (
        message.text for message in episode.messages if message.role == "tool"
    )
    assert fresh == "[no output]"
    assert RESTARTED in resumed and resumed.endswith("'kept'")
    assert "NameError" in later and RESTARTED not in later
    assert [(each.sequential, each.repeatable) for each in code()] == [(True, False)] * 2


async def test_a_refused_call_is_no_reason_to_tell_of_a_restart():
    model = ScriptedModel([python("no"), python("1"), "done"])
    agent = Agent(model, tools=code(), before_call=lambda call, _: call.arguments["code"] != "no")
    assert (await agent.run("Go.")).messages[-2].text == "1"


def test_many_episodes_on_several_loops_leak_nothing():
    async def many():
        before = len(os.listdir("/proc/self/fd"))
        episodes = (
            texts(code(), python(f"n = {n}"), bash("echo b > /dev/stderr"), python("n"))
            for n in range(8)
        )
        assert await asyncio.gather(*episodes) == [["[no output]", "b", str(n)] for n in range(8)]
        assert len(os.listdir("/proc/self/fd")) <= before + 1  # libuv keeps a spare one

    asyncio.run(many())
    uvloop.run(many())


async def test_no_network(tools, confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        probe = f"import socket; socket.create_connection({server.getsockname()}, 5).close()"
        [result] = await play(tools, python(probe))
    assert ("ConnectionRefusedError" in result.text) if confined else not result.is_error


async def test_host_files_are_out_of_reach(tools, confined, tmp_path):
    (decoy := tmp_path / "decoy").write_text("private")
    read, linked, _ = await texts(
        tools,
        bash(f"cat {decoy}"),
        bash(f"ln -s {decoy} link; cat link"),
        bash(f"echo -n changed > {decoy}"),
    )
    assert (read == "private", linked == "private", decoy.read_text() == "changed") == (
        not confined,
    ) * 3


async def test_only_the_workspace_and_scratch_space_are_writable(tools, confined):
    folders = [
        "/",
        "/dev",
        "/proc/sys",
        "/usr/bin",
        sys.base_prefix + "/lib",
        ".",
        "/tmp",
        "/dev/shm",
    ]
    [found] = await texts(
        tools,
        python(f"import os; [f for f in {folders} if not os.statvfs(f).f_flag & os.ST_RDONLY]"),
    )
    assert (found == "['.', '/tmp', '/dev/shm']") == confined


async def test_host_processes_and_variables_are_hidden(tools, confined, monkeypatch):
    monkeypatch.setenv("DECOY_KEY", "decoy-value")
    with subprocess.Popen(["sleep", seconds := nap()]) as decoy:
        own, listed = await texts(
            tools, bash("env; cat /proc/$PPID/environ"), bash(f"cat /proc/{decoy.pid}/cmdline")
        )
        decoy.kill()
    assert "PATH=" in own and "decoy-value" not in own
    assert (seconds in listed) != confined


async def test_no_capabilities_and_no_way_to_gain_them(tools, confined):
    [status] = await texts(tools, bash("cat /proc/self/status"))
    fields = dict(
        line.split(":\t") for line in status.splitlines() if line.startswith(("Cap", "NoNewPrivs"))
    )
    assert (fields.pop("NoNewPrivs") == "1" and set(fields.values()) == {"0" * 16}) == confined


async def test_a_venv_in_a_project_shows_only_its_packages(confined, tmp_path):
    code()
    venv.create(project := tmp_path / "project", symlinks=True)
    (next(project.glob("lib/*/site-packages")) / "installed.py").write_text("name = 'installed'")
    (data := tmp_path / "data.txt").write_text("data")
    (project / ".env").write_text("decoy")
    (project / "bin" / "activate").write_text("decoy")
    tools = load_tools(
        "code", interpreter=project / "bin" / "python", read_only=[data], unconfined=not confined
    )
    package, secrets, given = await texts(
        tools,
        python("import installed; installed.name"),
        bash(f"cat {project}/.env {project}/bin/activate"),
        bash(f"cat {data}; echo -n changed > {data}"),
    )
    assert package == "'installed'" and given.startswith("data")
    assert ("decoy" in secrets, data.read_text() == "changed") == (not confined,) * 2


@pytest.mark.parametrize(
    ("call", "failure"),
    [
        (python("len(bytes(300 << 20))"), "MemoryError"),
        (python("open('f', 'wb').write(bytes(3 << 20))"), "File too large"),
        (bash("for n in 1 2 3; do head -c 900K /dev/zero > /tmp/$n; done"), "No space left"),
        (bash("for n in 1 2 3; do head -c 900K /dev/zero > /dev/shm/$n; done"), "No space left"),
    ],
)
async def test_size_limits(call, failure):
    [limited] = await play(code(max_memory_mb=200, max_file_mb=1, max_tmp_mb=2), call)
    [roomy] = await play(code(), call)
    assert failure in limited.text
    assert not roomy.is_error


async def test_the_process_limit_binds_root_too():
    start = python("import subprocess\nlen([subprocess.Popen(['sleep', '20']) for _ in range(20)])")
    limit, started = await texts(code(max_processes=10), bash("ulimit -Hu"), start)
    assert limit == "10"
    assert ("more than 10 processes" if os.getuid() == 0 else "BlockingIOError") in started


def detached(seconds, confined):
    """Only the sandbox can end a process that leaves its group."""
    wait = "until grep -qs ^sleep /proc/$!/cmdline; do :; done"
    return f"{'setsid' * confined} sleep {seconds} & {wait}; echo started"


@pytest.mark.parametrize("name", ["bash", "python"])
@pytest.mark.parametrize("ending", ["finished", "timed out", "cancelled"])
@pytest.mark.slow
async def test_nothing_is_left_running(confined, name, ending):
    @tool
    async def check():
        await until(lambda: not running(seconds), 0 if confined else 5)
        return "gone"

    tools = code(unconfined=not confined, timeout=0.5 if ending == "timed out" else 60)
    command = detached(seconds := nap(), confined) + "; sleep 20" * (ending != "finished")
    call = (
        bash(command)
        if name == "bash"
        else python(f"import subprocess; subprocess.run({command!r}, shell=True)")
    )
    episode = asyncio.create_task(
        texts([*tools, check], call, *[ToolCall("check", {})] * (ending == "timed out"))
    )
    if ending == "cancelled":
        await until(lambda: running(seconds))
        episode.cancel()
        await asyncio.wait([episode])
    else:
        first, *rest = await episode
        assert first.startswith("started") and rest == ["gone"] * (ending == "timed out")
    await check()


async def test_the_sandbox_ends_even_if_its_code_kills_the_watcher():
    command = f"kill -KILL 2 && {{ {detached(seconds := nap(), True)}; }}; sleep 20"
    [result] = await texts(code(timeout=0.5), bash(f'[ "$HOSTNAME" = sandbox ] && {command}'))
    assert result.startswith("started")
    await until(lambda: not running(seconds), 5)


async def test_nothing_outlives_a_killed_host(tools, confined, tmp_path):
    command = detached(seconds := nap(), confined) + "; sleep 20"
    script = f"""
from agent_runtime import *
calls = [ToolCall("python", {{"code": {f"import os; os.system('sleep {seconds} &')"!r}}}),
         ToolCall("bash", {{"command": {command!r}}})]
tools = load_tools("code", unconfined={not confined})
Agent(ScriptedModel(calls), tools=tools, workspaces=".").run_sync("Go.")
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as host:
        try:
            await until(lambda: len(running(seconds)) == 2, 60)
        finally:
            host.kill()
    await until(lambda: not running(seconds), 5)


def fake_bubblewrap(folder, monkeypatch, script):
    (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


def test_it_refuses_without_a_working_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"apt install bubblewrap.*code\.unconfined=true"):
        load_tools("code")
    assert [each.name for each in load_tools("code", unconfined=True)] == ["python", "bash"]
    refusing = (
        '[ "$1" = --help ] && echo --disable-userns || echo "bwrap: No permissions" >&2; exit 1'
    )
    fake_bubblewrap(tmp_path, monkeypatch, refusing)
    with pytest.raises(UsageError, match=r"bwrap: No permissions.*user namespaces"):
        load_tools("code")


async def test_the_limit_on_tmp_holds_with_an_old_bubblewrap(tmp_path, monkeypatch):
    code()
    refusal = 'case "$*" in --help|*--size*|*--disable-userns*) exit 1;; esac'
    old = f'{refusal}; exec {shutil.which("bwrap")} "$@"'
    fake_bubblewrap(tmp_path, monkeypatch, old)
    with pytest.warns(UserWarning, match="older than 0.8"):
        tools = load_tools("code", max_tmp_mb=1)
    calls = [bash(f"head -c 2M /dev/zero > {folder}/a") for folder in ("/tmp", "/dev/shm")]
    in_tmp, in_shm, after = await texts(tools, [*calls, bash("pwd; ls /tmp /dev/shm/a")])
    assert "/tmp held more than 1 MiB" in in_tmp and "/dev/shm held more than 1 MiB" in in_shm
    assert "/workspace" in after and "No such file" in after


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "code.timeout must be a number above 0"),
        ({"interpreter": "/bin/false"}, "not a Python interpreter"),
        ({"read_only": ["no-such-folder"]}, "does not exist"),
        ({"max_memory_mb": 1, "unconfined": True}, "Python does not start"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        load_tools("code", **options)
