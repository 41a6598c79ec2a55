import asyncio
import base64
import gc
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import PIL.Image
import pytest
import uvloop

from agent_runtime import Agent, Image, ScriptedModel, ToolCall, UsageError, load_tools
from tests.conftest import needs_module
from tests.support import mcp_server
from tests.support.tool_processes import nap, outage, play, running, until

NAMES = ["reply", "meet", "about", "fail", "die", "hang", "spawn"]
SECRET = "decoy-secret-value"


def picture(size=(4, 4)):
    file = io.BytesIO()
    PIL.Image.new("RGB", size, "red").save(file, "PNG")
    return file.getvalue()


def image(data):
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": "image/jpeg"}


@pytest.fixture(scope="module", autouse=True)
def sdk():
    needs_module("mcp")


def small(*modes, **settings):
    return {"command": sys.executable, "args": ["-S", mcp_server.__file__, *modes], **settings}


def load(**servers):
    """They are shared, so that a test can watch one server over several episodes."""
    shared = {name: {"shared": True} | settings for name, settings in servers.items()}
    return load_tools("mcp", servers=shared)


def call(name, /, **arguments):
    return ToolCall(f"s__{name}", arguments)


async def about(tools):
    [result] = await play(tools, call("about"))
    return json.loads(result.text)


@pytest.fixture(scope="module")
def tools():
    return load(s=small(env={"TOKEN": SECRET}))


@pytest.fixture
def web():
    with mcp_server.over_http() as server:
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        server.settings = {"url": url, "headers": {"Authorization": "Bearer right-token"}}
        yield server


@pytest.fixture(params=["stdio", "/mcp", "/json", "/sse"])
def any_transport(request, tools, web):
    if request.param == "stdio":
        return tools
    return load(s=web.settings | {"url": web.settings["url"].replace("/mcp", request.param)})


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr("agent_runtime_tools.mcp.server.BUSY_WAITS", (0, 0, 0))


@pytest.fixture(params=["stdio", "http"])
def time_server(request):
    """The protocol's reference server."""
    needs_module("mcp_server_time")
    if request.param == "stdio":
        yield {
            "command": sys.executable,
            "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"],
        }
        return
    import logging

    import uvicorn
    from mcp_server_time.server import create_server

    with pytest.MonkeyPatch.context() as patch:
        # The server would set up logging for every test.
        patch.setattr(logging, "basicConfig", lambda **_: None)
        server = uvicorn.Server(
            uvicorn.Config(create_server("UTC").streamable_http_app(), log_config=None)
        )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield {"type": "http", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
        server.should_exit = server.force_exit = True
        thread.join(10)


@pytest.mark.slow
async def test_the_reference_server(time_server, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": time_server}}))
    tools = load_tools("mcp", path=tmp_path / "mcp.json")
    assert [(tool.name, tool.repeatable) for tool in tools] == [
        ("s__get_current_time", True),
        ("s__convert_time", True),
    ]
    good, bad, invalid = await play(
        tools,
        call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        call("get_current_time", timezone="Mars/Olympus"),
        call("get_current_time"),
    )
    assert "T21:00:00+09:00" in json.loads(good.text)["target"]["datetime"]
    assert bad.is_error and "Mars/Olympus" in bad.text
    assert "'timezone' is a required property" in invalid.text


def test_every_page_is_listed_and_annotations_set_the_rules(tools):
    assert [tool.name for tool in tools] == [f"s__{name}" for name in NAMES]
    rules = [(tool.repeatable, tool.sequential, tool.cacheable) for tool in tools[1:4]]
    assert rules == [(True, False, False), (True, True, False), (False, True, False)]


async def test_instructions_reach_the_system_prompt_once(tools):
    episode = await Agent(ScriptedModel(["ok"]), tools=tools).run("Go.")
    assert episode.messages[0].text.count("Be brief.") == 1


async def test_names_filters_and_caching():
    tools = load(
        a=small(includeTools=["about", "re*"], cacheable=["reply"], instructions=False),
        b=small(includeTools=["about", "die"], excludeTools=["d*"], cacheable=True),
        c=small(includeTools=["about"], prefix=""),
    )
    found = [(tool.name, bool(tool.cacheable), bool(tool.instructions)) for tool in tools]
    assert found == [
        ("a__reply", True, False),
        ("a__about", False, False),
        ("b__about", True, True),
        ("about", False, True),
    ]
    results = await play(tools, [ToolCall(tool.name, {}) for tool in tools[1:]])
    assert len({json.loads(result.text)["pid"] for result in results}) == 3


def test_a_clash_is_refused_and_leaves_no_server():
    with pytest.raises(UsageError, match="'a' and 'b' both give a tool 'reply'"):
        load(a=small(tag := nap(), prefix=""), b=small(tag, prefix=""))
    assert not running(tag)


def test_an_unusable_tool_is_refused_until_it_is_excluded():
    with pytest.raises(UsageError, match="name it in `excludeTools`") as caught:
        load(s=small("broken", "odd", prefix="", excludeTools=["long_gone"]))
    unusable = re.findall(r"the tool '(\w+)' cannot be used", str(caught.value))
    assert unusable == ["remote", "listy"]
    tools = load(s=small("broken", "odd", prefix="", excludeTools=["long_gone", *unusable]))
    assert [tool.name for tool in tools] == ["bare", "untyped", "lists", "hinted", *NAMES]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"excludeTools": ["rpely"]}, "no tool 'rpely' to exclude. Did you mean 'reply'"),
        ({"includeTools": ["abuot"]}, "'abuot' matches none of its tools. Did you mean 'about'"),
        ({"includeTools": ["listy"]}, "the tool 'listy' cannot be used"),
        ({"includeTools": ["listy*"]}, "the tool 'listy' cannot be used"),  # no tool would be left
    ],
)
def test_a_pattern_that_misses_its_aim_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        load(s=small("broken", **settings))


