"""Images as an `images` column, with files beside the rows."""

import hashlib
import json

import pytest

from agent_runtime.errors import AgentRuntimeError, UsageError
from agent_runtime.messages import Image, Message, Text
from agent_runtime.training import export_run
from tests.conftest import needs_module
from tests.support.pictures import SEEN, colour_of, illustrated, picture
from tests.support.stored_runs import Exported, read, reply, stored, user

FORMATS = ["sharegpt", "swift", "verl", "trl-vision"]


def export(run, format, folder="data", **options):
    if format == "verl":
        needs_module("pyarrow")
    out = run.with_name(folder) / ("train.parquet" if format == "verl" else "train.jsonl")
    return out, export_run(run, out=out, format=format, **{"images": True} | options)


def rows_of(file):
    if file.suffix == ".jsonl":
        return read(file)
    import pyarrow.parquet

    rows = pyarrow.parquet.read_table(file).to_pylist()
    return [row | {"images": [each["image"] for each in row["images"]]} for row in rows]


def marks_in(row):
    text = json.dumps(row.get("messages") or row["conversations"])
    return text.count("<image>") + text.count('"type": "image"')


def coloured(number):
    return [user((Text(f"Q{number}"), picture((number, 0, 1)))), reply("A")]


def contents(folder):
    return {
        file.relative_to(folder): file.is_file() and file.read_bytes() for file in folder.rglob("*")
    }


@pytest.mark.parametrize("dialect", [None, "hermes"])
@pytest.mark.parametrize("format", FORMATS)
def test_each_mark_has_its_file(tmp_path, format, dialect):
    run = stored(tmp_path, [user(), reply("A")], illustrated())
    out, _ = export(run, format, dialect=dialect)
    plain, row = rows_of(out)
    assert (plain["images"], marks_in(plain)) == ([], 0)
    assert [colour_of(out.parent / path) for path in row["images"]] == SEEN
    assert marks_in(row) == len(SEEN)
    files = list(out.with_name(f"{out.name}.images").iterdir())
    assert len(files) == 3
    assert all(hashlib.sha256(file.read_bytes()).hexdigest()[:32] == file.stem for file in files)


