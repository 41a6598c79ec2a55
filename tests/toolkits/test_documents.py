import io
import json
import sys
import zipfile

import pytest

from agent_runtime import ToolError, ToolUnavailableError
from agent_runtime_tools import documents
from agent_runtime_tools.conversion import pool
from agent_runtime_tools.documents import DocumentError, read_bytes, to_text
from agent_runtime_tools.paging import page_of, split_pages
from tests.support.sample_documents import TIDE_PDF, pdf_file, word_file


@pytest.mark.parametrize(
    "text", ["", "x" * 1001, "Some words. " * 90, "一句话。" * 200, "line\n\n" * 150]
)
def test_pages_are_bounded_and_join_to_the_text(text):
    pages = split_pages(text, 100)
    assert "".join(pages) == text
    assert all(75 <= len(page) <= 100 for page in pages[:-1])
    assert len(pages[-1]) <= 100


def test_a_page_ends_between_words_and_says_how_to_go_on():
    text = "seaweed " * 20
    assert page_of(text, 1, 100) == "seaweed " * 12 + "\n[Page 1 of 2. Ask for page 2 to read on.]"
    assert page_of(text, 2, 100) == "seaweed " * 8 + "\n[Page 2 of 2.]"
    for page in (0, -1, 3):
        with pytest.raises(ToolError, match="use 1 to 2"):
            page_of(text, page, 100)


@pytest.mark.parametrize(
    ("opening", "head", "row"),
    [
        ("", "site,count", 'x,"1,5"'),
        ("## Sheet\n", "site;count", "x;1"),
        ("", "site;count", "x;1,5"),
        ("Some words, first.\n\n", "| site | count |", "| x \\| y | 1 |"),
    ],
)
def test_a_later_page_repeats_the_first_row_of_its_table(opening, head, row):
    text = f"{opening}{head}\n" + f"{row}\n" * 60 + "\n" + "Words, and more words. " * 20
    assert page_of(text, 3, 100).startswith(f"[The table goes on. It begins: {head}]\n{row}\n")
    assert "table goes on" not in page_of(text, len(split_pages(text, 100)), 100)


ROWS = "north,14,deep\n" * 20


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("opening", "head"),
    [
        ("Lakes,,\nsite,count,note\n", "Lakes,, ⏎ site,count,note"),
        ("Lakes,,\n,,\nsite,count,note\n", "site,count,note"),
        ("sep=,\nsite,count,note\n", "sep=, ⏎ site,count,note"),
        ("Made:,today\nsite,count,note\n", "Made:,today ⏎ site,count,note"),
        ("Place,Found,\nsite,count,note\n", "Place,Found, ⏎ site,count,note"),
        (",count,note\n", ",count,note ⏎ north,14,deep"),
        (f"site,count,note\n{ROWS}\n", "site,count,note"),
        ("site,count,note\nsouth,3,cold\n,,\nwest,4,\n  \n", "site,count,note"),
        (f"site,count,note\n{ROWS}\nriver,length,note\n", "river,length,note"),
        (f"site,2020,note\n{ROWS},,\nriver,2021,note\n", "river,2021,note"),
    ],
)
def test_the_header_is_repeated_from_tables_as_people_save_them(opening, head, line_end):
    text = (opening + ROWS * 2).replace("\n", line_end)
    last = page_of(text, len(split_pages(text, 150)), 150)
    assert last.startswith(f"[The table goes on. It begins: {head}]\nnorth,14")


@pytest.mark.parametrize("line", ["A line of prose", '{"a": 1, "b": 2}'])
def test_other_lines_are_no_table(line):
    assert page_of(f"{line}\n" * 30, 2, 100).startswith(line)


@pytest.mark.parametrize(
    ("written", "named"),
    [
        *((unicode, None) for unicode in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        ("utf-8-sig", "utf-8"),
        ("iso2022_jp", "iso2022_jp"),
        ("gb18030", "gb18030"),
    ],
)
def test_text_and_csv_are_given_as_written(written, named):
    assert to_text("id;城市;007\r\n".encode(written), "a.csv", named) == "id;城市;007\r\n"


@pytest.mark.parametrize(
    ("page", "written", "named"),
    [
        ("<meta charset='koi8-r'><p>Маяк", "koi8-r", None),
        ("<meta charset='koi8-r'><p>Маяк", "utf-8-sig", None),
        ("<meta charset='utf-8'><p>Маяк", "cp1251", "cp1251"),
    ],
)
def test_a_page_may_declare_its_encoding(page, written, named):
    assert to_text(page.encode(written), "a.html", named) == "Маяк"


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"caf\xe9", "a.txt", "name its encoding"),
        (b"<p>caf\xe9", "a.html", "name its encoding"),
        (b"PK\3\4\0\0", "a.txt", "neither text"),
    ],
)
def test_other_bytes_are_refused_and_not_guessed_at(data, name, message):
    with pytest.raises(DocumentError, match=message):
        to_text(data, name)


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "a\0"])
def test_an_encoding_must_be_one_of_text(encoding):
    with pytest.raises(DocumentError, match="unknown encoding"):
        to_text(b"text", "a.txt", encoding)


