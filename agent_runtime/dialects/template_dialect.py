"""Finds the dialect in which a chat template writes calls."""

from agent_runtime.dialects import (
    ChatTemplate,
    Dialect,
    get_dialect,
    parse_reply,
    registered_dialects,
)
from agent_runtime.dialects.probe_conversation import CALL, CALLING, QUESTION, TOOL


def dialect_of(template: ChatTemplate) -> Dialect | None:
    """The first that reads a call as the template writes it, or hermes if it writes none."""
    if not template.shows_calls:
        return get_dialect("hermes")
    whole = template.render([QUESTION, CALLING], tools=[TOOL], add_generation_prompt=False)
    prompt = template.render([QUESTION], tools=[TOOL])
    start = prompt if whole.startswith(prompt) else whole.partition(QUESTION.text)[0]
    turn = whole.removeprefix(start)
    return next((each for each in registered_dialects() if _reads_call(each, turn)), None)


def _reads_call(dialect: Dialect, turn: str) -> bool:
    calls = parse_reply(turn, dialect.name).tool_calls
    found = [(call.name, call.arguments, call.repairs) for call in calls]
    return found == [(CALL.name, CALL.arguments, ())]
