"""Listing, phrases, paths, PDFs' pages, several corpora, encodings, sampling and updates."""

import json
import os
import pickle

import pytest

from agent_runtime import ToolError, UsageError, load_tools
from agent_runtime_tools.corpus import folders, index, progress, sample_documents, toolkit
from tests.support.corpora import folder_of, ids, jsonl, paged_pdf

pytestmark = pytest.mark.usefixtures("cache")

COMPANIES = {
    "acme/q3_results.md": b"# Overview\nRevenue was 12 million.",
    "acme-east/q3_results.md": b"# Overview\nRevenue was 3 million.",
    "globex/q3_results.md": b"# Overview\nRevenue was 70 million.",
    "globex/old/AnnualReport2019.txt": b"Revenue fell.",
    "read%20me.txt": b"Filed by company.",
}


def test_the_model_is_told_what_the_corpus_holds(tmp_path):
    search, _, _ = toolkit(path=folder_of(tmp_path, COMPANIES), description="They are reports.")
    assert search.description.startswith(
        "Searches 5 documents in acme/ (1), acme-east/ (1), globex/ (2), read%20me.txt. They are"
    )
    search, _, listing = toolkit(path=jsonl(tmp_path, [{"id": "a", "text": "kelp"}]))
    assert search.description.startswith("Searches 1 document. ")
    assert "path" not in json.dumps([search.spec.parameters, listing.spec.parameters])


def test_listing_by_folder_and_in_pages(tmp_path):
    _, _, listing = toolkit(path=folder_of(tmp_path, COMPANIES))
    assert listing().splitlines()[2:] == ["globex/ (2 documents)", "read%20me.txt"]
    assert listing("globex") == "globex/old/ (1 document)\nglobex/q3_results.md: Overview"
    assert listing("globex/q3_results.md") == "globex/q3_results.md: Overview"
    rows = [{"id": f"n{n}", "title": "Kelp", "text": "kelp " * n} for n in range(60)]
    _, _, listing = toolkit(path=jsonl(tmp_path, rows), page_chars=200)
    assert listing(2).startswith("n50: Kelp (2 pages)\nn51")
    with pytest.raises(ToolError, match="use 1 to 2"):
        listing(3)


def test_searching_within_a_path(tmp_path):
    search, _, _ = toolkit(path=folder_of(tmp_path, COMPANIES))
    for path in ["acme", "acme/", "./acme", "/corpus/acme/", " acme/*", "acme/q3_results.md"]:
        assert ids(search("revenue", path=path)) == ["acme/q3_results.md"]
    for path in ["", ".", "/", "*", "/corpus"]:
        assert len(ids(search("revenue", path=path))) == 4
    assert search("company", path="acme").startswith("No document matches in acme.")
    with pytest.raises(ToolError, match=r"no folder or document 'acm'.*globex/"):
        search("revenue", path="acm")


def test_the_words_of_a_path_are_searched(tmp_path):
    search, _, _ = toolkit(path=folder_of(tmp_path, COMPANIES))
    assert "70 million" in search("globex revenue million", 1)
    assert len(ids(search("q3 results"))) == 3
    for query in ["annual report", "2019", "AnnualReport2019"]:
        assert ids(search(query)) == ["globex/old/AnnualReport2019.txt"]
    assert ids(search("me")) == ["read%20me.txt"]
    search, _, _ = toolkit(path=jsonl(tmp_path, [{"id": "wiki/Sea_otter", "text": "It swims."}]))
    assert ids(search("otter")) == ["wiki/Sea_otter"]


def test_escaped_letters_are_found_and_shown(tmp_path):
    value = {"name": "青海湖 Zürichsee 𠮷", "note": "deep\nnarwhal\tkelp", "path": "C:\\u00e9"}
    files = {"a.json": json.dumps(value).encode(), "b.xml": b"<a>M&#252;ritz &#60;</a>"}
    search, read, _ = toolkit(path=folder_of(tmp_path, files))
    for query in ["青海湖", "Zürichsee", "𠮷", "narwhal", "kelp", '"deep narwhal"']:
        assert search(query).startswith("id: a.json")
    assert read("a.json").endswith(json.dumps(value, ensure_ascii=False))
    assert search("Müritz").endswith("<a>Müritz &#60;</a>")


