"""The `skills` toolkit: instructions that the model opens when a task needs them."""

import itertools
import os
import stat
from pathlib import Path

from agent_runtime import Image, Tool, ToolContext, ToolError, UsageError, tool
from agent_runtime_tools.documents import to_text
from agent_runtime_tools.files.folder import Folder, check_platform, naming
from agent_runtime_tools.files.images import is_image, to_picture
from agent_runtime_tools.options import PageChars
from agent_runtime_tools.paging import page_of
from agent_runtime_tools.skills.catalogue import digest, find_skills
from agent_runtime_tools.skills.skill_file import SKILL_FILE, Skill

MAX_LISTED = 100
MAX_COPIED_FILES = 2000
MAX_COPIED_BYTES = 256 * 2**20

INTRODUCTION = (
    "Skills hold instructions for particular kinds of work. "
    "If one of these fits the task, call open_skill with its name before you start, and follow it."
)


def toolkit(*, path: Path, workspace: bool = False, page_chars: PageChars = 30_000) -> list[Tool]:
    """Lists your skills in the system prompt, and gives the model `open_skill` to read them.

    Args:
        path: A folder that holds skills at any depth, or the folder of one skill. `--skills PATH`
            sets this option and adds the toolkit.
        workspace: Opening a skill also copies its files to `skills/NAME/` in the episode's
            workspace, over any earlier copy. A skill may then have 2,000 files and 256 MiB.
        page_chars: How many characters `open_skill` returns at a time, from 100 to 90,000.
    """
    check_platform("skills")
    try:
        skills = find_skills(path)
        if workspace:
            for skill in skills.values():
                _check_size(skill)
        content = digest(skills.values())
    except OSError as error:
        raise UsageError(f"cannot read the skills in {path}: {error}") from None

    def open_skill(
        context: ToolContext, name: str, file: str = "", page: int = 1
    ) -> str | list[Image | str]:
        """Gives a skill's instructions, or one of its files.

        Args:
            name: The skill's name.
            file: A path inside the skill. Leave it out for the instructions.
        """
        skill = skills.get(name)
        if skill is None:
            raise ToolError(
                f"There is no skill named {name[:100]!r}. The skills are: {', '.join(skills)}."
            )
        with naming(file or name):
            if file in ("", SKILL_FILE):
                if workspace and page == 1:
                    _copy(skill, Folder(context.workspace))
                text = _overview(skill, workspace)
            elif is_image(file):
                return to_picture(skill.folder.read(file)).parts()
            else:
                text = _text_of(skill, file)
        return page_of(text, page, page_chars) or "[The file is empty.]"

    def is_in_a_skill(file: Path) -> bool:
        return any(file.resolve().is_relative_to(skill.path.resolve()) for skill in skills.values())

    listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills.values())
    made = tool(
        open_skill,
        instructions=f"{INTRODUCTION}\n{listing}",
        pinned=True,
        repeatable=True,
        workspace=workspace,
        sequential=workspace,
        version=f"content {content}, workspace {workspace}, page_chars {page_chars}",
        reveals=is_in_a_skill,
    )
    return [made]


def _bundled(skill: Skill, folder: str = ".") -> list[tuple[str, os.stat_result]]:
    """The skill's files beside SKILL.md, up to one more than can be copied."""
    entries = skill.folder.walk(folder, skip=lambda name: name.startswith("."))
    files = (
        (path, status)
        for path, status in entries
        if stat.S_ISREG(status.st_mode) and path != SKILL_FILE
    )
    return list(itertools.islice(files, MAX_COPIED_FILES + 1))


def _copy(skill: Skill, workspace: Folder) -> None:
    for path, status in _bundled(skill):
        target = f"skills/{skill.name}/{path}"
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        with naming(target):
            workspace.write(target, skill.folder.read(path), executable=is_executable)


def _check_size(skill: Skill) -> None:
    files = _bundled(skill)
    size = sum(status.st_size for _, status in files)
    if len(files) > MAX_COPIED_FILES or size > MAX_COPIED_BYTES:
        raise UsageError(
            f"{skill.path} is too large to copy: the limit is {MAX_COPIED_FILES} files and "
            f"{MAX_COPIED_BYTES >> 20} MiB"
        )


def _overview(skill: Skill, copied: bool) -> str:
    names = [path for path, _ in _bundled(skill)]
    if not names:
        return skill.instructions
    heading = "Files of this skill, which open_skill reads when given `file`"
    if copied:
        heading += f". They are also in the workspace, under skills/{skill.name}/"
    lines = [skill.instructions, "", f"{heading}:", *names[:MAX_LISTED]]
    if len(names) > MAX_LISTED:
        lines.append("[There are more. Give a folder, or '.', as `file` to list its files.]")
    return "\n".join(lines)


def _text_of(skill: Skill, file: str) -> str:
    if skill.folder.is_folder(file):
        names = [path for path, _ in _bundled(skill, file)]
        if len(names) > MAX_COPIED_FILES:
            names[-1] = "[There are more. List a folder further down.]"
        return "\n".join(names) or "There are no files here."
    # A skill's HTML is a template to fill in, so it is given as written.
    as_written = file.lower().endswith((".html", ".htm"))
    return to_text(skill.folder.read(file), "" if as_written else file)
