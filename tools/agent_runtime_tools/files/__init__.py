"""The `files` toolkit: list, read, write and edit the files of an episode's workspace."""

import contextlib
import hashlib
import itertools
import math
import os
import re
import stat
import sys
from pathlib import PurePosixPath

from agent_runtime import Image, Model, Tool, ToolContext, ToolError, tool
from agent_runtime.support.concurrency import in_thread
from agent_runtime_tools.documents import DocumentError, needs_conversion, to_text
from agent_runtime_tools.files.folder import Folder, check_platform, naming
from agent_runtime_tools.files.images import Picture, is_image, to_picture
from agent_runtime_tools.options import PageChars
from agent_runtime_tools.paging import PAGE_CHARS, check_page, page_of

MAX_LISTED = 200


def _relative(path: str, context: ToolContext) -> str:
    """Models repeat the absolute paths that their code printed."""
    for root in (context.workspace, "/workspace"):
        if PurePosixPath(path).is_relative_to(root):
            return str(PurePosixPath(path).relative_to(root))
    return path


def _read(path: str, context: ToolContext) -> bytes:
    return Folder(context.workspace).read(_relative(path, context))


def _text(path: str, encoding: str, context: ToolContext) -> str:
    data = _read(path, context)
    # The default stands for any Unicode, and for the charset that a page of HTML declares.
    named = None if encoding.lower() in ("", "utf-8") else encoding
    if not needs_conversion(path):
        return to_text(data, path, named)
    # The last conversion is kept, so that turning a page does not repeat it.
    key = path, encoding, hashlib.sha256(data).digest()
    last: tuple[object, str] = context.resources.get(__name__, (None, ""))
    if last[0] != key:
        last = key, to_text(data, path, named)
        context.resources[__name__] = last
    return last[1]


def _image(path: str, context: ToolContext) -> Picture:
    with naming(path):
        return to_picture(_read(path, context))


def _listed(path: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"{path}/"
    if stat.S_ISREG(status.st_mode):
        return f"{path} ({status.st_size:,} bytes)"
    return f"{path} (link or special file)"


def list_files(context: ToolContext, path: str = ".", page: int = 1) -> str:
    """Lists the files in the workspace, with their sizes.

    It holds the task's attachments and what you write, not the documents that a search finds.

    Args:
        path: A folder in the workspace.
    """
    end = max(page, 1) * MAX_LISTED
    with naming(path):
        entries = Folder(context.workspace).walk(_relative(path, context))
        found = list(itertools.islice(entries, min(end + 1, sys.maxsize)))
    check_page(page, max(1, math.ceil(len(found) / MAX_LISTED)))
    lines = sorted(_listed(*entry) for entry in found[end - MAX_LISTED : end])
    if len(found) > end:
        lines.append(f"[There are more. Ask for page {page + 1}, or list a folder further down.]")
    return "\n".join(lines) or "There are no files here."


def _text_to_change(path: str, context: ToolContext) -> str:
    """The file exactly as it is, so that writing it back changes nothing else."""
    if path.lower().endswith(".pdf"):  # some are valid UTF-8
        raise DocumentError("a PDF cannot be changed in part")
    try:
        return _read(path, context).decode()
    except UnicodeDecodeError:
        raise DocumentError("it is not UTF-8 text, so it can only be written as a whole") from None


def _write(path: str, text: str, context: ToolContext) -> int:
    data = text.encode(errors="replace")
    Folder(context.workspace).write(_relative(path, context), data)
    return len(data)


def write_file(context: ToolContext, path: str, content: str, append: bool = False) -> str:
    """Writes a text file in the workspace, replacing any of that name, and makes its folders.

    Args:
        append: Add to the end of the file instead, as for a long report. No line break is added.
    """
    with naming(path):
        earlier = ""
        if append:
            with contextlib.suppress(FileNotFoundError):
                earlier = _text_to_change(path, context)
        size = _write(path, earlier + content, context)
    if earlier:
        return f"Added to {path}, which now has {size:,} bytes."
    return f"Wrote {size:,} bytes to {path}."


def edit_file(context: ToolContext, path: str, old: str, new: str) -> str:
    """Replaces one passage of a text file in the workspace.

    Args:
        old: The passage exactly as it stands. It must occur only once.
        new: What takes its place. Leave it empty to delete the passage.
    """
    if not old:
        raise ToolError("`old` is empty. To add to the end, use write_file with append.")
    with naming(path):
        text = _text_to_change(path, context)
        if 0 < text.count("\n") == text.count("\r\n"):  # models write plain line breaks
            old, new = (re.sub("\r?\n", "\r\n", each) for each in (old, new))
        start = text.find(old)
        if start < 0:
            raise DocumentError("`old` is not in it; read the file and copy the passage exactly")
        if text.find(old, start + 1) >= 0:
            raise DocumentError("`old` is in it more than once; include more of the text around it")
        size = _write(path, text.replace(old, new), context)
    return f"Changed {path}, which now has {size:,} bytes."


def toolkit(*, image_model: Model | None = None, page_chars: PageChars = PAGE_CHARS) -> list[Tool]:
    """Gives the model `list_files`, `read_file`, `write_file` and `edit_file` in its workspace.

    Reading PDFs, Office files, HTML and images needs the `research` extra.

    Args:
        image_model: A model, or a model's name, that looks at images for an agent whose own model
            takes only text. It adds the tool `ask_about_image`, whose requests count against the
            episode's limits.
        page_chars: How many characters `read_file` returns at a time, from 100 to 90,000.
    """
    check_platform("files")

    def read_file(
        context: ToolContext, path: str, page: int = 1, encoding: str = "utf-8"
    ) -> str | list[Image | str]:
        """Reads a workspace file: text, CSV, HTML, PDF, Word, Excel, PowerPoint or an image.

        Args:
            page: Long text comes in pages. They are not the document's own.
            encoding: Of a text file that is not Unicode, e.g. cp1252 or gb18030.
        """
        if is_image(path):
            if image_model:
                raise ToolError(f"{path!r} is an image. Use ask_about_image.")
            return _image(path, context).parts()
        with naming(path):
            text = _text(path, encoding, context)
        return page_of(text, page, page_chars) or "[The file is empty.]"

    async def ask_about_image(context: ToolContext, path: str, question: str) -> str:
        """Answers a question about an image in the workspace.

        Args:
            question: It must stand alone: whoever answers sees only it and the image.
        """
        picture = await in_thread(_image, path, context)
        reply = await context.generate([question, picture.image], model=image_model)
        if not reply.text.strip():
            raise ToolError("The model that reads images gave no answer.")
        return "\n".join([reply.text, *picture.notes])

    tools = [
        tool(list_files, workspace="read", repeatable=True),
        tool(read_file, workspace="read", repeatable=True),
        tool(write_file, workspace=True, sequential=True),
        tool(edit_file, workspace=True, sequential=True),
    ]
    if image_model:
        tools.append(tool(ask_about_image, workspace="read", repeatable=True))
    return tools
