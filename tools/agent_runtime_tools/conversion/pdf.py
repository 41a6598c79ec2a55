"""Reads PDFs with PDFium. markitdown's reader is far slower, and runs the words of TeX documents together."""

import contextlib


def read_pdf(data: bytes, max_chars: int) -> tuple[str, str]:
    """The title, and the text up to the page that passes `max_chars`."""
    import pypdfium2

    with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
        sections, size = [], 0
        for number, page in enumerate(document, 1):
            with contextlib.closing(page):
                text = page.get_textpage().get_text_bounded()
            # PDFium marks a word that is hyphenated across lines with a control character.
            if text := text.replace("\r\n", "\n").replace("\x02", "-").strip():
                sections.append(f"## PDF page {number}\n\n{text}" if len(document) > 1 else text)
            if (size := size + len(text)) > max_chars:
                break
        return document.get_metadata_value("Title"), "\n\n".join(sections)
