"""Runs the yardstick episode with one client and prints its CPU milliseconds per turn.

    python clients.py CLIENT PORT [--protocol chat] [--episodes 64] [--concurrency 32] [--stream]

`bare` is a minimal loop on aiohttp and orjson, and `bare_NAME` the same on another HTTP client.
`ours` is `Agent.run`, and `ours_store` is `run_batch`. `ours_sdk` and `ours_sdk_store` are those
two on a provider's own model, which goes through its SDK and has listed prices. These five speak
every protocol. `sdk` is the loop that people write by hand on the openai package. The rest are
peers with their defaults, and with tracing off. All use asyncio's own event loop. Start-up and one
warm-up episode are not counted.
"""

import argparse
import asyncio
import concurrent.futures
import json
import os
import resource
import tempfile
import time
import urllib.request

import bare_loops
import http_clients
from workload import PAGE, SPECS, TASK, TOOLS, search


def sdk(url, stream):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key="none")

    async def reply(messages):
        response = await client.chat.completions.create(
            model="yardstick", messages=messages, tools=SPECS, stream=stream
        )
        if not stream:
            return response.choices[0].message.model_dump(exclude_none=True)
        text = ""
        call = None
        async for chunk in response:
            for choice in chunk.choices:
                text += choice.delta.content or ""
                for part in choice.delta.tool_calls or ():
                    call = call or {
                        "id": part.id,
                        "type": "function",
                        "function": {"name": part.function.name, "arguments": ""},
                    }
                    call["function"]["arguments"] += part.function.arguments
        return {"role": "assistant", "content": text, **({"tool_calls": [call]} if call else {})}

    async def episode():
        messages = [{"role": "user", "content": TASK}]
        while True:
            messages.append(message := await reply(messages))
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                result = await search(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return episode


def pydantic_ai(url, stream):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("yardstick", provider=OpenAIProvider(base_url=url, api_key="none")),
        tools=TOOLS,
    )

    async def drain(_, events):
        async for _ in events:
            pass

    async def episode():
        limits = UsageLimits(request_limit=None)
        return (
            await agent.run(
                TASK, usage_limits=limits, event_stream_handler=drain if stream else None
            )
        ).output

    return episode


def openai_agents(url, stream):
    from agents import (
        Agent,
        OpenAIChatCompletionsModel,
        Runner,
        function_tool,
        set_tracing_disabled,
    )
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("yardstick", AsyncOpenAI(base_url=url, api_key="none"))
    agent = Agent(name="researcher", model=model, tools=[function_tool(tool) for tool in TOOLS])

    async def episode():
        if not stream:
            return (await Runner.run(agent, TASK, max_turns=10_000)).final_output
        result = Runner.run_streamed(agent, TASK, max_turns=10_000)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return episode


def langgraph(url, stream):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(
        ChatOpenAI(model="yardstick", base_url=url, api_key="none", streaming=stream), TOOLS
    )

    async def episode():
        state = await agent.ainvoke({"messages": [("user", TASK)]}, {"recursion_limit": 10_000})
        return state["messages"][-1].content

    return episode


def inspect_ai(url, stream):
    """Its plain tool loop, without the evaluation log that `inspect eval` would add."""
    from inspect_ai.model import GenerateConfig, get_model
    from inspect_ai.tool import ToolDef

    config = GenerateConfig(max_connections=10_000)
    model = get_model(
        "openai-api/bench/yardstick", base_url=url, api_key="none", stream=stream, config=config
    )
    tools = [ToolDef(tool).as_tool() for tool in TOOLS]

    async def episode():
        return (await model.generate_loop(TASK, tools))[1].completion

    return episode


def verifiers(url, stream):
    """Its rollouts never stream."""
    import verifiers as vf
    from verifiers.clients import resolve_client

    os.environ["YARDSTICK_KEY"] = "none"
    client = resolve_client(vf.ClientConfig(api_base_url=url, api_key_var="YARDSTICK_KEY"))
    rubric = vf.Rubric([lambda: 1.0])  # it needs a reward
    environment = vf.ToolEnv(tools=TOOLS, max_turns=10_000, dataset=lambda: None, rubric=rubric)

    async def episode():
        task = {"prompt": [{"role": "user", "content": TASK}], "example_id": 0}
        rollout = await environment.run_rollout(task, client, "yardstick", {})
        return rollout["completion"][-1]["content"]

    return episode


