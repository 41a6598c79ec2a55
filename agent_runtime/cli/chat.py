"""`agent-runtime chat`."""

import asyncio
import contextlib
import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Literal, Unpack

from agent_runtime.agent.agent import Agent, RunOptions
from agent_runtime.agent.life_cycle import OnLostState
from agent_runtime.agent.resources import KeptResources
from agent_runtime.agent.view_rules import DEFAULT_SHARE
from agent_runtime.cli.agent_flags import AgentFlags
from agent_runtime.cli.approval_flag import ApprovalFlag
from agent_runtime.cli.asking import Keyboard, ask_approval, ask_result, ask_yes
from agent_runtime.cli.live import LiveTranscript
from agent_runtime.cli.model_flags import ModelFlags
from agent_runtime.cli.run import keeping_files, say_if_loading, say_why_it_stopped
from agent_runtime.cli.signals import watchdog
from agent_runtime.cli.terminal import emit, say
from agent_runtime.episodes.episode import Episode
from agent_runtime.errors import BusyError, UsageError
from agent_runtime.support.concurrency import fast_loop
from agent_runtime.support.masking import without_secrets
from agent_runtime.tools.approvals import ApprovalPolicy
from agent_runtime.tools.context import LostState

RECALLED_MESSAGES = 6  # are shown again when a conversation is taken up

_HELP = "Ctrl-C stops a reply, /continue goes on with it, and /exit or Ctrl-D leaves."
_GO_ON = "--lost-state continue"


def chat(
    *,
    file: list[Path] | None = None,
    out: Path | None = None,
    episode: str | None = None,
    lost_state: Literal["fail", "continue"] = "fail",
    approval: ApprovalFlag = ApprovalFlag(),
    model: ModelFlags = ModelFlags(),
    loop: AgentFlags = AgentFlags(),
) -> int:
    """Talk with an agent in the terminal. It asks you about the calls that need approval.

    Args:
        file: A file or folder to copy into the workspace, for files and code. You can give several.
        out: A folder in which to store the conversation, as a run. It may hold earlier ones.
        episode: The id of the conversation in --out to take up again, or to begin.
        lost_state: What to do if the tools or the environment have lost something since the last
            message. With fail, the reply fails unless you then agree to go on without it.
    """
    if episode is not None and not out:
        raise UsageError("--episode needs --out, the folder that holds the conversation")
    with contextlib.redirect_stdout(sys.stderr):
        agent = loop.build(model)
        policy = approval.policy()
    if out:
        agent = replace(agent, store=out)
    agent.model.live.require_ready()
    say_if_loading(agent, quiet=model.quiet)
    files = file or []
    with asyncio.Runner(loop_factory=fast_loop) as runner:
        stored = None if episode is None else runner.run(agent.load(episode))
        conversation = stored or (Episode(id=episode) if episode else Episode())
        try:
            with keeping_files(agent, conversation, files):
                talk = _Chat(agent, conversation, runner, files, policy, lost_state, model.quiet)
                talk.hold()
        finally:
            if out and conversation.messages:
                say(f"To go on later, add: --out {out} --episode {conversation.id}", "dim")
    return int(conversation.status in ("failed", "waiting"))