def test_a_phrase_needs_its_words_in_order(tmp_path):
    texts = ["Not to be, or to be.", "To be, or\nNOT to be!", "Net revenues rose.", "Net revenue"]
    texts += ["长城很长", "城长"]
    search, _, _ = toolkit(
        path=jsonl(tmp_path, [{"id": n, "text": t} for n, t in enumerate(texts)])
    )
    found = {'"to be or not to be"': ["1"], "“net revenue”": ["3"], "「长城」": ["4"]}
    assert {query: ids(search(query)) for query in found} == found
    assert search('"revenue net"').startswith("These do not have the exact words")
    exact, near = search('"net revenue" rose').split("These do not have the exact words")
    assert (ids(exact), ids(near)) == (["3"], ["2"])
    assert ids(search('Which "net revenue" rose?')) == ["2", "3"]


def test_a_phrase_is_found_once_wherever_the_pages_break(tmp_path):
    rows = [
        {"id": n, "text": "calm " * n + f"the white whale{n} dived " + "calm " * 30}
        for n in range(15, 23)
    ]
    search, _, _ = toolkit(path=jsonl(tmp_path, rows), page_chars=100)
    for n in range(15, 23):
        [hit] = search(f'"the white whale{n} dived"').split("\n\n")
        assert f"page: {1 if n < 20 else 2} of" in hit


def test_one_document_does_not_take_all_the_hits(tmp_path):
    files = {f"{name}.txt": b"kelp kelp kelp. " * 200 for name in "ab"}
    files["c.txt"] = b"Some kelp, among many other things that grow in the sea."
    search, _, _ = toolkit(path=folder_of(tmp_path, files), page_chars=100)
    assert sorted(ids(search("kelp"))) == ["a.txt", "a.txt", "b.txt", "b.txt", "c.txt"]
    assert ids(search("kelp", path="b.txt")) == ["b.txt"] * 5


def test_a_hit_names_the_page_of_the_pdf_and_its_printed_label(tmp_path):
    pdf = paged_pdf(["Preface on gulls.", "Contents.", "The narwhal dives.", "Kelp grows."])
    search, read, _ = toolkit(path=folder_of(tmp_path, {"book.pdf": pdf}))
    assert search("gulls").endswith("\npdf page: 1 (printed as i)\nPreface on gulls. …")
    assert search("narwhal").endswith("\npdf page: 3 (printed as 1)\n… The narwhal dives. …")
    assert search("kelp").endswith("\npdf page: 4\n… Kelp grows.")
    assert "\npdf pages: 1 (printed as i) to 4\n\n" in read("book.pdf")
    search, _, _ = toolkit(path=tmp_path / "documents", page_chars=100)
    assert "\npage: 2 of 2\npdf page: 4\n" in search("kelp")


def test_two_corpora_are_searched_together(tmp_path):
    rows = jsonl(tmp_path, [{"id": "a.txt", "text": "kelp in rows"}])
    folder = folder_of(tmp_path, {"a.txt": b"kelp in files"})
    search, read, _ = pickle.loads(pickle.dumps(load_tools("corpus", path=[rows, folder])))
    assert sorted(ids(search("kelp"))) == ["corpus/a.txt", "documents/a.txt"]
    assert ids(search("kelp", path="corpus")) == ["corpus/a.txt"]
    assert read("documents/a.txt").endswith("kelp in files")
    assert search.reveals(rows) and search.reveals(folder / "a.txt")
    namesakes = [folder_of(tmp_path / year, {"a.txt": b"kelp"}) for year in ("2023", "2024")]
    found = ids(toolkit(path=namesakes)[0]("kelp"))
    assert found == ["2023/documents/a.txt", "2024/documents/a.txt"]
    with pytest.raises(UsageError, match="is part of the corpus"):
        toolkit(path=[tmp_path / "2023", namesakes[0]])


def test_an_encoding_is_only_for_files_that_show_none(tmp_path):
    files = {f"{name}.txt": "café".encode(name) for name in ("utf-8", "utf-16", "cp1252")}
    files["page.html"] = '<meta charset="koi8-r"><p>кафе'.encode("koi8-r")
    _, read, _ = toolkit(path=folder_of(tmp_path, files), encoding="cp1252")
    assert [read(name).split()[-1] for name in files] == ["café"] * 3 + ["кафе"]
    (rows := tmp_path / "rows.jsonl").write_bytes('{"id": "a", "text": "café"}'.encode())
    _, read, _ = toolkit(path=[tmp_path / "documents", rows], encoding="cp1252")
    assert read("rows/a").endswith("café") and read("documents/cp1252.txt").endswith("café")