def smolagents(url, stream):
    """It blocks, so each episode has a thread and an agent of its own. Its printing is off."""
    from rich.console import Console
    from smolagents import AgentLogger, LogLevel, OpenAIModel, Tool, ToolCallingAgent
    from smolagents._function_type_hints_utils import get_json_schema

    class BlockingTool(Tool):
        """Its `tool` decorator takes no async function."""

        output_type = "string"
        skip_forward_signature_validation = True

        def __init__(self, function):
            schema = get_json_schema(function)["function"]
            self.name = schema["name"]
            self.description = schema["description"]
            self.inputs = schema["parameters"]["properties"]
            super().__init__()

        def forward(self, **arguments):
            return PAGE

    model = OpenAIModel("yardstick", api_base=url, api_key="none")
    tools = [BlockingTool(function) for function in TOOLS]
    threads = concurrent.futures.ThreadPoolExecutor(32)

    def run():
        logger = AgentLogger(LogLevel.OFF, Console(quiet=True))
        options = {"max_steps": 10_000, "logger": logger, "stream_outputs": stream}
        return ToolCallingAgent(tools, model, **options).run(TASK)

    async def episode():
        return await asyncio.wrap_future(threads.submit(run))

    return episode


def bare(url, stream, protocol="chat"):
    return getattr(bare_loops, protocol)(url, stream)


def our_agent(name, **options):
    from agent_runtime import Agent, Model

    return Agent(Model(name, **options), tools=TOOLS, max_turns=None)


def at_base_url(url, stream, protocol):
    return our_agent("yardstick", base_url=url, stream=stream, protocol=protocol)


def through_sdk(url, stream, protocol):
    os.environ["OPENAI_BASE_URL"] = url
    os.environ["ANTHROPIC_BASE_URL"] = url.removesuffix("/v1")
    name = "anthropic:claude-sonnet-5-5" if protocol == "messages" else "openai:gpt-5.5"
    # Chat Completions refuses this model's reasoning beside tools.
    params = {"reasoning": "off"} if protocol == "chat" else {}
    agent = our_agent(name, protocol=protocol, api_key="none", stream=stream, **params)
    assert agent.model.prepare(TASK).url.startswith(url), "it would ask the real provider"
    return agent


def as_episode(agent):
    async def episode():
        return (await agent.run(TASK)).answer

    return episode


def as_batch(agent):
    from agent_runtime import run_batch

    async def batch(episodes, concurrency):
        with tempfile.TemporaryDirectory(dir=".") as folder:  # on the real disk: /tmp may be memory
            run = await run_batch(agent, [TASK] * episodes, out=folder, concurrency=concurrency)
            assert run.counts["completed"] == episodes

    batch.runs_many = True
    return batch


def ours(url, stream, protocol="chat"):
    return as_episode(at_base_url(url, stream, protocol))


def ours_store(url, stream, protocol="chat"):
    return as_batch(at_base_url(url, stream, protocol))


def ours_sdk(url, stream, protocol="chat"):
    return as_episode(through_sdk(url, stream, protocol))


def ours_sdk_store(url, stream, protocol="chat"):
    return as_batch(through_sdk(url, stream, protocol))


CLIENTS = {
    client.__name__: client
    for client in (
        *(bare, ours, ours_store, ours_sdk, ours_sdk_store),
        *(sdk, pydantic_ai, openai_agents, langgraph, inspect_ai, verifiers, smolagents),
    )
} | {
    f"bare_{client.__name__}": client
    for client in (http_clients.pyqwest, http_clients.pyreqwest, http_clients.aiosonic)
}


def turns_served(port: int) -> int:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/count") as response:
        return int(response.read())


async def measure(args) -> dict:
    options = {} if args.protocol == "chat" else {"protocol": args.protocol}
    episode = CLIENTS[args.client](f"http://127.0.0.1:{args.port}/v1", args.stream, **options)
    gate = asyncio.Semaphore(args.concurrency)

    async def one():
        async with gate:
            assert await episode() == "done"

    async def many(episodes, concurrency):
        await asyncio.gather(*(one() for _ in range(episodes)))

    run = episode if hasattr(episode, "runs_many") else many
    await run(1, 1)
    before = turns_served(args.port)
    cpu = time.process_time()
    wall = time.perf_counter()
    await run(args.episodes, args.concurrency)
    cpu = time.process_time() - cpu
    wall = time.perf_counter() - wall
    turns = turns_served(args.port) - before
    if hasattr(episode, "close"):
        await episode.close()
    return {
        "client": args.client,
        "stream": args.stream,
        "turns": turns,
        "cpu_ms_per_turn": round(1000 * cpu / turns, 3),
        "wall_s": round(wall, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("client", choices=CLIENTS)
    parser.add_argument("port", type=int)
    parser.add_argument("--protocol", choices=("chat", "responses", "messages"), default="chat")
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--stream", action="store_true")
    print(json.dumps(asyncio.run(measure(parser.parse_args()))))
