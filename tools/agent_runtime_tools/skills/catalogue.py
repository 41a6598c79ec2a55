"""Finds the skills in a folder, at any depth, and sums up their content."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent_runtime import ToolError, UsageError
from agent_runtime_tools.skills.skill_file import SKILL_FILE, Skill, read_skill

MAX_FOLDERS = 50_000

# Programs fill these by themselves.
_GENERATED = (".git", ".hg", ".venv", ".DS_Store", "__pycache__", "node_modules")


def find_skills(path: Path) -> dict[str, Skill]:
    """The skills that a model may open, by name, the nearest first."""
    if not path.is_dir():
        raise UsageError(f"{path}: no such folder of skills")
    folders = list(_skill_folders(path))
    if not folders:
        raise UsageError(f"{path} holds no skills: each is a folder in it with a {SKILL_FILE}")
    skills: dict[str, Skill] = {}
    for folder, is_inside_a_skill in folders:
        try:
            _add(skills, folder)
        except UsageError:
            # A template or an example, which is then just a file of the skill around it.
            if not is_inside_a_skill:
                raise
    if not skills:
        raise UsageError(
            f"every skill in {path} is marked as not for a model to start; "
            "remove `disable-model-invocation` from those that the model may use"
        )
    return skills


def _skill_folders(root: Path) -> Iterator[tuple[Path, bool]]:
    """Each folder with a SKILL.md, and whether it lies inside another."""
    queue = [(root, False)]
    seen = set()
    for folder, is_inside in queue:
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        if len(seen) > MAX_FOLDERS:
            raise UsageError(
                f"{root} holds over {MAX_FOLDERS:,} folders; name the one that holds the skills"
            )
        entries = _entries(folder)
        names = [entry.name for entry in entries if entry.name.lower() == SKILL_FILE.lower()]
        is_skill = SKILL_FILE in names
        if is_skill:
            yield folder, is_inside
        elif names and not is_inside and root in (folder, folder.parent):
            raise UsageError(f"{folder / names[0]}: name it {SKILL_FILE}")
        in_skill = is_inside or is_skill
        for entry in entries:
            if entry.name not in _GENERATED and entry.is_dir(follow_symlinks=not in_skill):
                queue.append((folder / entry.name, in_skill))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _add(skills: dict[str, Skill], folder: Path) -> None:
    try:
        skill = read_skill(folder.resolve())
    except ToolError as error:
        raise UsageError(f"{folder}: {error}") from None
    except UsageError as error:
        raise UsageError(f"{folder / SKILL_FILE}: {error}") from None
    if skill is None:
        return
    first = skills.setdefault(skill.name, skill)
    # A project often holds the same skill once for each agent.
    if first is not skill and digest([first]) != digest([skill]):
        raise UsageError(f"{first.path} and {skill.path} are both named {skill.name!r}; rename one")


def digest(skills: Iterable[Skill]) -> str:
    """Changes with any file of the skills, but not when they are moved."""
    total = hashlib.sha256()
    for skill in skills:
        total.update(f"{skill.name}\0".encode())
        for name, status in skill.folder.walk(skip=_GENERATED.__contains__):
            if stat.S_ISREG(status.st_mode):
                with (skill.path / name).open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").digest()
                total.update(os.fsencode(name) + b"\0" + content)
    return total.hexdigest()[:16]