class _Chat:
    """One event loop serves all turns, so that connections and sandboxes last."""

    def __init__(
        self,
        agent: Agent,
        episode: Episode,
        runner: asyncio.Runner,
        files: list[Path],
        policy: ApprovalPolicy | None,
        lost_state: OnLostState,
        quiet: bool,
    ) -> None:
        self._agent = agent
        self._episode = episode
        self._runner = runner
        self._unsent_files = files
        self._policy = policy
        self._lost_state = lost_state
        self._kept = KeptResources()
        self._is_quiet = quiet
        self._keyboard = Keyboard()
        self._transcript = LiveTranscript(echoes_user=False)
        self._is_running = False
        self._must_leave = False

    def hold(self) -> None:
        """Returns when the person leaves."""
        try:
            self._take_lines()
        finally:
            if not self._is_running:
                self._runner.run(self._kept.close())

    def _take_lines(self) -> None:
        step = self._open
        with self._leaving_on_sigterm(), contextlib.suppress(EOFError):
            while True:
                try:
                    step()
                except KeyboardInterrupt:
                    # After a second Ctrl-C, the turn has not been able to clean up.
                    if self._must_leave or self._is_running or not self._keyboard.is_terminal:
                        raise
                    watchdog.go_on()
                    self._transcript.close()
                    say(f"\n{_HELP}", "dim")
                step = self._take_line

    @contextlib.contextmanager
    def _leaving_on_sigterm(self) -> Iterator[None]:
        """The command treats it as Ctrl-C, which here only stops a turn."""
        as_ctrl_c = signal.getsignal(signal.SIGTERM)

        def leave(number: int, frame: FrameType | None) -> None:
            self._must_leave = True
            assert callable(as_ctrl_c)
            as_ctrl_c(number, frame)

        signal.signal(signal.SIGTERM, leave)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, as_ctrl_c)

    def _open(self) -> None:
        messages = self._episode.messages
        if not self._is_quiet:
            self._transcript.recall(messages[-RECALLED_MESSAGES:])
            if self._keyboard.is_terminal:
                say(f"{'Continuing the' if messages else 'A new'} conversation. {_HELP}", "dim")
        if not messages and self._agent.settings.speaks_first:
            self._run(None)
        self._answer_calls()

    def _take_line(self) -> None:
        line = self._keyboard.read("> ")
        match line.strip():
            case "":
                return
            case "/exit":
                raise EOFError
            case "/continue" if not self._episode.messages or self._episode.status == "completed":
                say("There is nothing to go on with.", "dim")
            case "/continue":
                self._run(None)
            case word if self._keyboard.is_terminal and re.fullmatch(r"/[a-z]+", word):
                say(f"{word} is no command. {_HELP}", "dim")
                return
            case _:
                self._run(line)
        self._answer_calls()

    def _answer_calls(self) -> None:
        """Each answer is acted on before the next question is asked."""
        while self._episode.status == "waiting":
            call = next((each for each in self._episode.pending_calls if each.awaits), None)
            if call is None:
                return
            if call.awaits == "result":
                self._run(None, results={call.id: ask_result(call, self._keyboard)})
            elif self._policy:  # it has waited since an earlier command
                self._run(None)
                if call in self._episode.pending_calls:
                    return
            else:
                self._run(None, approvals={call.id: ask_approval(call, self._keyboard)})

    def _run(self, prompt: str | None, **answers: Unpack[RunOptions]) -> None:
        episode = self._episode
        losses = len(episode.lost_state)
        options: RunOptions = {"lost_state": self._lost_state, **answers}
        try:
            was_taken_in = self._try(prompt, options)
            if episode.stop_reason == "state_lost" and self._may_go_on_without_state():
                unused = {} if was_taken_in else options
                self._try(None if was_taken_in else prompt, {**unused, "lost_state": "continue"})
            if episode.stop_reason == "context_overflow" and self._may_summarize():
                self._agent = replace(self._agent, summarize_at=DEFAULT_SHARE)
                self._try(None, {"lost_state": self._lost_state})
        except (UsageError, BusyError) as error:
            if not self._keyboard.is_terminal:
                raise
            say(f"error: {without_secrets(str(error))}", "red")
            return
        for lost in episode.lost_state[losses:]:
            say(f"The conversation went on without {lost}.", "dim")
        if episode.status != "waiting" and episode.stop_reason != "state_lost":
            say_why_it_stopped(episode)
        if episode.answer is not None and (self._is_quiet or not sys.stdout.isatty()):
            emit(episode.answer)
        if episode.status == "failed" and not self._keyboard.is_terminal:
            raise EOFError  # a script's later lines rely on this reply

    def _try(self, prompt: str | None, options: RunOptions) -> bool:
        """Returns whether the episode has taken in the prompt, or the answer among the options."""
        episode = self._episode
        earlier = len(episode.messages)
        options = {
            "episode": episode,
            "approvals": self._policy,
            "files": self._unsent_files if prompt else [],
            "busy_timeout": 0,
            "kept_resources": self._kept,
            **options,
        }
        waiting = episode.pending_calls
        with contextlib.redirect_stdout(sys.stderr):  # what tools print is no answer
            self._runner.run(self._stream(prompt, options))
        return len(episode.messages) > earlier or episode.pending_calls != waiting

    def _may_go_on_without_state(self) -> bool:
        loss = (self._episode.error or "").removesuffix(LostState.ADVICE)
        say(f"error: {loss}To go on without that and not be asked, pass {_GO_ON}.", "red")
        return self._lost_state == "fail" and ask_yes("Go on without it?", self._keyboard)

    def _may_summarize(self) -> bool:
        if self._agent.settings.view_rules.summarizes or not self._episode.turns:
            return False
        question = "The conversation no longer fits the model. Summarise its earlier part?"
        return ask_yes(question, self._keyboard)

    async def _stream(self, prompt: str | None, options: RunOptions) -> None:
        earlier = len(self._episode.messages)
        self._is_running = True
        try:
            with watchdog.ahead_of_the_loop():
                async with contextlib.aclosing(self._agent.stream(prompt, **options)) as events:
                    async for event in events:
                        if not self._is_quiet:
                            self._transcript.show(event)
        finally:
            self._is_running = False
            if prompt and len(self._episode.messages) > earlier:
                self._unsent_files = []
