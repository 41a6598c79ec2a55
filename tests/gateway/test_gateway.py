"""Who may use the gateway, its other routes, and the command."""

import gzip
import json
import os
import re
import signal
import urllib.error
import urllib.request
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_runtime import ParameterWarning, Run, ScriptedModel, UsageError
from agent_runtime.cli import main
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.serve import served_models, start_log
from agent_runtime.gateway.client_key import kept_key
from agent_runtime.support.hosts import is_loopback, is_loopback_host
from tests.support.command import lines, start
from tests.support.fake_server import refusal
from tests.support.gateway_client import PATHS, body_of, model_at, says, serving


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("state") / "agent-runtime" / "gateway-key"
    monkeypatch.setenv("XDG_STATE_HOME", str(path.parent.parent))
    monkeypatch.setattr("agent_runtime.cli.serve.key_file", lambda: path)


def test_which_addresses_are_this_machines():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "LocalHost"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "192.0.2.1", "localhost.example"]))
    assert all(map(is_loopback_host, ["localhost", "localhost:80", "127.0.0.1:8787", "[::1]:8787"]))
    foreign = [
        "",
        "page.example:80",
        "127.0.0.1.example",
        "localhost:80@page.example",
        "localhost:80\n",
        "[::]",
    ]
    assert not any(map(is_loopback_host, foreign))


async def test_a_web_page_is_refused(server):
    async with serving(model_at(server)) as gateway:
        for headers in ({"Origin": "https://page.example"}, {"Origin": "null"}):
            answers = [
                await gateway.ask("chat", headers=headers),
                await gateway.send("GET", "/models", headers=headers),
                await gateway.send("OPTIONS", "/messages", headers=headers),
            ]
            assert [answer.status for answer in answers] == [403] * 3
            assert not any("access-control-allow-origin" in answer.headers for answer in answers)
    assert server.requests == []


async def test_the_gateways_key_is_checked_and_stays_here(server):
    server.replies = [says("chat", "Fine.")]
    async with serving(model_at(server, api_key="upstream-secret"), key="gate-secret") as gateway:
        for headers in (
            {},
            {"Authorization": "Bearer gate"},
            {"x-api-key": "é"},
            {"Authorization": "gate-secret"},
        ):
            assert (await gateway.ask("messages", headers=headers)).json["error"][
                "type"
            ] == "authentication_error"
        assert [(await gateway.send("GET", path)).status for path in ("/models", "/health")] == [
            401,
            200,
        ]
        for headers in (
            {"Authorization": "Bearer gate-secret"},
            {"x-api-key": "gate-secret", "Host": "tunnel.example"},
        ):
            assert (await gateway.ask("chat", headers=headers)).status == 200
        assert (
            await gateway.ask("chat", headers={"x-api-key": "gate-secret", "Origin": "null"})
        ).status == 403
    assert [request.headers["authorization"] for request in server.requests] == [
        "Bearer upstream-secret"
    ] * 2
    assert "gate-secret" not in str(server.requests)


async def test_a_body_has_a_size_limit_however_it_is_sent(monkeypatch):
    monkeypatch.setattr("agent_runtime.gateway.server.MAX_BODY_BYTES", 1000)
    data, zipped = json.dumps(body_of("chat", "x" * 5000)).encode(), {"Content-Encoding": "gzip"}
    async with serving(ScriptedModel(["Fine."])) as gateway:
        for options in (
            {"data": data},
            {"data": data, "chunked": True},
            {"data": gzip.compress(data), "headers": zipped},
        ):
            assert (await gateway.send("POST", PATHS["chat"], **options)).json["error"][
                "code"
            ] == "request_too_large"


async def test_names_and_routes():
    models = {name: ScriptedModel([name]) for name in ("fast", "smart")}
    async with serving(models) as gateway:
        assert [entry["id"] for entry in (await gateway.send("GET", "/models")).json["data"]] == [
            "fast",
            "smart",
        ]
        assert (await gateway.ask("chat", model="smart")).message.text == "smart"
        unknown = await gateway.ask("chat", model="smrat")
        assert unknown.status == 404 and "Did you mean 'smart'?" in unknown.json["error"]["message"]
        assert (
            await gateway.send(
                "POST", "/v1/messages/?beta=true", json=body_of("messages", model="fast")
            )
        ).status == 200
        assert [
            (await gateway.send("GET", path)).status for path in ("/embeddings", "/messages")
        ] == [404, 405]
    async with serving(models, default="fast") as gateway:
        answer = await gateway.ask("responses", model="anything")
        assert (answer.json["model"], answer.message.text) == ("anything", "fast")


