import json
import socket
import time

import pytest
from aiohttp import web

from agent_runtime import Message, ToolCall
from agent_runtime.cli import main
from agent_runtime.dialects import get_dialect
from tests.support.fake_server import FakeServer, Raw, chat, delta, refusal, sse

CALL = ("get_temperature", {"city": "Paris"})


def written_call(dialect):
    return get_dialect(dialect).render_reply(Message("assistant", tool_calls=(ToolCall(*CALL),)))


def endpoint(
    with_tools=None,
    follow_up=None,
    *,
    counts_tools=True,
    usage=True,
    cached=None,
    reasons=False,
    streams=True,
):
    """A chat server. `with_tools` and `follow_up` replace that step's reply: text or a refusal."""

    def answer(body):
        text, calls, history = "It is mild.", (), json.dumps(body["messages"])
        if "degrees" in history:
            text = follow_up or "It is 17 degrees."
        elif "tools" in body or "get_temperature" in history:
            text, calls = with_tools, () if with_tools else [CALL]
        if isinstance(text, Raw):
            return text
        thinks = reasons is True or (reasons == "on request" and "reasoning_effort" in body)
        reply = chat(text, calls, reasoning_content="Hmm." if thinks else None)
        tokens = len(history + json.dumps(body.get("tools", "") if counts_tools else "")) // 4
        counts = {
            "prompt_tokens": tokens,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        reply["usage"] = counts if usage else None
        if not (body.get("stream") and streams):
            return reply
        message = reply["choices"][0]["message"]
        return Raw(
            [
                delta(**message),
                delta("stop"),
                sse({"choices": [], "usage": reply["usage"]}),
                sse("[DONE]"),
            ]
        )

    return answer


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["check", *arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def check(command, server):
    def run(*replies, flags=(), url=None):
        server.replies = list(replies)
        status, out, _ = command("--model", "m", "--base-url", url or server.url, "--json", *flags)
        report = json.loads(out)
        assert report["ok"] == (status == 0)
        return status, {finding["name"]: finding for finding in report["findings"]}

    return run


def statuses(findings):
    return {name: finding["status"] for name, finding in findings.items()}


def test_a_sound_endpoint_passes_in_four_small_requests(check, server):
    status, findings = check(endpoint(cached=12, reasons=True))
    names = (
        "reachable,auth,streaming,whole replies,tool calls,follow-up,reasoning,usage,cached tokens"
    )
    assert (status, statuses(findings)) == (0, dict.fromkeys(names.split(","), "ok"))
    assert [seen.body["max_tokens"] for seen in server.requests] == [16, 16, 4096, 4096]
    assert server.requests[3].body["messages"][-1]["role"] == "tool"


def test_what_is_optional_does_not_fail(check):
    status, findings = check(endpoint(usage=False, streams=False))
    flawed = {name: status for name, status in statuses(findings).items() if status != "ok"}
    assert flawed == {
        "streaming": "warn",
        "usage": "warn",
        "reasoning": "absent",
        "cached tokens": "absent",
    }
    assert status == 0


def test_reasoning_that_must_be_asked_for(check):
    assert "only when asked for" in check(endpoint(reasons="on request"))[1]["reasoning"]["detail"]


def test_a_refused_reasoning_switch_is_no_failure(check):
    sound = endpoint()
    status, findings = check(
        lambda body: refusal(400, "No effort.") if "reasoning_effort" in body else sound(body)
    )
    assert (status, findings["reasoning"]["status"]) == (0, "absent")
    assert "No effort." in findings["reasoning"]["detail"]


@pytest.mark.parametrize(
    ("behaviour", "status", "detail", "fix"),
    [
        (
            endpoint("I cannot know.", counts_tools=False),
            "fail",
            "silently drops the tools",
            "--dialect hermes",
        ),
        (endpoint("I cannot know."), "fail", "did not call the tool", "trained to call tools"),
        (endpoint(written_call("hermes")), "warn", "recovered", "--tool-call-parser"),
        (endpoint(written_call("kimi")), "warn", "recovered", "--tool-call-parser"),
        (endpoint(written_call("glm")), "warn", "recovered", "--tool-call-parser"),
        (
            endpoint(refusal(400, "tools need a flag")),
            "fail",
            "tools need a flag",
            "--enable-auto-tool-choice",
        ),
    ],
)
def test_trouble_with_tools(check, behaviour, status, detail, fix):
    code, findings = check(behaviour)
    found = findings["tool calls"]
    assert (code, found["status"]) == (int(status == "fail"), status)
    assert detail in found["detail"] and fix in found["fix"]
    assert ("follow-up" in findings) == (status != "fail")


def test_a_dialect_is_checked_in_place_of_native_calls(check):
    status, findings = check(
        endpoint(written_call("hermes"), counts_tools=False), flags=["--dialect", "hermes"]
    )
    assert (status, findings["tool calls"]["detail"], findings["follow-up"]["status"]) == (
        0,
        "in the text, as hermes",
        "ok",
    )


@pytest.mark.parametrize(
    ("reply", "status"), [(refusal(400, "Bad history."), "fail"), ("No idea.", "warn")]
)
def test_trouble_with_the_follow_up(check, reply, status):
    code, findings = check(endpoint(follow_up=reply))
    assert (code, findings["follow-up"]["status"]) == (int(status == "fail"), status)


@pytest.mark.parametrize(
    ("flags", "code", "status"), [((), 1, "fail"), (["--no-stream"], 0, "warn")]
)
def test_broken_streaming_fails_only_if_it_would_be_used(check, flags, code, status):
    sound = endpoint()
    got, findings = check(
        lambda body: refusal(400) if body.get("stream") else sound(body), flags=flags
    )
    assert (got, findings["streaming"]["status"], findings["streaming"]["fix"]) == (
        code,
        status,
        "use --no-stream",
    )
    assert findings["follow-up"]["status"] == "ok"


def test_a_buffered_stream_is_noticed(check):
    usage = sse({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 10}})
    _, findings = check(Raw([delta(content="a") * 10 + delta("stop") + usage]), endpoint())
    assert findings["streaming"]["detail"] == "the whole stream arrived at once"


def test_keys(check, monkeypatch):
    assert "--api-key-env" in check(refusal(401))[1]["auth"]["fix"]
    monkeypatch.setenv("MY_KEY", "secret-0123456789")
    status, findings = check(
        refusal(401, "Bad key secret-0123456789"), flags=["--api-key-env", "MY_KEY"]
    )
    assert (status, statuses(findings)) == (1, {"reachable": "ok", "auth": "fail"})
    assert "secret-0123456789" not in json.dumps(findings)


def test_a_busy_server_is_not_waited_for(check, server):
    started = time.monotonic()
    status, findings = check(refusal(429, headers={"retry-after": "30"}))
    assert (status, findings["request"]["status"], len(server.requests)) == (1, "fail", 1)
    assert time.monotonic() - started < 10


class Routed(FakeServer):
    """Serves only Chat Completions under /v1, and lists its model."""

    async def _start(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._answer)
        app.router.add_get("/v1/models", self._list)
        await self._serve(app, shutdown_timeout=0.01)

    async def _list(self, _):
        return web.json_response({"data": [{"id": "Qwen/Qwen3-8B"}]})


def test_a_wrong_name_gets_the_served_one(check):
    with Routed(refusal(404, "The model `m` does not exist.")) as routed:
        status, findings = check(url=routed.url)
    assert status == 1 and "Qwen/Qwen3-8B" in findings["model"]["fix"]


def test_a_wrong_path_or_protocol_gets_one_that_works(check):
    with Routed(endpoint()) as routed:
        assert check(url=routed.url.replace("/v1", "/api"))[1]["path"]["fix"] == (
            f"use --base-url {routed.url}, which works"
        )
        status, findings = check(url=routed.url, flags=["--protocol", "messages"])
    assert (status, findings["path"]["fix"]) == (1, "use --protocol chat, which works")


def test_each_replica_is_reported_and_no_fallback_hides_a_dead_one(command, server):
    server.replies = [endpoint()]
    with socket.socket() as bound:  # never listening, so connections are refused
        bound.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        flags = ["--base-url", server.url, "--base-url", dead, "--fallback", "local:absent"]
        status, out, _ = command("--model", "m", *flags)
    good, bad = out.split("\n\n")
    assert status == 1
    assert good.startswith(f"m at {server.url}, protocol chat") and "FAIL" not in good
    assert dead in bad and "FAIL  reachable" in bad and "fix: start the server" in bad
    assert "is the server running?" in bad


def test_a_servers_text_cannot_control_the_terminal(command, server):
    server.replies = [refusal(400, "\x1b[2Jgone\n  ok    forged")]
    _, out, _ = command("--model", "m", "--base-url", server.url)
    assert "\\u001b[2Jgone ok forged" in out and "\x1b" not in out


def test_a_missing_key_is_a_usage_error(command):
    status, out, error = command("--model", "deepseek:deepseek-chat")
    assert (status, out) == (2, "") and "DEEPSEEK_API_KEY" in error
