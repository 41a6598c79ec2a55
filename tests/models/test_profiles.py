"""Each provider's address, key, reasoning switch and refused parameters."""

import re
import warnings

import pytest

from agent_runtime import Model, UsageError
from agent_runtime.models.profiles import providers
from tests.support.fake_server import chat
from tests.support.paths import ROOT
from tests.support.sdk_types import problems
from tests.support.wire import NOWHERE, TOOLS

CHAT = "/chat/completions"
ADDRESSES = {
    "openai": ("https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
    "azure": ("https://r.openai.azure.com/openai/v1/responses", "AZURE_OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
    "vllm": (f"http://localhost:8000/v1{CHAT}", "VLLM_API_KEY"),
    "sglang": (f"http://localhost:30000/v1{CHAT}", ""),
    "llamacpp": (f"http://127.0.0.1:9931/v1{CHAT}", "LLAMA_API_KEY"),
    "ollama": (f"http://localhost:11434/v1{CHAT}", "OLLAMA_API_KEY"),
    "deepseek": (f"https://api.deepseek.com{CHAT}", "DEEPSEEK_API_KEY"),
    "dashscope": (f"https://dashscope.aliyuncs.com/compatible-mode/v1{CHAT}", "DASHSCOPE_API_KEY"),
    "ark": (f"https://ark.cn-beijing.volces.com/api/v3{CHAT}", "ARK_API_KEY"),
    "glm": (f"https://api.z.ai/api/paas/v4{CHAT}", "ZAI_API_KEY"),
    "kimi": (f"https://api.moonshot.ai/v1{CHAT}", "MOONSHOT_API_KEY"),
    "minimax": (f"https://api.minimax.io/v1{CHAT}", "MINIMAX_API_KEY"),
    "openrouter": (f"https://openrouter.ai/api/v1{CHAT}", "OPENROUTER_API_KEY"),
    "aihubmix": (f"https://aihubmix.com/v1{CHAT}", "AIHUBMIX_API_KEY"),
    "gemini": (f"https://generativelanguage.googleapis.com/v1beta/openai{CHAT}", "GEMINI_API_KEY"),
    "mistral": (f"https://api.mistral.ai/v1{CHAT}", "MISTRAL_API_KEY"),
}


def fields(name, tools=(), **options):
    """The body beyond what every request has, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = Model(name, base_url=NOWHERE, **options)
        body = model.prepare("Hi", tools=tools).body
    if name.startswith(("openai:", "anthropic:")):
        assert problems(model.live.settings.profile.protocol, body) == []
    usual = (
        "model",
        "messages",
        "input",
        "stream",
        "stream_options",
        "store",
        "cache_control",
        "tools",
    )
    return {key: value for key, value in body.items() if key not in usual}, [
        str(w.message) for w in caught
    ]


def test_addresses_and_keys(monkeypatch):
    assert providers() == {*ADDRESSES, "local"}
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://r.openai.azure.com/")
    for provider, (url, variable) in ADDRESSES.items():
        model = Model(f"{provider}:m")
        assert (model.prepare("Hi").url, model.live.settings.key_variable) == (url, variable)


@pytest.mark.parametrize(
    ("typed", "protocol", "url"),
    [
        ("localhost:8000", "chat", f"http://localhost:8000/v1{CHAT}"),
        ("api.example.com", "chat", f"https://api.example.com/v1{CHAT}"),
        (" http://h/v1/ ", "responses", "http://h/v1/responses"),
        (f"http://[::1]:80/v1{CHAT}", "messages", "http://[::1]:80/v1/messages"),
        (f"http://h{CHAT}", "chat", f"http://h{CHAT}"),
        ("http://h/api/v3?key=secret", "chat", f"http://h/api/v3{CHAT}?key=***"),
        ("http://h", "messages", "http://h/v1/messages"),
        ("http://h/anthropic", "messages", "http://h/anthropic/v1/messages"),
        ("http://h/proxy/messages", "messages", "http://h/proxy/messages"),
    ],
)
def test_base_urls(typed, protocol, url):
    assert Model("m", base_url=typed, protocol=protocol).prepare("Hi").url == url


@pytest.mark.parametrize(
    "typed", ["ftp://h", "http://", "http://h:port", "http://a b", "http://u:p@h", 5, [5]]
)
def test_bad_base_urls(typed):
    with pytest.raises(UsageError, match=r"base.url|base URL"):
        Model("m", base_url=typed)


@pytest.mark.parametrize(
    "name", ["gpt-5", "qwen3:8b", "mistral:7b", "mistral:latest", "mistral:7b-instruct-q4_0"]
)
def test_no_providers_key_goes_to_a_bare_base_url(name, monkeypatch):
    for _, variable in ADDRESSES.values():
        monkeypatch.setenv(variable or "UNUSED", "provider-secret")
    for protocol in ("chat", "responses", "messages"):
        request = Model(name, base_url=NOWHERE, protocol=protocol).prepare("Hi")
        assert request.body["model"] == name
        assert not request.headers.keys() & {"authorization", "x-api-key", "api-key"}


def effort(level):
    return {"reasoning_effort": level}


def nested(level):
    return {"reasoning": {"effort": level} | ({} if level == "none" else {"summary": "auto"})}


def thinking(kind, **more):
    return {"thinking": {"type": kind, **more}}


def adaptive(level):
    return thinking("adaptive", display="summarized") | {"output_config": {"effort": level}}


def template(on):
    return {"chat_template_kwargs": {"enable_thinking": on}}


def both_switches(on):
    return {"chat_template_kwargs": {"thinking": on, "enable_thinking": on}}


KEEP = {"preserve_thinking": True}
WARNS = object()
SWITCHES = {
    "m": [
        (None, {}),
        ("off", effort("none")),
        ("on", effort("medium")),
        (2000, effort("low"), WARNS),
    ],
    "openai:gpt-6-sol": [
        ("off", nested("none")),
        ("max", nested("max")),
        ("minimal", nested("low"), WARNS),
    ],
    "openai:gpt-6.3-astra": [("off", nested("low"), WARNS)],
    "openai:gpt-6.2-sol": [("off", nested("low"), WARNS)],
    "openai:gpt-6.1-terra": [("off", nested("none"))],
    "openai:gpt-5.2-pro": [("off", nested("medium"), WARNS)],
    "openai:gpt-5.3-chat-latest": [("high", nested("medium"), WARNS)],
    "openai:gpt-5.1": [("off", nested("none")), ("xhigh", nested("high"), WARNS)],
    "openai:gpt-5-mini": [("minimal", nested("minimal")), ("off", nested("minimal"), WARNS)],
    "openai:gpt-4o": [("off", {}), ("high", {}, WARNS)],
    "azure:gpt-5.5": [("high", nested("high"))],
    "anthropic:claude-opus-5-5": [
        (None, thinking("adaptive", display="summarized")),
        ("xhigh", adaptive("xhigh")),
        ("off", adaptive("low"), WARNS),
        (16000, adaptive("high"), WARNS),
    ],
    "anthropic:claude-fable-5": [("off", adaptive("low"), WARNS)],
    "anthropic:claude-sonnet-5-6": [("off", thinking("between_tools"))],
    "anthropic:claude-haiku-5-5": [("off", thinking("disabled"))],
    "anthropic:claude-opus-5": [("off", thinking("disabled"))],
    "anthropic:claude-opus-4-7": [
        (None, {}),
        ("off", thinking("disabled")),
        (2000, adaptive("low"), WARNS),
    ],
    "anthropic:claude-sonnet-4-6": [
        ("max", adaptive("max")),
        (2000, thinking("enabled", budget_tokens=2000)),
    ],
    "anthropic:claude-haiku-4-5-20251001": [
        ("high", thinking("enabled", budget_tokens=16384)),
        (10, thinking("enabled", budget_tokens=1024), WARNS),
    ],
    "vllm:m": [("off", template(False)), ("high", template(True) | effort("high"))],
    "sglang:m": [("off", template(False)), ("max", template(True) | effort("high"), WARNS)],
    "llamacpp:m": [("off", template(False))],
    "ollama:m": [("off", effort("none")), ("low", effort("low"))],
    "deepseek:m": [
        ("off", thinking("disabled")),
        ("medium", thinking("enabled") | effort("high"), WARNS),
    ],
    "dashscope:m": [
        ("off", KEEP | {"enable_thinking": False}),
        ("on", KEEP | {"enable_thinking": True}),
        (500, KEEP | {"enable_thinking": True, "thinking_budget": 500}),
    ],
    "ark:m": [
        ("off", thinking("disabled")),
        ("on", thinking("enabled")),
        ("high", thinking("enabled"), WARNS),
    ],
    "glm:glm-5": [(None, thinking("enabled", clear_thinking=False)), ("off", thinking("disabled"))],
    "glm:glm-5.3": [("off", thinking("enabled", clear_thinking=False) | effort("low"), WARNS)],
    "kimi:kimi-k2.6": [("off", thinking("disabled"))],
    "kimi:kimi-k3": [("max", effort("max")), ("off", effort("low"), WARNS)],
    "minimax:MiniMax-M2": [
        ("on", {"reasoning_split": True}),
        ("off", {"reasoning_split": True}, WARNS),
    ],
    "openrouter:x/y": [
        ("high", {"reasoning": {"effort": "high"}}),
        (500, {"reasoning": {"max_tokens": 500}}),
    ],
    "aihubmix:m": [("high", effort("high"))],
    "gemini:gemini-2.5-flash": [("off", effort("none"))],
    "gemini:gemini-3-pro": [("off", effort("minimal"), WARNS)],
    "mistral:mistral-small-4": [("off", effort("none")), ("low", effort("high"), WARNS)],
    "mistral:mistral-large-4": [("off", effort("low"), WARNS), ("medium", effort("medium"))],
    "mistral:mistral-large-latest": [("off", effort("low"), WARNS)],
    "mistral:zai-glm-5-3": [("medium", effort("high"), WARNS)],
    **{
        f"mistral:{name}": [("on", effort("high"))]
        for name in ("mistral-small-2603", "mistral-medium-3-5", "magistral-small-latest")
    },
    **{
        f"mistral:{name}": [("on", {}, WARNS), ("off", {})]
        for name in ("codestral-latest", "ministral-8b-2512", "devstral-2512", "mistral-large-2512")
    },
    "glm:glm-5.2": [
        ("low", thinking("enabled", clear_thinking=False) | effort("high"), WARNS),
        ("off", thinking("disabled")),
    ],
    "kimi:kimi-k2.7-code": [("off", thinking("enabled"), WARNS)],
    "minimax:MiniMax-M3": [("off", {"reasoning_split": True} | thinking("disabled"))],
    "minimax:MiniMax-M3.1-Flash": [("off", {"reasoning_split": True}, WARNS)],
    **{
        name: [("on", both_switches(True)), ("off", both_switches(False))]
        for name in ("vllm:DeepSeek-V3.1", "sglang:Kimi-K2.5", "deepseek-ai/DeepSeek-V3.2-Exp")
    },
    "vllm:deepseek-ai/DeepSeek-V4.1-Flash": [("on", both_switches(True) | effort("high"))],
    "vllm:moonshotai/Kimi-K3": [
        (
            "medium",
            {
                "chat_template_kwargs": {
                    "thinking": True,
                    "enable_thinking": True,
                    "thinking_effort": "high",
                }
            },
            WARNS,
        )
    ],
    "vllm:zai-org/GLM-5.2-FP8": [
        ("low", template(True) | effort("high"), WARNS),
        ("max", template(True) | effort("max")),
    ],
    "sglang:zai-org/GLM-5.3": [
        ("low", template(True) | effort("low")),
        ("off", template(True) | effort("low"), WARNS),
    ],
    "vllm:Mistral-Large-4": [("off", effort("low"), WARNS), ("high", effort("high"))],
    "vllm:Olmo-3-7B-Think": [("off", {}, WARNS)],
    "vllm:deepseek_v3.2": [("off", both_switches(False))],
    "vllm:granite3.3-8b": [("off", both_switches(False))],
    "vllm:Seed-OSS-36B-Instruct": [("off", {"chat_template_kwargs": {"thinking_budget": 0}})],
    "vllm:Qwen/Qwen3.8-27B": [("high", template(True) | effort("xhigh"), WARNS)],
    "Qwen/Qwen3.8-27B": [("max", effort("xhigh"), WARNS)],
    "vllm:Qwen/Qwen3-8B": [("high", template(True) | effort("high"))],
    "vllm:Qwen/Qwen3-4B-Thinking-2507": [("on", {}), ("off", {}, WARNS)],
    "vllm:MiniMaxAI/MiniMax-M3": [("on", {"chat_template_kwargs": {"thinking_mode": "enabled"}})],
    "vllm:openai/gpt-oss-20b": [("off", template(True) | effort("low"), WARNS)],
    "vllm:mistralai/Mistral-Small-4-119B-2603": [("off", effort("none")), ("on", effort("high"))],
    "vllm:mistralai/Devstral-Small-2507": [("off", {}), ("on", {}, WARNS)],
}


@pytest.mark.parametrize("name", SWITCHES)
def test_the_reasoning_switch(name):
    for setting, expected, *warns in SWITCHES[name]:
        body, said = fields(name, reasoning=setting)
        body.pop("max_tokens", None)
        assert (body, len(said)) == (expected, len(warns)), setting


def test_a_budget_stays_below_max_tokens():
    name = "anthropic:claude-haiku-4-5"
    assert fields(name, reasoning=32000)[0]["max_tokens"] > 32000
    body, said = fields(name, reasoning=8000, max_tokens=4000)
    assert (body["max_tokens"], body["thinking"]["budget_tokens"], len(said)) == (4000, 3000, 1)
    with pytest.raises(UsageError, match="above 1024"):
        fields(name, reasoning="on", max_tokens=1000)


def test_openai_chat_has_tools_or_reasoning():
    body, said = fields("openai:gpt-6-sol", TOOLS, protocol="chat", temperature=0.5)
    assert body == effort("none") | {"temperature": 0.5} and "protocol responses" in said[0]
    assert fields("openai:gpt-6-sol", protocol="chat", reasoning="max")[0] == effort("xhigh")
    assert fields("openai:gpt-5.4", TOOLS, protocol="chat") == (effort("none"), [])
    assert fields("openai:gpt-5.5", TOOLS, protocol="chat", reasoning="high")[0] == effort("none")
    with pytest.raises(UsageError, match="use protocol responses"):
        fields("openai:gpt-6-astra", TOOLS, protocol="chat")


SAMPLING = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 5,
    "seed": 1,
    "stop": "END",
    "presence_penalty": 0.1,
}


@pytest.mark.parametrize(
    ("name", "options", "refused"),
    [
        ("m", {}, ""),
        ("vllm:m", {}, ""),
        ("openai:gpt-4o", {"protocol": "chat"}, "top_k"),
        (
            "openai:gpt-6-luna",
            {"protocol": "chat"},
            "temperature top_p top_k stop presence_penalty",
        ),
        ("openai:gpt-6-sol", {}, " ".join(SAMPLING)),
        ("openai:gpt-6-sol", {"reasoning": "off"}, "top_k seed stop presence_penalty"),
        ("anthropic:claude-haiku-4-5", {}, "temperature top_p top_k seed presence_penalty"),
        ("kimi:kimi-k2.6", {}, "temperature top_p top_k presence_penalty"),
        ("kimi:kimi-k2.6", {"reasoning": "off"}, "temperature top_p top_k presence_penalty"),
        ("kimi:moonshot-v1-8k", {}, "top_k"),
        ("gemini:gemini-3-pro", {}, "top_k presence_penalty"),
    ],
)
def test_refused_parameters_are_left_out_and_named(name, options, refused):
    body, said = fields(name, **SAMPLING, **options)
    named = {re.search(r": (\w+) is left out", text)[1] for text in said}
    assert named == set(refused.split()) - {"stop"}  # the runtime stops there itself
    assert {key.removesuffix("_sequences") for key in body} & set(SAMPLING) == set(SAMPLING) - set(
        refused.split()
    )


@pytest.mark.parametrize(
    ("name", "protocol", "field"),
    [
        ("openai:gpt-5", "chat", "max_completion_tokens"),
        ("openai:gpt-5", None, "max_output_tokens"),
        *(
            (name, None, "max_tokens")
            for name in ("deepseek:m", "ollama:m", "openrouter:x/y", "azure:Mistral-large")
        ),
    ],
)
def test_the_name_of_the_output_limit(name, protocol, field):
    assert fields(name, protocol=protocol, max_tokens=9)[0] == {field: 9}


@pytest.mark.parametrize(
    ("name", "reasoning", "allowed"),
    [
        *(
            (f"anthropic:claude-{m}", None, False)
            for m in ("opus-5-5", "sonnet-5-6", "fable-5-1", "mythos-5-2", "new")
        ),
        *(
            (f"anthropic:claude-{m}", None, True)
            for m in ("opus-5", "fable-5", "haiku-5-5", "opus-4-5-20251101")
        ),
        ("anthropic:us.anthropic.claude-opus-5-v1:0", None, True),
        ("anthropic:claude-haiku-4-5", 2000, False),
        ("deepseek:m", None, False),
        ("deepseek:m", "off", True),
        ("kimi:kimi-k2.6", "off", False),
        ("kimi:kimi-k3", None, True),
    ],
)
def test_forced_calls(name, reasoning, allowed):
    body, said = fields(name, TOOLS, reasoning=reasoning, tool_choice="required")
    assert ("tool_choice" in body, not said) == (allowed, allowed)


@pytest.mark.parametrize(
    ("name", "cached"),
    [
        ("anthropic:claude-haiku-4-5", True),
        ("anthropic:us.anthropic.claude-opus-4-8", True),
        ("anthropic:us.anthropic.claude-haiku-4-5-20251001-v1:0", False),
        ("openrouter:anthropic/claude-opus-5.5", True),
        ("openrouter:x/y", False),
    ],
)
def test_prompt_caching_is_on_by_default(name, cached):
    assert ("cache_control" in Model(name, base_url=NOWHERE).prepare("Hi").body) == cached


def test_kimi_takes_a_tools_name_only_without_reasoning():
    assert "tool_choice" not in fields("kimi:kimi-k3", TOOLS, tool_choice="list_files")[0]
    body, _ = fields("kimi:kimi-k2.6", TOOLS, tool_choice="list_files", reasoning="off")
    assert body["tool_choice"]["function"] == {"name": "list_files"}


def test_streams_ask_for_usage_where_they_may():
    assert Model("vllm:m").prepare("Hi").body["stream_options"] == {"include_usage": True}
    for model in (
        Model("mistral:m"),
        Model("vllm:m", stream=False),
        Model("vllm:m", protocol="responses"),
    ):
        assert "stream_options" not in model.prepare("Hi").body


def test_dashscope_streams_in_order_to_reason():
    assert "streamed after all" in fields("dashscope:m", reasoning="on", stream=False)[1][0]


def test_a_profile_can_be_overridden():
    profile = {
        "refuses": [],
        "renames": {"max_tokens": "n_predict"},
        "reasoning_off": {"think": False},
    }
    body, said = fields("ollama:m", top_k=5, max_tokens=9, reasoning="off", profile=profile)
    assert (body, said) == ({"think": False, "top_k": 5, "n_predict": 9}, [])
    with pytest.raises(UsageError, match="Did you mean 'refuses'"):
        Model("ollama:m", profile={"refuse": []})


def test_every_provider_is_documented():
    page = (ROOT / "docs/providers.md").read_text("utf-8")
    assert [name for name in providers() if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("name", "kept"), [("vllm:m", ""), ("m", ""), ("deepseek:m", "\n")])
async def test_line_breaks_that_a_servers_parser_left_do_not_go_back(name, kept, server):
    server.replies = [chat("\n  Yes.", reasoning="\nHm.\n")]
    model = Model(name, base_url=server.url)
    sent = model.prepare([await model.generate("Hi")]).body["messages"][0]
    assert sent["content"] == f"{kept}  Yes."
    assert sent.get("reasoning", sent.get("reasoning_content")) == f"{kept}Hm.{kept}"
