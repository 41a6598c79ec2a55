"""The command line that confines and limits a program."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from agent_runtime import UsageError
from agent_runtime.support.child_environment import basic_environment
from agent_runtime_tools.code.mounts import Python, read_only_mounts

PYTHON_KERNEL = Path(__file__).with_name("kernel.py")
SHELL_KERNEL = Path(__file__).with_name("shell_kernel.py")

# The first process. In a sandbox it is PID 1, whose end is the end of all the others. It ends after
# the program, or once the host's end of the lifeline closes, as it does even at `kill -9`.
_LAUNCHER = r"""
ulimit {limits} || exit
mark=$1; shift
exec 2>/dev/null
{{ read -r -u {lifeline}; kill -KILL 0; }} >/dev/null &
(exec "$@" 2>&1 {lifeline}<&-)
printf '\036%s exit %d\n' "$mark" $?
kill -KILL 0
"""
_OR_UNCONFINED = (
    "To run the model's code with no sandbox at all, pass --tool-option code.unconfined=true."
)
_NOT_INSTALLED = (
    "the code toolkit needs bubblewrap, which runs on Linux only. Install it with "
    "`apt install bubblewrap`, `dnf install bubblewrap` or `pacman -S bubblewrap`. "
    f"{_OR_UNCONFINED}"
)
_HOW_TO_ENABLE = (
    "It needs user namespaces: the sysctl user.max_user_namespaces must be above 0, Ubuntu 24.04 "
    "and later need an AppArmor profile for bwrap, and a container must allow them (see "
    f"docs/sandbox.md). {_OR_UNCONFINED}"
)


class Limits(NamedTuple):
    timeout: float
    memory_mb: int
    file_mb: int
    workspace_mb: int
    tmp_mb: int
    processes: int
    result_chars: int

    @property
    def file_bytes(self) -> int:
        return self.file_mb << 20


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"
    lifeline: BinaryIO  # closing it ends the process
    report: BinaryIO  # where bubblewrap names the sandbox's first process


class Sandbox:
    """Starts programs, each in a new sandbox with the same limits and files."""

    def __init__(
        self, limits: Limits, python: Python, read_only: Sequence[Path], *, confined: bool
    ) -> None:
        self.limits = limits
        self.confined = confined
        self._python = python
        self._path = f"{python.executable.parent}:/usr/local/bin:/usr/bin:/bin"
        self._bubblewrap: list[str] = []
        if confined:
            self._bubblewrap = _bubblewrap(limits, read_only_mounts(python, read_only))
        # A mount inside the workspace would leave folders in it, and follow the model's links.
        mounted = (*python.files, *python.empty_folders, *read_only)
        taken = any(path.is_relative_to("/workspace") for path in mounted)
        self._workspace_inside = "/episode" if taken else "/workspace"
        is_taken = any(path.is_relative_to("/corpus") for path in mounted)
        self.corpus_inside = "/documents" if is_taken else "/corpus"
        self._variables: dict[str, str] = {}

    def show_corpus(self, folder: Path) -> None:
        """Gives the code that folder to read. $CORPUS names it, confined or not."""
        self._variables = {"CORPUS": self.corpus_inside if self.confined else str(folder)}
        if self.confined:
            self._bubblewrap = [*self._bubblewrap, "--ro-bind", str(folder), self.corpus_inside]

    @classmethod
    def checked(
        cls, limits: Limits, interpreter: Path, read_only: Sequence[Path], *, confined: bool
    ) -> Self:
        """A sandbox in which the interpreter has been seen to start."""
        shown = [Path(os.path.abspath(path)) for path in read_only]
        if missing := [path for path in shown if not path.exists()]:
            raise UsageError(f"code.read_only: {missing[0]} does not exist")
        sandbox = cls(limits, Python(interpreter), shown, confined=confined)
        with tempfile.TemporaryDirectory() as folder:
            process, lifeline, report = sandbox.spawn(PYTHON_KERNEL, Path(folder), "trial")
            try:
                output = process.communicate(timeout=60)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                process.kill()
                output = "no answer within 60 s"
            finally:
                lifeline.close()
                report.close()
        if "\x1etrial ready" in output:
            return sandbox
        reason = output.partition("\x1e")[0].strip()[-500:] or "no reason given"
        if reason.startswith("bwrap:"):
            raise UsageError(f"bubblewrap cannot make a sandbox here ({reason}). {_HOW_TO_ENABLE}")
        raise UsageError(
            f"Python does not start ({reason}). Check code.max_memory_mb, code.max_processes and "
            "code.read_only."
        )

    def spawn(self, kernel: Path, workspace: Path, mark: str) -> Spawned:
        """Runs one of the kernels. The mark is its last argument."""
        mode = workspace.stat().st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:  # the model's code has locked itself out
            workspace.chmod(mode | stat.S_IRWXU)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            their_lifeline, lifeline = _pipe(reader=theirs, writer=ours)
            report, their_report = _pipe(reader=ours, writer=theirs)
            passed = [their_lifeline.fileno()]
            launcher = _LAUNCHER.format(limits=self._ulimit_flags(), lifeline=passed[0])
            command = ["/bin/bash", "--norc", "-c", launcher, "sandbox", mark]
            command += [*self._running(kernel), mark]
            if self.confined:
                passed.append(their_report.fileno())
                command = [*self._confining(workspace, their_report.fileno()), *command]
            # uvloop's own spawning would give sockets, on which `> /dev/stderr` fails.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=workspace,
                env=self._environment(workspace),  # bubblewrap's too, so that /proc shows no other
                pass_fds=passed,
                start_new_session=True,
            )
            ours.pop_all()
        return Spawned(process, lifeline, report)

    def _confining(self, workspace: Path, report: int) -> list[str]:
        inside = self._workspace_inside
        where = ["--bind", str(workspace), inside, "--chdir", inside, "--remount-ro", "/"]
        return [*self._bubblewrap, *where, "--info-fd", str(report), "--"]

    def _running(self, kernel: Path) -> list[str]:
        python = [str(self._python.executable), "-P", "-s", "-u", "-B", "-X", "utf8"]
        if kernel == SHELL_KERNEL:
            python.append("-S")  # it needs no packages, and starts sooner without them
        if self.confined:
            return [*python, _inside(kernel), str(self.limits.timeout)]
        # No interrupts: outside a sandbox it cannot tell what a call has left running.
        return [*python, str(kernel), "0"]

    def _environment(self, workspace: Path) -> dict[str, str]:
        home = "/tmp" if self.confined else str(workspace.resolve())
        return {
            "PATH": self._path,
            "HOME": home,
            "USER": "sandbox",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",  # so that code which is run again prints its sets as it did
            "MPLBACKEND": "Agg",
            "MPLCONFIGDIR": f"{home}/.cache/matplotlib",
            # A thread and an arena for each core would use up the limits on a large machine.
            "OMP_NUM_THREADS": "1",
            "MALLOC_ARENA_MAX": "2",
            **self._variables,
        }

    def _ulimit_flags(self) -> str:
        import resource

        wanted = [
            ("-c", resource.RLIMIT_CORE, 0, 1),
            ("-f", resource.RLIMIT_FSIZE, self.limits.file_bytes, 1024),
        ]
        if sys.platform == "linux":
            wanted.append(("-v", resource.RLIMIT_AS, self.limits.memory_mb << 20, 1024))
        if self.confined:  # outside a user namespace it would count all of the user's processes
            wanted.append(("-u", resource.RLIMIT_NPROC, self.limits.processes, 1))
        flags = []
        for flag, kind, value, unit in wanted:
            ceiling = resource.getrlimit(kind)[1]
            if ceiling != resource.RLIM_INFINITY:
                value = min(value, ceiling)
            flags.append(f"{flag} {value // unit}")
        return " ".join(flags)


def _inside(kernel: Path) -> str:
    return f"/run/{kernel.name}"


def _pipe(
    *, reader: contextlib.ExitStack, writer: contextlib.ExitStack
) -> tuple[BinaryIO, BinaryIO]:
    """Each end is closed with its stack."""
    read_end, write_end = os.pipe()
    return (
        reader.enter_context(os.fdopen(read_end, "rb", buffering=0)),
        writer.enter_context(os.fdopen(write_end, "wb", buffering=0)),
    )


def _bubblewrap(limits: Limits, mounts: Sequence[str]) -> list[str]:
    program = shutil.which("bwrap")
    if not program:
        raise UsageError(_NOT_INSTALLED)
    usage = subprocess.run([program, "--help"], capture_output=True, env=basic_environment()).stdout
    no_nesting = []
    size = []  # without it, `Totals` holds the folders to their limit
    if b"--disable-userns" in usage:
        no_nesting = ["--disable-userns"]
        size = ["--size", str(limits.tmp_mb << 20)]
    else:
        warnings.warn(
            "bubblewrap is older than 0.8, so sandboxed code can make user namespaces of its own. "
            "Your files and network stay out of its reach, but more of the kernel is exposed to "
            "it. Install a newer bubblewrap to prevent that.",
            stacklevel=1,
        )
    return [
        program,
        *("--unshare-all", "--unshare-user", *no_nesting, "--cap-drop", "ALL"),
        *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
        *("--as-pid-1", "--die-with-parent", "--new-session"),
        # Read-only, as root's user id may write to /proc/sys without any capability.
        *("--proc", "/proc", "--remount-ro", "/proc"),
        *("--dev", "/dev", *size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
        *(*size, "--tmpfs", "/tmp"),
        *mounts,
        *("--ro-bind", str(PYTHON_KERNEL), _inside(PYTHON_KERNEL)),
        *("--ro-bind", str(SHELL_KERNEL), _inside(SHELL_KERNEL)),
    ]
