"""Gives an episode its sessions, and gets them back after a resume or a fork.

Each result is stored with a note. The shell's folder and variables are in the notes. Anything else
that a sandbox held is built again by running the calls once more, which cannot reach outside it.
"""

import hashlib
import re
from typing import NamedTuple

import msgspec

from agent_runtime import ToolContext, ToolError
from agent_runtime_tools.code.sandbox import Sandbox
from agent_runtime_tools.code.sessions import Interpreter, Leaves, Outcome, Session, Shell

# The deep-research models know the interpreter by another name.
_NAMES = {"python": ("python", "PythonInterpreter"), "bash": ("bash",)}
_ADDRESS = re.compile(r"\bat 0x[0-9a-f]+")


class _Note(msgspec.Struct, omit_defaults=True):
    leaves: Leaves
    digest: str = ""  # of the result
    is_first: bool = False  # whether the call began in a new sandbox
    saved: str | None = None  # only if the call has changed it


class _Call(NamedTuple):
    code: str
    saved: str  # before it
    note: _Note
    workspace_before: int
    workspace_after: int


async def run(sandbox: Sandbox, code: str, context: ToolContext) -> str:
    session = (await _sessions_of(sandbox, context))[context.call.name]
    if session.is_lost:
        context.report_lost_state(session.contents)
        session.is_lost = False
        session.untold_loss = True
    saved = session.saved
    outcome = await session.run(code)
    note = _Note(session.leaves, _digest(outcome), outcome.is_first)
    if session.saved != saved:
        note.saved = session.saved
    if session.leaves in ("memory", "jobs"):
        context.keep_open(session.contents)
    running = session.jobs if session.leaves == "jobs" else ""
    context.keep_note(msgspec.to_builtins(note), running=running)
    text = "\n".join([*outcome.notices, outcome.text])
    if outcome.failed:
        raise ToolError(text)
    return text


async def _sessions_of(sandbox: Sandbox, context: ToolContext) -> dict[str, Session]:
    """Both come back at the first call to either, before a new job can be using the workspace."""
    key = f"code {context.episode_id}"  # a sub-agent has its own
    if key not in context.resources:
        both = [kind(sandbox, context.workspace) for kind in (Interpreter, Shell)]
        context.resources[key] = {name: each for each in both for name in _NAMES[each.tool]}
        context.on_close(lambda: context.resources.pop(key))
        for session in both:
            context.on_close(session.stop)
            session.is_lost = not await _recover(session, context)
    sessions: dict[str, Session] = context.resources[key]
    return sessions


async def _recover(session: Session, context: ToolContext) -> bool:
    earlier = context.past.calls(_NAMES[session.tool])
    latest_saved = ""
    needed: list[_Call] = []  # the calls that have built what the last sandbox held
    for call in earlier:
        note = msgspec.convert(call.note or {"leaves": session.leaves_without_note}, _Note)
        if note.is_first or note.leaves == "nothing":
            needed = []
        if note.leaves in ("memory", "jobs"):
            code = call.arguments[session.parameter]
            places = call.workspace_before, call.workspace_after
            needed.append(_Call(code, latest_saved, note, *places))
        latest_saved = note.saved or latest_saved
    is_back = True
    if needed and earlier[-1].is_before_answer:
        session.untold_loss = True  # a sandbox ends with the answer, so nothing has gone wrong
    elif needed:
        is_back = await _run_again(session, needed, context)
    session.saved = latest_saved
    return is_back


async def _run_again(session: Session, calls: list[_Call], context: ToolContext) -> bool:
    """Whether each call, on the files that it found then, gave the same result and files."""
    if not session.sandbox.confined or calls[-1].note.leaves == "jobs":
        return False
    past = context.past
    if not past.can_show_workspace():
        return False
    is_back = False
    try:
        is_back = await _repeats(session, calls, context) and session.leaves != "jobs"
    finally:
        if not is_back:
            await session.stop()
        if not await past.show_workspace(past.present()):
            context.report_lost_state("the workspace")
    return is_back


async def _repeats(session: Session, calls: list[_Call], context: ToolContext) -> bool:
    past = context.past
    place = None
    for call in calls:
        if call.workspace_before != place and not await past.show_workspace(call.workspace_before):
            return False
        session.saved = call.saved
        if _digest(await session.run(call.code)) != call.note.digest:
            return False
        place = call.workspace_after
        if not await past.workspace_is_as_at(place):
            return False
    return True


def _digest(outcome: Outcome) -> str:
    """An object's address differs each time, and means nothing."""
    return hashlib.sha256(_ADDRESS.sub("", outcome.text).encode()).hexdigest()[:16]
