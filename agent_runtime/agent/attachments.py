"""The files that a task brings into its workspace."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, Text, well_formed

MAX_ATTACHMENT_BYTES = 2**30
MAX_ATTACHMENTS = 100_000  # files, for one episode
MAX_NAMED = 100  # of them, in the prompt


class Attachment(NamedTuple):
    source: Path
    place: Path  # in the workspace


def find_attachments(paths: Sequence[str | Path], base: Path = Path()) -> list[Attachment]:
    """Each file that the paths name, which start from `base`. A folder stands for its files."""
    attachments: dict[Path, Attachment] = {}
    for given in _placed([Path(path) for path in paths], base):
        for attachment in _files_of(given):
            _check(attachment.source)
            if attachments.setdefault(attachment.place, attachment) != attachment:
                raise UsageError(f"two attachments are named {str(attachment.place)!r}; rename one")
            if len(attachments) > MAX_ATTACHMENTS:
                raise UsageError(f"more than {MAX_ATTACHMENTS:,} files are attached")
    return list(attachments.values())


def _placed(paths: list[Path], base: Path) -> Iterator[Attachment]:
    """A path below `base` keeps its folders. Others keep those that lie between them."""
    sources = {path: Path(os.path.abspath(base / path)) for path in paths}
    elsewhere = [path for path in paths if path.is_absolute() or ".." in path.parts]
    parents = [sources[path].parent for path in elsewhere]
    top = Path(os.path.commonpath(parents or [base]))
    are_unrelated = top == top.parent or Path.home().is_relative_to(top)
    for path, source in sources.items():
        if path not in elsewhere:
            yield Attachment(source, path)
        elif are_unrelated:
            yield Attachment(source, Path(source.name))
        else:
            yield Attachment(source, source.relative_to(top))


def _files_of(given: Attachment) -> Iterator[Attachment]:
    folder = given.source
    if not folder.is_dir():
        yield given
        return
    for path in sorted(folder.rglob("*")):
        # A link could bring in any file of the machine, or lead round in a circle.
        if path.is_symlink() and (path.is_dir() or not _leads_into(path, folder)):
            raise UsageError(
                f"the attachment {path} links to a folder, or out of {folder}; "
                "attach its target instead"
            )
        if not path.is_dir():
            yield Attachment(path, given.place / path.relative_to(folder))


def _leads_into(link: Path, folder: Path) -> bool:
    return link.resolve().is_relative_to(folder.resolve())


def _check(source: Path) -> None:
    if not source.is_file():
        raise UsageError(f"the attachment {source} is not a file or a folder")
    if source.stat().st_size > MAX_ATTACHMENT_BYTES:
        raise UsageError(f"the attachment {source} is larger than {MAX_ATTACHMENT_BYTES >> 30} GiB")


def copy_attachments(attachments: Sequence[Attachment], workspace: Path) -> None:
    for source, place in attachments:
        # Earlier code may have left a link in the place of the file, or of a folder above it.
        for folder in reversed(place.parents[:-1]):
            if (workspace / folder).is_symlink():
                (workspace / folder).unlink()
        copy = workspace / place
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        with source.open("rb") as original, copy.open("xb") as file:
            shutil.copyfileobj(original, file)
        # The model may edit its copy, even of a file that is read-only.
        copy.chmod(source.stat().st_mode & 0o777 | stat.S_IWUSR)


def holds_new_work(workspace: Path, attachments: Sequence[Attachment]) -> bool:
    """Whether it has any file but unchanged copies of the attachments."""
    originals = {workspace / place: source for source, place in attachments}
    for path in workspace.rglob("*"):
        if path.is_dir():
            continue
        original = originals.get(path)
        if not (original and original.is_file() and path.is_file()):
            return True
        if not filecmp.cmp(original, path, shallow=False):
            return True
    return False


def naming_attachments(message: Message, attachments: Sequence[Attachment]) -> Message:
    listed = ", ".join(attachment.place.as_posix() for attachment in attachments[:MAX_NAMED])
    if len(attachments) > MAX_NAMED:
        listed += f" and {len(attachments) - MAX_NAMED:,} more"
    note = well_formed(f"Files in your workspace: {listed}")
    if isinstance(message.content, str):
        return replace(message, content=f"{message.content}\n\n{note}")
    return replace(message, content=(*message.content, Text(note)))
