"""An episode's own folder, and what keeps it in step with the log."""

import shutil
import tempfile
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent_runtime.agent.settings import AgentSettings
from agent_runtime.agent.step_writer import StepWriter
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.episodes.steps import ChildStep, Step, ToolDeferred, ToolNote, WorkspaceChanged
from agent_runtime.support.concurrency import in_thread
from agent_runtime.support.file_names import folder_name
from agent_runtime.tools.tool import Tool
from agent_runtime.workspaces.contents import FOLDER, Contents, RecordError
from agent_runtime.workspaces.history import History

T = TypeVar("T")


class _Unfinished(NamedTuple):
    """A call that has no result, to a tool that writes in the workspace."""

    can_be_undone: bool
    release: Step | None  # lets it run again


class WorkspaceKeeper:
    """A `Keeper`. The folder is in `root`, or else temporary. It is made when it is first used."""

    def __init__(
        self,
        writer: StepWriter,
        root: Path | None,
        report_loss: Callable[[str], None],
    ) -> None:
        self._writer = writer
        self._episode = writer.episode
        self._root = root
        self._report_loss = report_loss
        self._history: History | None = None
        self._is_lent = False  # to the environment, so that any call may change it
        self._is_lost = False

    def path(self) -> Path:
        folder = self._place()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def history(self) -> History:
        if self._history is None:
            self._history = History(self._episode, self._place(), Contents(self._contents()))
        return self._history

    async def lend(self) -> Path:
        """Gives an environment the folder before its `start`: empty, or as the log has it."""
        self._is_lent = True
        if not self._episode.messages:
            if self._exists():  # from a start that was interrupted
                await in_thread(shutil.rmtree, self._place())
        elif self._was_waiting() and self._exists():
            await self._writer.record(*await self.changes())
        else:
            await self._go_to_log()
        return self.path()

    async def _go_to_log(self) -> None:
        history = self.history()
        try:
            await (history.go_to(history.position) if self._exists() else history.rebuild())
        except RecordError as error:
            self._is_lost = True
            self._report_loss(f"its workspace ({error})")

    def _was_waiting(self) -> bool:
        """The caller may have added files since."""
        end = self._episode.end
        return end is not None and end.status != "failed"

    async def recover(self, agent: AgentSettings, *, was_kept_open: bool) -> None:
        """Gives a fork its files, and undoes what an interrupted call has left half done."""
        if not self._episode.messages:
            return
        if self._is_lent and not self._is_lost:
            await self._go_to_log()  # as `start` has written its first files again
        try:
            if not self._exists():
                await self._rebuild(agent)
            await self._undo_unfinished_calls(agent)
        except RecordError as error:
            self._report_loss(f"its workspace ({error})")
        stopped = _left_running_below if was_kept_open else _left_running
        for what in stopped(self._episode):
            self._report_loss(what)

    async def open(self) -> Sequence[Step]:
        return await self.changes()

    def is_changed_by(self, tool: Tool | None) -> bool:
        return tool is None or tool.writes_workspace or self._is_lent

    async def changes(self) -> Sequence[Step]:
        steps = self._episode.workspace_changes
        if not self._exists() and not any(step.entries for step in steps):
            return [] if steps and not steps[-1].gap else [WorkspaceChanged()]
        self.path()
        return await self.history().changes()

    async def around(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work of a call that may write, so that no record holds a part of it."""
        history = self.history()
        await history.wait_for_reading()
        with history.changing():
            return await work()

    def placed_note(self, note: ToolNote, changes: Sequence[Step]) -> ToolNote:
        """The note with its place in the history. It will be stored with these changes."""
        before = len(self._episode.workspace_changes)
        after = before + sum(isinstance(step, WorkspaceChanged) for step in changes)
        return replace(note, workspace_before=before, workspace_after=after)

    async def _rebuild(self, agent: AgentSettings) -> None:
        steps = self._episode.workspace_changes
        if steps:
            was_used = any(step.entries or step.gap for step in steps)
        else:
            was_used = _has_written(agent, self._episode)
        if was_used:
            await self.history().rebuild()

    async def _undo_unfinished_calls(self, agent: AgentSettings) -> None:
        """Where that cannot be done, the files stay, and each tool's `repeatable` decides."""
        if self._was_waiting():
            return
        calls = list(_unfinished(agent, self._episode))
        if not calls or not all(call.can_be_undone for call in calls):
            return
        history = self.history()
        if history.gap_at(history.position):
            return
        await history.go_to(history.position)
        await self._writer.record(*(call.release for call in calls if call.release))

    def _exists(self) -> bool:
        return bool(self._episode.workspace or self._root) and self._place().exists()

    def _place(self) -> Path:
        episode = self._episode
        if episode.workspace:
            return episode.workspace
        if self._root:
            episode.workspace = self._root / folder_name(episode.id)
        else:
            episode.workspace = _temporary_folder(episode)
        return episode.workspace

    def _contents(self) -> Path:
        """They last as long as the log does."""
        episode = self._episode
        if episode.workspace_contents:
            return episode.workspace_contents
        if self._writer.is_stored and self._root:
            return self._root / FOLDER
        episode.workspace_contents = _temporary_folder(episode)
        return episode.workspace_contents


def _has_written(agent: AgentSettings, episode: EpisodeProgress) -> bool:
    """Whether a tool that writes in the workspace has run."""
    results = (message for message in episode.messages if message.role == "tool")
    names = {result.name for result in results if not result.injected}
    return any(tool.writes_workspace for tool in agent.tools.values() if tool.name in names)


def _left_running(episode: EpisodeProgress) -> list[str]:
    """What was running at each tool's last result. An answer is the proper end of such work."""
    latest = {}
    for message in episode.messages[episode.last_answer :]:
        if note := episode.notes.get(message.tool_call_id or ""):
            latest[message.name] = note.running
    return [*filter(None, latest.values()), *_left_running_below(episode)]


def _left_running_below(episode: EpisodeProgress) -> list[str]:
    """The same for its unfinished sub-agents alone."""
    running = []
    for call in episode.pending_calls:
        if child := episode.children.get(call.id):
            running += _left_running(child)
    return running


def _unfinished(agent: AgentSettings, episode: EpisodeProgress) -> Iterator[_Unfinished]:
    for call in episode.pending_calls:
        tool = agent.tools.get(call.name)
        if tool is None or not tool.writes_workspace:
            continue
        if call.name in agent.subagents:
            if child := episode.children.get(call.id):
                for each in _unfinished(agent.subagents[call.name], child):
                    release = each.release and ChildStep(call.id, each.release, child.seconds)
                    yield each._replace(release=release)
        elif call.id in episode.started_calls:
            yield _Unfinished(tool.workspace == "only", ToolDeferred(call.id))
        else:
            yield _Unfinished(True, None)


def _temporary_folder(owner: object) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="agent-runtime-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder
