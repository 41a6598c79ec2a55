"""Opens a URL as text."""

from dataclasses import dataclass

from yarl import URL

from agent_runtime.support.phrases import one_line
from agent_runtime_tools.conversion import ConversionError, Converted, DownloadJob
from agent_runtime_tools.conversion.pool import convert_async
from agent_runtime_tools.web.failures import Failure
from agent_runtime_tools.web.fetching import Download, Fetcher
from agent_runtime_tools.web.urls import parse_url

MAX_FORWARDS = 3

_TOO_MANY_FORWARDS = f"its pages forward to one another more than {MAX_FORWARDS} times"


@dataclass(frozen=True)
class Document:
    url: URL
    title: str
    text: str


async def open_document(fetcher: Fetcher, url: URL) -> Document:
    """Downloads and reads it. A page that only sends a browser on is followed, as a redirect is."""
    for _ in range(MAX_FORWARDS + 1):
        download = await fetcher.fetch(url)
        converted = await read(download, fetcher.timeout)
        if not converted.forwards_to:
            return Document(download.url, one_line(converted.title, 200), converted.text)
        url = parse_url(converted.forwards_to)
    raise Failure(_TOO_MANY_FORWARDS)


async def open_file(fetcher: Fetcher, url: URL) -> Download:
    """Its bytes. A page is read first, as it may be a check for robots, or forward to the file."""
    for _ in range(MAX_FORWARDS + 1):
        download = await fetcher.fetch(url)
        if not download.body:
            raise Failure("the server sent an empty file", passing=True)
        is_page = "html" in download.content_type.lower() and download.body.lstrip()[:1] == b"<"
        if not (is_page and (onward := (await read(download, fetcher.timeout)).forwards_to)):
            return download
        url = parse_url(onward)
    raise Failure(_TOO_MANY_FORWARDS)


async def read(download: Download, seconds: float) -> Converted:
    job = DownloadJob(download.body, str(download.url), download.content_type)
    try:
        return await convert_async(job, seconds)
    except ConversionError as error:
        raise Failure(str(error), passing=error.passing) from None
