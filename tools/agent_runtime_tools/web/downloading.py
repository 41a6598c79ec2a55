"""The `download` tool, which saves a file from the web in the episode's workspace."""

import itertools
import mimetypes
from pathlib import Path, PurePosixPath

import msgspec
import regex
from yarl import URL

from agent_runtime import Tool, ToolContext, ToolError, tool
from agent_runtime.support.concurrency import in_thread
from agent_runtime.support.phrases import one_line
from agent_runtime_tools.documents import DocumentError
from agent_runtime_tools.files.folder import Folder, check_platform, naming
from agent_runtime_tools.web import receipts
from agent_runtime_tools.web.documents import open_file
from agent_runtime_tools.web.failures import Failure
from agent_runtime_tools.web.fetching import Download, Fetcher
from agent_runtime_tools.web.urls import parse_url

FOLDER = "downloads"
MAX_STEM_BYTES = 120

_UNSAFE = regex.compile(r"[^\p{L}\p{M}\p{N}._-]+")
_SUFFIX = regex.compile(r"(?:\.tar)?\.(?!\d+$)[a-z0-9]{1,10}$", regex.IGNORECASE)
_SCRIPTS = (".php", ".asp", ".aspx", ".ashx", ".jsp", ".cgi", ".do")  # they make a file of any type
_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    **mimetypes.MimeTypes().types_map_inv[True],  # Python's own, which are the same everywhere
    f"{_OFFICE}.spreadsheetml.sheet": [".xlsx"],
    f"{_OFFICE}.wordprocessingml.document": [".docx"],
    f"{_OFFICE}.presentationml.presentation": [".pptx"],
    "application/xml": [".xml"],
    "application/octet-stream": [""],
}


class _File(msgspec.Struct):
    url: str
    name: str
    kind: str
    body: bytes


def download_tool(fetcher: Fetcher, options: str) -> Tool:
    """`options` stands for those that decide what may be fetched."""
    check_platform("web")

    async def download(context: ToolContext, url: str) -> str:
        """Saves a file from the web in your workspace, to read or compute on with other tools.

        Args:
            url: The file's address.
        """
        try:
            asked = parse_url(url)
            # The cache keeps the file and not the result, so a hit writes the file too.
            kept = await context.through_cache(f"{options} {asked}", lambda: _fetch(fetcher, asked))
        except Failure as failure:
            raise ToolError(f"Could not download {one_line(url, 300)} - {failure}") from None
        file = msgspec.json.decode(kept, type=_File)
        path = await in_thread(_save, context.workspace, file)
        return receipts.saved(asked, parse_url(file.url), path, len(file.body), file.kind)

    return tool(download, workspace="only", sequential=True, repeatable=True, version=options)


async def _fetch(fetcher: Fetcher, url: URL) -> str:
    found = await open_file(fetcher, url)
    kind = found.content_type.partition(";")[0].strip().lower()
    if not regex.fullmatch(r"[a-z0-9.+-]{1,40}/[a-z0-9.+-]{1,100}", kind):
        kind = "application/octet-stream"
    file = _File(str(found.url), _file_name(found, kind), kind, found.body)
    return msgspec.json.encode(file).decode()


def _file_name(found: Download, kind: str) -> str:
    """One plain name, which is not hidden and which no shell needs quoted."""
    given = PurePosixPath(found.name.replace("\\", "/")).name or found.url.name
    stem, suffix = _split(_UNSAFE.sub("_", given).rstrip("._"))
    if not suffix or suffix.lower() in _SCRIPTS:
        suffix = _SUFFIXES.get(kind, [""])[0]
    stem = stem.lstrip("._-").encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return (stem or "file") + suffix


def _split(name: str) -> tuple[str, str]:
    suffix = _SUFFIX.search(name)
    return (name[: suffix.start()], suffix[0]) if suffix else (name, "")


def _save(workspace: Path, file: _File) -> str:
    """It replaces nothing: another file of the same name gets a number."""
    folder = Folder(workspace)
    stem, suffix = _split(file.name)
    numbers = itertools.count(2)
    path = f"{FOLDER}/{file.name}"
    with naming(FOLDER):
        while _holds_another(folder, path, file.body):
            path = f"{FOLDER}/{stem}-{next(numbers)}{suffix}"
        folder.write(path, file.body)
    return path


def _holds_another(folder: Folder, path: str, body: bytes) -> bool:
    try:
        return folder.read(path) != body
    except FileNotFoundError:
        return False
    except DocumentError:
        return True
