"""The page's three programs, each against the same stand-in for OpenAI's API."""

import ast
import json
import re

import pytest

from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "other-frameworks.md").read_text()
SHARED, PYDANTIC_AI, OPENAI_AGENTS, _, OURS = re.findall(r"```py\w*\n(.*?)```", PAGE, re.DOTALL)


def respond(body):
    number = len(body["input"])
    answer = json.dumps({"text": "Done.", "is_settled": True})
    call = {"type": "function_call", "call_id": f"call_{number}"}
    if not any(item.get("type") == "function_call_output" for item in body["input"]):
        item = call | {"name": "refund", "arguments": '{"order_id": "17"}'}
    elif own := [tool["name"] for tool in body["tools"] if tool["name"] != "refund"]:
        item = call | {"name": own[0], "arguments": answer}  # how pydantic-ai takes an answer
    else:
        text = {"type": "output_text", "text": answer, "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "gpt-5.5",
        "status": "completed",
        "output": [item | {"id": f"item_{number}", "status": "completed"}],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", [PYDANTIC_AI, OPENAI_AGENTS, OURS], ids=["pydantic-ai", "openai-agents", "ours"]
)
async def test_each_program_does_the_same(program, server, monkeypatch):
    server.replies = [respond]
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    if program is OPENAI_AGENTS:
        import agents

        agents.set_tracing_disabled(True)
    names = {"__name__": "__main__", "model": "openai:gpt-5.5"}
    await eval(compile(SHARED + program, "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)

    assert names["reply"] == names["Reply"](text="Done.", is_settled=True)
    assert names["customer"].refunded == ["17"]
    assert len(server.requests) == 3
    last = json.dumps(server.requests[-1].body)
    assert all(
        text in last for text in ("serving customer-42", "order 17", "Refunded.", "Thank you.")
    )