def test_iso_2022_does_not_pass_for_unicode(tmp_path):
    folder = folder_of(tmp_path, {"mail.eml": "喫茶".encode("iso2022_jp")})
    with pytest.raises(UsageError, match=r"mail\.eml: .*iso2022_jp"):
        toolkit(path=folder)
    assert toolkit(path=folder, encoding="iso2022_jp")[1]("mail.eml").endswith("喫茶")


def test_a_sample_follows_its_seed_and_not_the_order_of_the_rows(tmp_path):
    rows = [{"id": f"n{n}", "title": f"T{n}", "text": "kelp " * 2000 + str(n)} for n in range(12)]
    path = jsonl(tmp_path, rows)
    everything = sample_documents(str(path), 100, seed=1)
    assert sorted(everything) == sorted(tuple(row.values()) for row in rows)
    assert sample_documents(path, 4, seed=2) != everything[:4]
    assert sample_documents(jsonl(tmp_path, rows[::-1]), 4, seed=1) == everything[:4]
    folder = folder_of(tmp_path, {"a.md": b"# A", "b.md": b"b", ".c": b"c"})
    assert sample_documents(folder, 9, exclude="b.md") == [("a.md", "A", "# A")]
    with pytest.raises(UsageError, match="count must be 0 or more"):
        sample_documents(path, -1)


def test_only_new_and_changed_files_are_read_even_after_an_interruption(tmp_path, monkeypatch):
    folder = folder_of(tmp_path, {f"{name}.txt": b"kelp" for name in "abcd"})
    read, to_text = [], folders.to_text

    def reading(data, name, encoding=None):
        read.append(name[0])
        if read == list("abc"):
            raise KeyboardInterrupt
        return to_text(data, name, encoding)

    monkeypatch.setattr(folders, "to_text", reading)
    with pytest.raises(KeyboardInterrupt):
        toolkit(path=folder)
    toolkit(path=folder)
    os.remove(folder / "a.txt")
    folder_of(tmp_path, {"b.txt": b"otter", "e.txt": b"kelp"})
    assert ids(toolkit(path=folder)[0]("kelp")) == ["c.txt", "d.txt", "e.txt"]
    assert "".join(read) == "abc" + "cd" + "be"


def test_an_interrupted_build_goes_on_and_shows_its_progress(tmp_path, monkeypatch, capsys):
    path = jsonl(tmp_path, [{"id": n, "text": "kelp"} for n in range(5)])
    added, entry = [], index._entry

    def adding(page, *rest):
        added.append(page.id)
        if added == list("0123"):
            raise KeyboardInterrupt
        return entry(page, *rest)

    monkeypatch.setattr(index, "_entry", adding)
    monkeypatch.setattr(index, "COMMIT_CHARS", 8)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        toolkit(path=path)
    assert ids(toolkit(path=path)[0]("kelp")) == list("01234")
    assert "".join(added) == "0123" + "234"
    assert capsys.readouterr().err.endswith("Indexing: 5 documents\n")


def test_documents_added_at_the_end_join_the_index_as_it_is(tmp_path, monkeypatch):
    rows = [{"id": n, "text": "kelp " * (n % 2 + 1)} for n in range(6)]
    before, _, _ = toolkit(path=jsonl(tmp_path, rows[:4]))
    added, entry = [], index._entry
    monkeypatch.setattr(index, "_entry", lambda *page: added.append(page[0].id) or entry(*page))
    after, read, _ = toolkit(path=jsonl(tmp_path, rows))
    assert added == ["4", "5"]
    assert (ids(before("kelp", 9)), ids(after("kelp", 9))) == (list("1302"), list("135024"))
    assert read("5").startswith("id: 5")


def test_ids_that_are_addresses_can_be_browsed(tmp_path):
    urls = ["https://a.org/x", "https://a.org/y/z", "https://b.org/"]
    search, _, listing = toolkit(path=jsonl(tmp_path, [{"id": u, "text": "kelp"} for u in urls]))
    assert "in https://a.org/ (2), https://b.org/ (1)." in search.description
    assert listing("https://a.org/") == "https://a.org/y/ (1 document)\nhttps://a.org/x"
    assert listing("https://b.org/") == "https://b.org/"
    assert ids(search("kelp", path="https://a.org/")) == urls[:2]


def test_a_link_does_not_lead_around_exclude(tmp_path):
    targets = ["key.csv", "old/a.txt", ".annex/b.txt"]
    folder = folder_of(tmp_path, dict.fromkeys(targets, b"kelp"))
    for number, target in enumerate(targets):
        (folder / f"{number}.txt").symlink_to(target)
    assert ids(toolkit(path=folder, exclude=["*.csv", "old"])[0]("kelp")) == ["2.txt"]