def test_the_rules_of_the_server_and_of_its_file_all_hold(tmp_path):
    server = small(allowedTools=["reply", "meet", "die", "fail"], disabledTools=["s__meet"])
    document = {"mcpServers": {"s": server}, "permissions": {"deny": ["mcp__s__die"]}}
    (tmp_path / "f.json").write_text(json.dumps(document))
    tools = load_tools("mcp", path=tmp_path / "f.json")
    assert [tool.name for tool in tools] == ["s__reply", "s__fail"]


async def test_a_server_without_the_handshake_starts():
    [result] = await play(load(s=small("modern")), call("reply", content=[text("Hello.")]))
    assert result.text == "Hello."


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([], None, "[no output]"),
        ([text("a"), text("b")], None, "a\nb"),
        ([], {"é": 1}, '{"é": 1}'),
        ([text('{"n":1}')], {"n": 1}, '{"n":1}'),
        ([text("a")], {"result": "a"}, "a"),
        ([text("1"), text("b")], {"result": [1, "b"]}, "1\nb"),
        ([text("Found one.")], {"result": [7]}, 'Found one.\n{"result": [7]}'),
        (
            [{"type": "resource", "resource": {"uri": "x://a", "text": "hi"}}],
            None,
            "[Resource x://a]\nhi",
        ),
        ([{"type": "resource_link", "uri": "x://a", "name": "A"}], None, "[Resource x://a: A]"),
        ([text("a"), {"type": "chart", "x": 1}], None, 'a\n{"type": "chart", "x": 1}'),
        ([text("a") | {"annotations": {"priority": 9}}, text([1])], None, "a\n[1]"),
        ("plain", None, "plain"),
        ([], [1, 2], "[1, 2]"),
        ([text("a")], {"content": [text("a")]}, "a"),
        ([text(f"Sent {SECRET}.")], {"key": SECRET}, 'Sent ***.\n{"key": "***"}'),
        (
            [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}],
            None,
            "[Audio: 3 bytes of audio/wav, which cannot be shown]",
        ),
        (
            [{"type": "image", "data": "A", "mimeType": "image/png"}],
            None,
            "[Image: image/png, not valid base64]",
        ),
    ],
)
async def test_content_becomes_text(tools, content, structured, expected):
    [result] = await play(
        tools,
        call("reply", content=content, **{"structuredContent": structured} if structured else {}),
    )
    assert (result.content, result.is_error) == (expected, False)


async def test_a_broken_character_or_a_huge_result_costs_only_itself(any_transport, monkeypatch):
    monkeypatch.setattr("agent_runtime_tools.mcp.wire.MAX_MESSAGE_BYTES", 4000)
    calls = [call("reply", content=[text(words)]) for words in ("HUGE", "a HALF 😀 BELL \\ud83d")]
    huge, mended = await play(any_transport, calls)
    assert huge.is_error and huge.text.endswith("MiB. Ask for less.")
    assert mended.text == "a \ufffd 😀 \a \\ud83d"


async def test_images_get_their_true_type_and_are_not_repeated_as_text(tools):
    block = image(picture())
    blob = {"type": "resource", "resource": {"uri": "x://a", "blob": block["data"]}}
    same, more = await play(
        tools,
        call("reply", content=[text("Look."), block, blob], structuredContent={"r": [block, blob]}),
        call("reply", content=[block], structuredContent={"png": block["data"], "n": 1}),
    )
    assert (same.text, same.images) == ("Look.", [Image.from_bytes(picture(), "image/png")] * 2)
    assert more.text == '{"png": "[the data that is shown above]", "n": 1}'


