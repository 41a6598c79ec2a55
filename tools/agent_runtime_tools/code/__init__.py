"""The `code` toolkit: Python and bash in a sandbox."""

import copy
import functools
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from agent_runtime import Tool, ToolContext, UsageError
from agent_runtime.support.shared_folder import SharedFolder
from agent_runtime_tools.code import recovery
from agent_runtime_tools.code.sandbox import Limits, Sandbox
from agent_runtime_tools.options import Count, Seconds


def toolkit(
    *,
    timeout: Seconds = 60.0,
    max_memory_mb: Count = 4096,
    max_file_mb: Count = 1024,
    max_workspace_mb: Count = 10_240,
    max_tmp_mb: Count = 256,
    max_processes: Count = 256,
    max_result_chars: Count = 20_000,
    max_concurrency: Count | None = None,
    interpreter: Path | None = None,
    read_only: list[Path] | None = None,
    unconfined: bool = False,
) -> list[Tool]:
    """Gives the model `python` and `bash`, which run in a sandbox without a network.

    It needs Linux and bubblewrap. Loading it starts a trial sandbox, and raises `UsageError` if
    that fails.

    Args:
        timeout: The seconds that one call may take.
        max_memory_mb: The memory of a sandbox's processes together, in MiB. It also limits each
            process's address space, of which Java, Node and Go reserve much more than they use.
        max_file_mb: The size of each file, in MiB.
        max_workspace_mb: The size of the workspace, in MiB.
        max_tmp_mb: The size of `/tmp`, and of `/dev/shm`, in MiB. Both are held in memory.
        max_processes: The processes and threads in a sandbox, which itself uses three to five.
        max_result_chars: How many characters of a call's output the model sees, half from the
            start and half from the end. An error result shows up to 9,500. A call that prints
            more than 32 MiB is stopped.
        max_concurrency: How many calls of each tool run at once, over all workers. Set it when you
            run far more episodes than you have cores. Waiting does not count towards `timeout`.
        interpreter: The Python to run, 3.11 or later. The default is the one that runs the agent.
            The code can import its packages, except those that are installed as editable.
        read_only: More files and folders that the code may read, at their usual paths.
        unconfined: Runs the code without a sandbox, with your files, network and keys.
    """
    limits = Limits(
        timeout=timeout,
        memory_mb=max_memory_mb,
        file_mb=max_file_mb,
        workspace_mb=max_workspace_mb,
        tmp_mb=max_tmp_mb,
        processes=max_processes,
        result_chars=max_result_chars,
    )
    if sys.platform == "win32":
        raise UsageError("the code toolkit does not run on Windows; use WSL 2")
    sandbox = Sandbox.checked(
        limits, interpreter or Path(sys.executable), read_only or [], confined=not unconfined
    )
    shown = [folder.resolve() for folder in read_only or []]

    def is_shown(path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, shown))

    # All options but max_concurrency can change a result.
    version = f"{limits}, {interpreter}, {sorted(map(str, read_only or []))}, {unconfined=}"

    @functools.cache
    def tool_showing(name: str, corpus: SharedFolder | None) -> Tool:
        """An agent that also has a corpus asks for the tool that shows its files."""
        own = copy.copy(sandbox)
        if corpus:
            own.show_corpus(corpus.path)
        made = Tool(
            name,
            function=_functions(own)[name],
            timeout=None,  # timed in here, so that the output so far is not lost
            max_result_chars=None,
            max_concurrency=max_concurrency,
            sequential=True,  # a later call may need an earlier one's variables or files
            repeatable=False,  # half a run may already have changed the workspace
            workspace="only" if sandbox.confined else True,
            instructions=_instructions(sandbox, corpus),
            version=f"{version}, {corpus.version}" if corpus else version,
            reveals=is_shown,
        )
        made.handler.showing = functools.partial(tool_showing, name)
        return made

    return [tool_showing(name, None) for name in ("python", "bash")]


def _functions(sandbox: Sandbox) -> dict[str, Callable[..., Awaitable[str]]]:
    async def python(code: str, context: ToolContext) -> str:
        """Runs Python code, and returns what it prints and the value of its last expression.

        Variables are kept between calls, and `await` works at the top level.

        Args:
            code: The code to run.
        """
        return await recovery.run(sandbox, code, context)

    async def bash(command: str, context: ToolContext) -> str:
        """Runs a command in bash, and returns its output.

        The current folder, variables, functions and background jobs (&) are kept between calls.
        Commands get no input.

        Args:
            command: The command to run.
        """
        return await recovery.run(sandbox, command, context)

    return {"python": python, "bash": bash}


def _instructions(sandbox: Sandbox, corpus: SharedFolder | None) -> str:
    sentences = [
        "The python and bash tools start in your workspace folder.",
        f"A call may take {sandbox.limits.timeout:g} s.",
    ]
    if sandbox.confined:
        sentences.append("They have no network, so nothing can be installed.")
        sentences.append(
            "Keep files in the workspace: each has its own /tmp, and its own localhost."
        )
    if corpus:
        place = sandbox.corpus_inside if sandbox.confined else "the folder $CORPUS"
        sentences.append(f"They can read the searched documents in {place}: {corpus.layout}.")
    return " ".join(sentences)
