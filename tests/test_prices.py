"""What turns cost."""

import genai_prices
import pytest
from fake_server import chat
from wire import NOWHERE, reply, served

from agent_runtime import Agent, Model, Usage, UsageError

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}


async def cost(server, name="m", usage=USAGE, **options):
    model = Model(name, base_url=server.url, **options)
    server.replies = [served(reply(model._profile.protocol, True, text="Hi.", usage=usage))]
    return (await model.generate("Hi")).turn.usage.cost


async def test_the_users_prices(server):
    assert await cost(server, prices={"input": 2, "output": 10}) == pytest.approx(0.003)
    assert await cost(server, prices={"input": 2, "output": 10, "cached": 0}) == pytest.approx(0.0018)
    assert await cost(server) is None


async def test_the_users_prices_beat_the_providers_bill_which_beats_the_list(server):
    billed, name = USAGE | {"cost": 0.5}, "openrouter:anthropic/claude-sonnet-4.5"
    assert await cost(server, name, billed, prices={"input": 0, "output": 0}) == 0
    assert await cost(server, name, billed) == 0.5
    assert 0 < await cost(server, name) < 0.01


async def test_listed_prices_count_each_token_once(server):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 3000,
        "output_tokens": 40,
    }
    listed = genai_prices.calc_price(genai_prices.Usage(), "claude-haiku-4-5", provider_id="anthropic").model_price
    rates = listed.input_mtok, listed.cache_read_mtok, listed.cache_write_mtok, listed.output_mtok
    expected = sum(float(rate) * count for rate, count in zip(rates, usage.values(), strict=True)) / 1e6
    assert await cost(server, "anthropic:claude-haiku-4-5", usage) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "openai:gpt-6-sol",
        "azure:gpt-5",
        "anthropic:claude-sonnet-5-5",
        "anthropic:us.anthropic.claude-sonnet-4-6",
        "deepseek:deepseek-chat",
        "glm:glm-5",
        "kimi:kimi-k2.5",
        "minimax:MiniMax-M2",
        "gemini:gemini-3-pro-preview",
        "mistral:mistral-large-latest",
    ],
)
def test_providers_with_listed_prices(name):
    assert 0 < Model(name, base_url=NOWHERE)._priced(Usage(input_tokens=1000, output_tokens=1000)).cost < 1


def test_a_cost_limit_needs_prices_for_every_model():
    for model in (Model("openai:unheard-of"), Model("openai:gpt-5", fallbacks=["vllm:unheard-of"])):
        with pytest.raises(UsageError, match=r"none are known for \w+:unheard-of"):
            Agent(model, max_cost=1)


async def test_without_usage_the_cost_is_an_estimate(server):
    server.replies = [chat("x" * 400, usage=None)]
    turn = (await Model("m", base_url=server.url, prices={"input": 1e6, "output": 1e6}).generate("y" * 40)).turn
    assert (turn.usage, turn.cost_is_estimate) == (Usage(cost=110), True)