async def test_no_image_is_sent_that_a_provider_would_refuse(tools):
    tall, cut, many = await play(
        tools,
        call("reply", content=[image(picture((10, 10_000)))]),
        call("reply", content=[image(picture((50, 50))[:60])]),
        call("reply", content=[image(picture())] * 21),
    )
    assert "scaled down from 10 x 10000 to 2 x 2000" in tall.text
    assert (cut.images, "it is damaged" in cut.text) == ([], True)
    assert (len(many.images), many.text) == (20, "[Only the first 20 of 21 images are shown.]")


@pytest.mark.parametrize(
    ("mode", "templates"), [("", ""), ("templates", "[Resource template note://{id}: Any]\n")]
)
async def test_resources_on_request(mode, templates):
    tools = load(s=small(mode, resources=True, includeTools=[]))
    listed, read = await play(tools, call("list_resources"), call("read_resource", uri="note://a"))
    assert len(tools) == 2
    assert listed.text == f"{templates}[Resource note://a: A note]"
    assert read.text == "[Resource note://a]\nBuy milk."


async def test_errors_become_results_without_secrets(tools):
    results = await play(
        tools,
        call("reply", content=[text(f"Refused {SECRET}.")], isError=True),
        call("fail", message=f"Refused {SECRET}."),
    )
    assert all(result.is_error for result in results)
    assert [result.text for result in results] == [
        "Refused ***.",
        "The MCP server 's' gave an error: Refused ***.",
    ]


async def test_a_server_gets_its_own_variables_and_not_ours(monkeypatch, tmp_path):
    monkeypatch.setenv("DECOY_API_KEY", "private")
    monkeypatch.setenv("DECOY_GIVEN", "given")
    seen = await about(load(s=small(env={"MINE": "${DECOY_GIVEN}"}, cwd=str(tmp_path))))
    assert (seen["env"]["MINE"], seen["cwd"]) == ("given", str(tmp_path))
    assert not [name for name in seen["env"] if name.startswith("DECOY")]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_calls_run_together_from_one_loop_after_another(tools, web, transport):
    tools = tools if transport == "stdio" else load(s=web.settings)

    async def many():
        episodes = await asyncio.gather(*(play(tools, call("meet", n=n)) for n in range(50)))
        return [result.text for [result] in episodes]

    assert asyncio.run(many()) == uvloop.run(many()) == [str(n) for n in range(50)]


async def test_a_server_that_dies_is_restarted_and_its_children_ended():
    tools = load(s=small(env={"TOKEN": SECRET}))
    before, died = await play(tools, call("spawn", seconds=(seconds := nap())), call("die"))
    assert died.is_error and "outcome is unknown" in died.text
    assert died.text.endswith("out of luck with ***\n[exit status 7]")
    await until(lambda: not running(seconds), 5)
    later = {seen["pid"] for seen in await asyncio.gather(*map(about, [tools] * 5))}
    assert len(later) == 1
    assert json.loads(before.text)["pid"] not in later


@pytest.mark.slow
async def test_a_crash_does_not_cost_the_other_repeatable_calls():
    tools = load(s=small(cacheable=["spawn", "hang"]))
    bystander = asyncio.create_task(play(tools, call("hang", seconds=0.3)))
    await asyncio.sleep(0.05)
    [culprit] = await play(tools, call("reply", die=True))
    [result] = await bystander
    assert (culprit.is_error, result.is_error) == (True, False)


@pytest.mark.slow
async def test_a_server_that_starts_but_never_answers_is_down(monkeypatch):
    monkeypatch.setattr("agent_runtime_tools.mcp.server.MAX_BREAKDOWNS", 2)
    episode = await outage(load(s=small()), call("die"), call("about"), call("die"), call("die"))
    assert "has broken down 2 times" in episode.error


async def test_a_death_between_calls_costs_no_call():
    tools = load(s=small(tag := nap()))
    os.kill(pid := (await about(tools))["pid"], signal.SIGKILL)
    await until(lambda: not running(tag))
    await asyncio.sleep(0.1)
    assert (await about(tools))["pid"] != pid


