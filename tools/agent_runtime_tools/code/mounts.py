"""The parts of the host's file system that a sandbox sees."""

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from agent_runtime import UsageError
from agent_runtime.support.child_environment import basic_environment

# Not all of /usr or /etc: images keep projects in /usr/src, and /etc holds credentials.
_SOFTWARE = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_SETTINGS = (
    *("alternatives", "fonts", "ld.so.cache", "matplotlibrc", "mime.types"),
    *("os-release", "protocols", "services"),
)
# In place of the host's own: they name only `localhost` and the sandbox's user.
_OWN_SETTINGS = Path(__file__).with_name("etc")
_SYSTEM = [
    *(Path(root, name) for root in ("/", "/usr", "/usr/local") for name in _SOFTWARE),
    *(Path("/etc", name) for name in _SETTINGS),
]
_DESCRIBE = """
import json, site, sys
# One environment may be layered on another, as `uv run --with` makes them.
layers = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
packages = site.getsitepackages() + layers
print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, packages, sys.path]))
"""


class Python:
    """An installed interpreter, and the files that it needs."""

    def __init__(self, path: Path) -> None:
        try:
            found = subprocess.run(
                [path, "-I", "-c", _DESCRIBE],
                capture_output=True,
                timeout=60,
                env=basic_environment(),
            )
            executable, prefix, base, packages, search = json.loads(found.stdout.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
            raise UsageError(
                f"code.interpreter: {path} is not a Python interpreter that runs"
            ) from None
        self.executable = Path(executable)
        # Never a whole prefix: it may be the project's folder, with keys in bin/activate.
        libraries = [
            folder / name
            for folder in (Path(base), Path(base).resolve())
            for name in ("lib", "lib64")
        ]
        self.files = [
            self.executable.resolve(),
            *libraries,
            Path(prefix, "pyvenv.cfg"),
            *map(Path, packages),
        ]
        # Editable projects stay hidden, but Python 3.15 complains if their folders are missing.
        self.empty_folders = [
            path for path in map(Path, search) if path.is_dir() and not _within(path, self.files)
        ]


def read_only_mounts(python: Python, extra: Sequence[Path]) -> list[str]:
    """Bubblewrap's arguments. Every path stays, as an interpreter finds its files by its own."""
    arguments: list[str] = []
    shown: list[Path] = []
    for path in sorted({*_SYSTEM, *python.files, *extra}):
        if path.exists() and not _within(path, shown):
            shown.append(path)
            arguments += ["--ro-bind", str(path), str(path)]
    for folder in python.empty_folders:
        if not _within(folder, shown):
            arguments += ["--dir", str(folder)]
    for file in sorted(_OWN_SETTINGS.iterdir()):
        if not _within(Path("/etc", file.name), shown):
            arguments += ["--ro-bind", str(file), f"/etc/{file.name}"]
    for name in sorted({python.executable.name, "python", "python3"}):
        link = python.executable.with_name(name)
        if _within(link, shown):
            continue
        if python.executable.is_symlink():
            arguments += ["--symlink", os.path.realpath(python.executable), str(link)]
        else:
            arguments += ["--symlink", python.executable.name, str(link)]
    return arguments


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