def test_marks_stand_where_the_images_did(tmp_path):
    [row] = Exported(stored(tmp_path, illustrated()), "swift", images=True).rows
    shown = [m["content"] for m in row["messages"] if m["role"] in ("user", "tool_response")]
    assert shown == [
        "Compare<image>with others.",
        "first<image>",
        "<image>second",
        "<image>And this?",
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_literal_mark_shifts_no_image(tmp_path, format):
    text_only = [user(), reply("Use <image>.")]
    run = stored(tmp_path, illustrated("an <image> tag"), text_only, illustrated())
    out, report = export(run, format)
    assert (report["refused"], len(rows_of(out))) == ({"control token": 2}, 1)
    out, _ = export(run, format, escape_control_tokens=True)
    assert [(marks_in(row), len(row["images"])) for row in rows_of(out)] == [(4, 4), (0, 0), (4, 4)]


def test_without_the_option_rows_are_text_and_keep_a_literal_mark(tmp_path):
    exported = Exported(stored(tmp_path, illustrated(), [user("<image>"), reply("A")]), "swift")
    assert "--images" in exported.left_out["e0"]["detail"]
    [row] = exported.rows
    assert "images" not in row and row["messages"][0]["content"] == "<image>"


@pytest.mark.parametrize(
    ("role", "url", "cause"),
    [
        ("user", "https://a.test/a.png", "only the address"),
        ("user", "data:image/png;base64,a", "not valid base64"),
        ("user", "data:image/gif;base64,R0lGODlh....", "not valid base64"),
        ("user", "data:image/svg+xml;base64,PHN2Zy8+", "no PNG"),
        ("system", "data:image/gif;base64,R0lGODlh", "is the system's"),
    ],
)
def test_an_image_that_cannot_be_a_file_is_refused(tmp_path, role, url, cause):
    steps = [Message(role, (Text("See"), Image(url))), reply("A")]
    assert cause in Exported(stored(tmp_path, steps), "trl-vision").left_out["e0"]["detail"]


@pytest.mark.parametrize("rest", ["++//", "--__", "%2B%2B%2F%2F", "\r\n++//\r\n"])
def test_each_spelling_of_base64_gives_the_same_file(tmp_path, rest):
    image = Image(f"data:image/gif;base64,R0lGODlh{rest}")
    out, _ = export(stored(tmp_path, [user((Text("See"), image)), reply("A")]), "trl-vision")
    [path] = read(out)[0]["images"]
    assert (out.parent / path).read_bytes() == b"GIF89a\xfb\xef\xff"


@pytest.mark.parametrize("format", ["sharegpt", "verl"])
def test_splits_shuffles_and_caps_keep_rows_and_files_together(tmp_path, format):
    run = stored(tmp_path, *map(coloured, range(12)))
    out, _ = export(run, format, validation=0.4, shuffle=True, cap=8)
    train, validation = rows_of(out), rows_of(out.with_stem("train.validation"))
    assert train and validation
    for row in train + validation:
        [path] = row["images"]
        assert colour_of(out.parent / path) == (int(row["episode"][1:]), 0, 1)
    assert len(list(out.with_name(f"{out.name}.images").iterdir())) == 8


def test_an_aborted_export_changes_nothing_and_a_later_one_leaves_no_stale_file(tmp_path):
    run = stored(tmp_path, *map(coloured, range(3)), [user(), reply("A")])
    out, _ = export(run, "swift", filter=lambda episode: episode.id == "e2")
    before = contents(out.parent)
    with pytest.raises(AgentRuntimeError, match="e2"):
        export(run, "swift", filter=lambda episode: episode.id != "e2" or 1 / 0)
    assert contents(out.parent) == before

    killed = out.with_name(".train.jsonl.images.77.partial")
    killed.mkdir()
    (killed / "left.png").touch()
    export(run, "swift", filter=lambda episode: episode.id == "e0")
    assert [colour_of(file) for file in out.parent.rglob("*.png")] == [(0, 0, 1)]
    export(run, "swift", images=False)
    assert not any(path.is_dir() for path in out.parent.iterdir())


def test_a_folder_of_the_users_is_never_replaced(tmp_path):
    own = tmp_path / "data" / "train.jsonl.images"
    own.mkdir(parents=True)
    run = stored(tmp_path, coloured(1), [user(), reply("A")])
    export(run, "swift", images=False)
    with pytest.raises(UsageError, match="not written by an export"):
        export(run, "swift")
    assert own.is_dir()


def test_the_provenance_file_makes_the_same_files_again(tmp_path):
    out, _ = export(stored(tmp_path, illustrated()), "sharegpt")
    recipe = f"{out}.provenance.json"
    export_run(recipe=recipe, out=tmp_path / "again" / out.name)
    folders = [tmp_path / name / "train.jsonl.images" for name in ("data", "again")]
    assert contents(folders[0]) == contents(folders[1]) != {}
    with pytest.raises(AgentRuntimeError, match="the name of --out"):
        export_run(recipe=recipe, out=tmp_path / "again" / "other.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_the_folder_loads_with_datasets(tmp_path, monkeypatch, format):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    needs_module("datasets")
    import datasets

    out, _ = export(stored(tmp_path, [user(), reply("A")], illustrated()), format, card=True)
    loaded = datasets.load_dataset(str(out.parent), cache_dir=tmp_path / "cache")["train"]
    paths = [each["image"] if format == "verl" else each for each in loaded[1]["images"]]
    assert [colour_of(out.parent / path) for path in paths] == SEEN
    assert (len(loaded), loaded[0]["images"], marks_in(loaded[1])) == (2, [], 4)