async def test_a_server_that_stays_down_is_an_outage_and_a_resume_goes_on(tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    tools = load(s=small(cwd=str(folder)))
    folder.rmdir()
    in_flight = await outage(tools, call("die"))
    never_sent = await outage(tools, call("fail", message="It ran."))
    assert never_sent.stop_reason == "tool_outage"
    assert "did not start again" in never_sent.error
    folder.mkdir()
    agent = Agent(ScriptedModel(lambda messages: messages[-1].text), tools=tools)
    assert (await agent.run(episode=never_sent)).answer.endswith("It ran.")
    assert "It was not run again" in (await agent.run(episode=in_flight)).answer


@pytest.mark.slow
async def test_a_server_that_is_stuck_is_replaced(monkeypatch):
    monkeypatch.setattr("agent_runtime_tools.mcp.server.PING_SECONDS", 0.2)
    monkeypatch.setattr("agent_runtime_tools.mcp.stdio.STOP_SECONDS", 0.2)
    tools = load(s=small(callTimeout=1))
    before, late, after = await play(
        tools, call("about"), call("hang", everything=1), call("about")
    )
    assert "within 1 s" in late.text
    assert json.loads(before.text)["pid"] != json.loads(after.text)["pid"]


async def test_a_slow_call_is_cancelled_at_the_server():
    tools = load(s=small(callTimeout=0.5))
    [late] = await play(tools, call("hang"))
    assert late.is_error and "within 0.5 s" in late.text
    assert (await about(tools))["cancelled"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "no-such-command --flag"}, "not on the PATH. Its arguments belong in `args`"),
        ({"command": "./no-such-file"}, "No such file"),
        (
            {"command": "sh", "args": ["-c", 'echo "bad key $KEY" >&2; exit 3']},
            r"bad key \*\*\*\n\[exit status 3\]",
        ),
        (
            {"command": "sh", "args": ["-c", "echo stuck >&2; cat >/dev/null"], "startTimeout": 1},
            "within 1 s.*\n.*\nstuck",
        ),
        (small("endless"), "has not ended"),
    ],
)
def test_a_server_that_does_not_start_is_explained(settings, message, monkeypatch):
    monkeypatch.setattr("agent_runtime_tools.mcp.connection.MAX_PAGES", 10)
    with pytest.raises(UsageError, match=f"(?s)MCP server 's' did not start: .*{message}"):
        load(s=settings | {"env": {"KEY": SECRET}})


def test_http_failures_name_the_cause_and_no_secret(web):
    with pytest.raises(UsageError, match=r"HTTP 401: bad token \*\*\*$"):
        load(s=web.settings | {"headers": {"Authorization": f"Bearer {SECRET}"}})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match=r"ConnectError$"):
            load(s={"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key={SECRET}"})


async def test_http_sessions_are_renewed(web):
    tools = load(s=web.settings)
    web.forget_sessions(404)
    results = await play(tools, call("about"), call("die"), call("about"))
    assert [result.is_error for result in results] == [False, True, False]
    web.forget_sessions(400)
    [renewed] = await play(tools, call("spawn", seconds="0"))
    assert not renewed.is_error


@pytest.mark.parametrize("path", ["/mcp", pytest.param("/sse", marks=pytest.mark.slow)])
async def test_only_a_repeatable_call_is_retried_while_the_server_is_busy(web, no_waits, path):
    tools = load(s=web.settings | {"url": web.settings["url"].replace("/mcp", path)})
    web.refusals = [429, 503]
    [result] = await play(tools, call("reply", content=[text("At last.")]))
    assert (result.text, web.calls) == ("At last.", 3)
    web.refusals = [429] * 5
    assert "HTTP 429" in (await outage(tools, call("reply"))).error
    assert (await outage(tools, call("fail"))).stop_reason == "tool_outage"
    assert web.calls == 8


async def test_a_refused_key_stops_the_episode_but_a_refused_call_does_not(web):
    tools = load(s=web.settings)
    web.refusals = [403, 500]
    results = await play(tools, call("about"), call("about"))
    assert [result.text.split(": ")[1] for result in results] == ["HTTP 403", "HTTP 500"]
    web.token = "another"
    episode = await outage(tools, call("about"))
    assert episode.stop_reason == "tool_unavailable"
    assert episode.error.endswith("HTTP 401: bad token ***")


async def test_a_large_image_over_http(web):
    data = picture() + bytes(1 << 20)
    [result] = await play(load(s=web.settings), call("reply", content=[image(data)]))
    assert result.images == [Image.from_bytes(data, "image/png")]


async def test_dropping_the_tools_stops_the_server():
    tools = load(s=small(tag := nap()))
    assert running(tag)
    del tools
    await until(lambda: gc.collect() < 0 or not running(tag))


@pytest.mark.slow
async def test_no_server_outlives_the_host():
    """Not even one that ignores the end of its input. The hosts start side by side."""

    async def host(killed):
        settings = small(tag := nap(), *["stubborn"] * killed, env={"TOKEN": SECRET})
        script = f"""
from agent_runtime import *
tools = load_tools("mcp", servers={{"s": {settings | {"shared": True}!r}}})
model = ScriptedModel([ToolCall("s__spawn", {{"seconds": "{tag}"}}), "ok"])
Agent(model, tools=tools).run_sync("Go.")
input()
"""
        with subprocess.Popen(
            [sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            await until(lambda: len(running(tag)) == 3, 60)  # the keeper, the server and its child
            if killed:
                process.kill()
            assert process.communicate(b"\n")[1] == b""
        await until(lambda: not running(tag), 5)

    await asyncio.gather(host(True), host(False))
