"""`agent-runtime run`."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from agent_runtime.agent.agent import Agent
from agent_runtime.agent.attachments import Attachment, holds_new_work
from agent_runtime.agent.opening import opening_messages
from agent_runtime.agent.settings import AgentSettings
from agent_runtime.cli.agent_flags import AgentFlags
from agent_runtime.cli.approval_flag import ApprovalFlag
from agent_runtime.cli.limits import limit_text
from agent_runtime.cli.live import LiveTranscript
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.terminal import emit, emit_json, run_async, say
from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import UsageError
from agent_runtime.messages import Document, Image
from agent_runtime.models.inputs import Prompt
from agent_runtime.tools.approvals import ApprovalPolicy


def run(
    prompt: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    image: list[Path] | None = None,
    document: list[Path] | None = None,
    file: list[Path] | None = None,
    out: Path | None = None,
    json: bool = False,
    dry_run: bool = False,
    approval: ApprovalFlag = ApprovalFlag(),
    model: ModelFlags = ModelFlags(),
    loop: AgentFlags = AgentFlags(),
) -> int:
    """Run one episode: a live transcript on stderr, the answer on stdout.

    Args:
        prompt: The question, or - to read it from stdin.
        image: An image file to send with the prompt. You can give several.
        document: A PDF to send with the prompt. A model that takes none gets its text.
            You can give several.
        file: A file or folder to copy into the workspace, for files and code. You can give several.
        out: A folder in which to store the episode, as a run. It may hold earlier ones.
        json: Print the whole episode as JSON instead of the answer.
        dry_run: Print the first request's URL, headers and body, and send nothing.
    """
    if re.fullmatch(r"--\w[\w-]*(=\S*)?", prompt):
        raise UsageError(f"{prompt.partition('=')[0]} is no option, and there is no prompt")
    with redirect_stdout(sys.stderr):  # what tools and their files print is no part of the answer
        agent = loop.build(model)
        policy = approval.policy()
        if out:
            agent = replace(agent, store=out)
    text = sys.stdin.buffer.read().decode("utf-8-sig") if prompt == "-" else prompt
    parts: list[str | Image | Document] = [
        *map(Document.from_file, document or ()),
        text,
        *map(Image.from_file, image or ()),
    ]
    files = file or []
    if dry_run:
        return show_request(agent.settings, parts, agent.settings.attachments(files))
    say_if_loading(agent, quiet=model.quiet)
    episode = Episode()
    with redirect_stdout(sys.stderr), keeping_files(agent, episode, files):
        run_async(_run(agent, episode, parts, files, policy, quiet=model.quiet))
    say_why_it_stopped(episode)
    if out and not model.quiet:
        say(f"Stored in {out} as {episode.id}", "dim")
    if episode.scores and not model.quiet:
        scores = (
            f"{name} {value:g}" for name, value in episode.scores.items() if value is not None
        )
        say(f"Scores: {', '.join(scores)}", "dim")
    if json:
        emit_json(episode.to_dict())
    elif episode.answer is not None:
        emit(episode.answer)
    return int(episode.status == "failed" or _lacks_approval(episode) or _lacks_answer(episode))


def say_if_loading(agent: Agent, *, quiet: bool) -> None:
    if not quiet and agent.model.name.startswith("local:"):
        wait = "This takes a minute, and the first time a download too."
        say(f"Loading {agent.model.name}. {wait}", "dim")


def _lacks_answer(episode: Episode) -> bool:
    return episode.status == "limit" and not episode.answer


def _lacks_approval(episode: Episode) -> bool:
    return any(call.awaits == "approval" for call in episode.pending_calls)


def say_why_it_stopped(episode: Episode) -> None:
    if episode.status == "failed":
        say(f"error: {episode.error}", "red")
    elif _lacks_approval(episode):
        names = ", ".join(call.name for call in episode.pending_calls if call.awaits == "approval")
        say(f"not run, for lack of approval: {names}. See --approvals.", "yellow")
    elif episode.status == "limit":
        lack = ", with no answer" if _lacks_answer(episode) else ""
        say(f"stopped at a limit{lack}: {limit_text(episode)}", "yellow")


@contextmanager
def keeping_files(agent: Agent, episode: Episode, files: list[Path]) -> Iterator[None]:
    """Gives the episode a workspace that outlives the command, if the model leaves work in it."""
    attached = agent.settings.attachments(files)
    is_kept = agent.workspaces or agent.store
    if not is_kept:
        data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
        episode.progress.workspace = Path(data, "agent-runtime", "workspaces", episode.id)
    try:
        yield
    finally:
        workspace = episode.workspace
        if workspace and workspace.exists():
            if is_kept or holds_new_work(workspace, attached):
                say(f"The workspace is {workspace}", "dim")
            else:
                shutil.rmtree(workspace)


def show_request(
    agent: AgentSettings, prompt: Prompt, attachments: Sequence[Attachment], **params: Any
) -> int:
    opening = opening_messages(agent, Episode().progress, prompt, files=attachments)
    request = agent.model.prepare(opening, tools=list(agent.tools.values()), **params)
    emit_json({"url": request.url, "headers": request.headers, "body": request.body}, indent=2)
    return 0


async def _run(
    agent: Agent,
    episode: Episode,
    prompt: Prompt,
    files: list[Path],
    policy: ApprovalPolicy | None,
    *,
    quiet: bool,
) -> None:
    transcript = LiveTranscript()
    stream = agent.stream(prompt, episode=episode, files=files, approvals=policy)
    async with aclosing(stream) as events:
        async for event in events:
            if not quiet:
                transcript.show(event)