def test_a_large_file_is_refused(monkeypatch):
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 2**20)
    assert len(read_bytes(io.BytesIO(bytes(2**20)))) == 2**20
    with pytest.raises(DocumentError, match="limit of 1 MiB"):
        read_bytes(io.BytesIO(bytes(2**20 + 1)))


def test_the_suffix_chooses_the_reader():
    assert to_text(word_file("<w:p><w:r><w:t>Tides</w:t></w:r></w:p>"), "Report.DOCX") == "Tides"
    assert to_text(TIDE_PDF, "a.pdf") == "High tide is at noon."


def test_a_notebook_gives_its_text_code_and_outputs():
    table = {"text/plain": "cut", "text/html": ["<table><tr><th>a<th>b", "<tr><td>1<td>2</table>"]}
    outputs = [
        {"output_type": "stream", "text": ["212\n"]},
        {"output_type": "execute_result", "data": table},
        {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
        {"output_type": "error", "traceback": ["\x1b[0;31mKeyError\x1b[0m: 'x'"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Zürich\n", "![map](data:image/png;base64,AAAA)"]},
        {"cell_type": "code", "source": "depth()", "outputs": outputs},
    ]
    notebook = {"cells": cells, "metadata": {"language_info": {"name": "python"}}}
    assert to_text(json.dumps(notebook).encode(), "a.ipynb").split("\n\n") == [
        "# Zürich\n![map](embedded)",
        "```python\ndepth()\n```",
        "Output:\n```\n212\n```",
        "Output:\n| a | b |\n| --- | --- |\n| 1 | 2 |",
        "Output:\n[Image: <Figure>]",
        "Output:\n```\nKeyError: 'x'\n```",
    ]


def test_a_page_that_closes_no_tag_is_read_whole():
    assert to_text(b"<font><span>word " * 1000, "a.html").split() == ["word"] * 1000


def test_html_loses_its_scripts_and_fetches_nothing(server):
    page = "<title>Café</title><body><script>secret()</script><p>Open <b>daily</b>"
    page += f"<img src='{server.url}'>"
    text = to_text(page.encode(), "a.html")
    assert text == "# Café\n\nOpen **daily**"
    assert not server.requests


@pytest.mark.parametrize("suffix", [".docx", ".xlsx", ".xls", ".pptx", ".ipynb"])
def test_a_damaged_document_is_named_as_such(suffix):
    with pytest.raises(DocumentError, match=f"cannot be read as {suffix}"):
        to_text(b"not a document", f"a{suffix}")


def test_a_pdf_of_pictures_says_that_it_has_no_text():
    with pytest.raises(DocumentError, match="holds no text"):
        to_text(pdf_file(b"0 0 100 100 re f"), "scan.pdf")


def test_a_zip_bomb_is_refused_unopened():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "x")
        archive.infolist()[0].file_size = 2**30
    with pytest.raises(DocumentError, match="unpacks to more than 256 MiB"):
        to_text(file.getvalue(), "a.docx")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
def test_running_out_of_memory_spoils_only_that_document(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pool, "MAX_MEMORY_BYTES", 2**20)
        with pytest.raises(DocumentError, match="too much memory"):
            to_text(b" " * 2**25, "bomb.html")
        with pytest.raises(DocumentError, match=r"too much memory|crashed"):  # PDFium aborts
            to_text(pdf_file(b" " * 2**25), "bomb.pdf")
    assert to_text(TIDE_PDF, "a.pdf") == "High tide is at noon."


@pytest.mark.slow
def test_a_slow_conversion_is_ended(monkeypatch):
    monkeypatch.setattr(documents, "MAX_SECONDS", 0.2)
    with pytest.raises(DocumentError, match=r"more than 0\.2 s"):
        to_text(b"<p>Slow</p>" * 2**20, "slow.html")


def test_a_converter_that_cannot_start_is_an_outage(monkeypatch):
    monkeypatch.setattr(pool, "_POOL", pool.ChildPool("unused"))
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with pytest.raises(ToolUnavailableError, match="could not start"):
        to_text(TIDE_PDF, "a.pdf")
