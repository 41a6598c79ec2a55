"""The program that turns downloads into text. It runs as a script, so that it need not import the runtime."""

import contextlib
import faulthandler
import json
import os
import pickle
import sys

MAX_CHARS = 2_000_000
MAX_MEMORY = 2 * 2**30


class Unreadable(Exception):
    pass


def convert(url: str, content_type: str, body: bytes) -> tuple[str, str]:
    """The title and the text. Servers mislabel files, so the first bytes count too."""
    from w3lib.encoding import html_to_unicode

    media_type = content_type.partition(";")[0].strip().lower()
    if body[:1024].lstrip().startswith(b"%PDF-"):
        return _from_pdf(body)
    text = html_to_unicode(content_type, body)[1]
    if "\0" in text[:2048]:
        raise Unreadable(f"it is a binary file ({media_type or 'of no stated type'}), not HTML, PDF or text")
    looks_like_html = text[:1024].lstrip().lower().startswith(("<!doctype html", "<html"))
    if "html" in media_type or (looks_like_html and media_type != "text/plain"):
        return _from_html(text, url)
    return "", text


def _from_html(html: str, url: str) -> tuple[str, str]:
    import trafilatura

    tree = trafilatura.load_html(html if "<html" in html[:4096].lower() else f"<html>{html}</html>")
    if tree is None:
        return "", ""
    title = tree.findtext(".//title") or ""
    tree.make_links_absolute(url, handle_failures="discard")
    text = trafilatura.extract(tree, url=url, output_format="markdown", include_links=True, favor_recall=True)
    return title, text or trafilatura.html2txt(tree)


def _from_pdf(body: bytes) -> tuple[str, str]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(body)
    except pypdfium2.PdfiumError:
        raise Unreadable("the PDF is damaged or needs a password") from None
    with contextlib.closing(document):
        sections, size = [], 0
        for number, page in enumerate(document, 1):
            with contextlib.closing(page):
                text = page.get_textpage().get_text_bounded()
            # PDFium marks a word that is hyphenated across lines with a control character.
            if text := text.replace("\r\n", "\n").replace("\x02", "-").strip():
                sections.append(f"## PDF page {number}\n\n{text}")
            if (size := size + len(text)) > MAX_CHARS:
                break
        return document.get_metadata_value("Title"), "\n\n".join(sections)


def _answer(url: str, content_type: str, body: bytes) -> dict[str, str]:
    try:
        title, text = convert(url, content_type, body)
    except Unreadable as error:
        return {"error": str(error)}
    if not (text := text.strip()):
        return {"error": "it has no text; it may be a scan, or need JavaScript"}
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n\n[The document is cut here, after {MAX_CHARS:,} characters.]"
    return {"title": title, "text": text}


def serve() -> None:
    """Answers each pickled job with a line of JSON, until the parent is gone."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a library that prints must not corrupt a reply
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        seconds, *job = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(seconds, exit=True)  # ends the process even inside C code
        reply = _answer(*job)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