def test_flags_that_say_where_a_model_is_touch_only_the_default(tmp_path):
    config = tmp_path / "agent.toml"
    config.write_text(
        '[models.a]\nbase_url = "http://a.invalid/v1"\n[models.b]\nbase_url = "http://b.invalid/v1"\n'
    )
    models, default = served_models(
        ModelFlags(config=config, model="a", base_url=["http://c.invalid/v1"], max_tokens=5)
    )
    requests = [model.prepare("Hi") for model in models.values()]
    assert (default, [request.url[7] for request in requests]) == ("a", ["c", "b"])
    assert [request.body["max_tokens"] for request in requests] == [5, 5]
    assert served_models(ModelFlags(config=config))[1] is None
    with pytest.raises(UsageError, match="name a model"):
        served_models(ModelFlags(config=config, base_url=["http://c.invalid/v1"]))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--client-key-env", "UNSET_VARIABLE"], "--client-key-env"),
        (["--api-key-env", "UNSET_VARIABLE"], "UNSET_VARIABLE is not set"),
        # This is not known as loopback, yet harmless if the guard fails.
        (["--host", "127.1"], "clients need a key"),
        (["--host", "http://127.0.0.1"], "an address alone"),
        (["--host", "127.0.0.1:8787"], "goes in --port"),
        (["--protocol", "completions", "--chat-template", "missing.jinja"], "missing.jinja"),
        (["--port", "70000"], "--port"),
        (["--port", "{port}"], "cannot listen"),
    ],
)
def test_a_mistake_at_the_start_gets_one_line(
    arguments, named, server, capfd, monkeypatch, tmp_path
):
    monkeypatch.setattr("agent_runtime.cli.serve.start_log", lambda level: None)
    given = [text.format(port=server.port) for text in arguments]
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "--model", "m", "--base-url", server.url, *given])
    [line] = capfd.readouterr().err.splitlines()
    assert named in line


def test_warnings_that_clients_cause_are_not_kept(monkeypatch):
    for name in (
        "agent_runtime.cli.serve.log_to_stderr",
        "agent_runtime.cli.serve.log",
        "structlog.configure",
    ):
        monkeypatch.setattr(name, lambda *_, **__: None)
    kept = {}
    with warnings.catch_warnings():
        warnings.resetwarnings()
        start_log("info")
        warnings.warn_explicit("a field's name", ParameterWarning, "relay.py", 1, registry=kept)
    assert "a field's name" not in str(kept)


def test_a_key_is_made_once_and_only_its_owner_can_read_it(tmp_path):
    path = tmp_path / "state" / "gateway-key"
    with ThreadPoolExecutor(8) as threads:
        (key,) = set(threads.map(kept_key, [path] * 8))
    assert re.fullmatch("sk-gateway-[0-9a-f]{48}", key)
    assert key != kept_key(tmp_path / "other")
    assert (path.stat().st_mode & 0o777, os.listdir(path.parent)) == (0o600, ["gateway-key"])


def test_a_key_file_that_cannot_be_trusted_is_refused(tmp_path):
    path = tmp_path / "gateway-key"
    kept_key(path)
    path.chmod(0o644)
    with pytest.raises(UsageError, match="other users have access"):
        kept_key(path)
    path.chmod(0o600)
    path.write_text("\n")
    with pytest.raises(UsageError, match="holds no key"):
        kept_key(path)
    with pytest.raises(UsageError, match=r"cannot be kept .* --client-key-env"):
        kept_key(path / "under-a-file")


def status_of(url, key):
    request = urllib.request.Request(f"{url}/models", headers={"x-api-key": key})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.slow
def test_by_default_clients_need_the_key_that_is_printed(server):
    keys = []
    for _ in range(2):
        with start("serve", "--model", "m", "--base-url", server.url, "--port", 0) as process:
            try:
                url = process.stderr.readline().split()[-1]
                keys += re.findall(r"the key (\S+)", process.stderr.readline())
                assert [status_of(url, key) for key in ("", "guess", keys[0])] == [401, 401, 200]
            finally:
                process.send_signal(signal.SIGTERM)
    assert keys == [keys[0]] * 2


def test_the_command_serves_logs_records_and_stops(server, tmp_path, monkeypatch):
    server.replies = [refusal(500, "Key upstream-secret is tired."), says("chat", "Fine.")]
    monkeypatch.setenv("UPSTREAM", "upstream-secret")
    monkeypatch.setenv("GATE", "gate-secret")
    flags = [
        "--api-key-env",
        "UPSTREAM",
        "--client-key-env",
        "GATE",
        "--record",
        tmp_path,
        "--verbose",
    ]
    with start(
        "serve", "--model", "real", "--base-url", server.url, "--port", 0, *flags
    ) as process:
        try:
            url = process.stderr.readline().split(" at ")[1].split(",")[0]
            data = json.dumps(body_of("messages", "Private words", newer_field=1)).encode()
            request = urllib.request.Request(f"{url}/messages", data, {"x-api-key": "gate-secret"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as response:
                assert json.load(response)["content"] == [{"type": "text", "text": "Fine."}]
        finally:
            process.send_signal(signal.SIGTERM)
        log = process.stderr.read()
    assert process.returncode == 0 and "-secret" not in log and "Private" not in log
    assert [line["event"] for line in lines(log)] == ["received", "setting", "retry", "request"]
    [episode], last = Run(tmp_path), lines(log)[-1]
    wanted = {
        "route": "/v1/messages",
        "model": "asked-for",
        "served_by": "real",
        "status": 200,
        "output_tokens": 7,
    }
    assert (
        last.items() >= (wanted | {"episode": episode.id}).items()
        and last["seconds"] > last["ttft"] > 0
    )
