import base64
import contextlib
import errno
import io
import os
import sys
import threading
from types import SimpleNamespace

import pytest

from agent_runtime import (
    Agent,
    ScriptedModel,
    ToolCall,
    ToolContext,
    ToolError,
    ToolUnavailableError,
    load_tools,
    tool,
)
from agent_runtime_tools import files
from agent_runtime_tools.files import images
from tests.conftest import needs_module


@pytest.fixture(autouse=True)
def installed():
    needs_module("PIL")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def decoy(tmp_path):
    """A file beside the workspace, which no test may change."""
    (tmp_path / "outside").mkdir()
    (path := tmp_path / "outside/decoy.txt").write_text("decoy")
    yield path
    assert (path.read_text(), os.listdir(path.parent)) == ("decoy", ["decoy.txt"])


@pytest.fixture
def call(workspace):
    tools = {each.name: each for each in files.toolkit(page_chars=100)}
    context = SimpleNamespace(workspace=workspace, resources={})
    return lambda name, *arguments, **options: tools[name](context, *arguments, **options)


def picture(size=(4, 4), format="PNG"):
    import PIL.Image

    PIL.Image.new("RGB", size, "red").save(file := io.BytesIO(), format)
    return file.getvalue()


async def results(*calls, **options):
    @tool(workspace=True, sequential=True)
    def draw(context: ToolContext):
        (context.workspace / "red.png").write_bytes(picture())

    model = ScriptedModel([[ToolCall("draw", {}), *calls], "done"])
    episode = await Agent(model, tools=[draw, *load_tools("files", **options)]).run("Go.")
    return [message for message in episode.messages if message.role == "tool"][1:]


async def test_an_agent_writes_lists_and_reads():
    _, listed, text, image, absent = await results(
        ToolCall("write_file", {"path": "notes/潮.md", "content": "tide\r\n"}),
        ToolCall("list_files", {"path": "notes"}),
        ToolCall("read_file", {"path": "notes/潮.md"}),
        ToolCall("read_file", {"path": "red.png"}),
        ToolCall("read_file", {"path": "absent.txt"}),
    )
    assert (listed.text, text.text) == ("notes/潮.md (6 bytes)", "tide\r\n")
    assert image.images[0].url == f"data:image/png;base64,{base64.b64encode(picture()).decode()}"
    assert absent.is_error
    assert absent.text.endswith("'absent.txt': No such file or directory.")


@pytest.mark.parametrize(("name", "module"), [("a.pdf", "lxml"), ("a.png", "PIL")])
async def test_a_missing_extra_fails_the_episode_instead_of_its_answer(
    name, module, tmp_path, monkeypatch
):
    (tmp_path / name).write_bytes(picture())
    monkeypatch.setitem(sys.modules, module, None)
    model = ScriptedModel([ToolCall("read_file", {"path": name}), "I cannot read it."])
    episode = await Agent(model, tools=load_tools("files")).run("Go.", files=[tmp_path / name])
    assert (episode.status, episode.stop_reason) == ("failed", "tool_unavailable")
    assert "pip install '.[research]'" in episode.error


async def test_a_second_model_answers_about_images():
    seer = ScriptedModel(
        lambda messages: f"{messages[-1].text} {len(messages[-1].images)} image, red."
    )
    asked, read = await results(
        ToolCall("ask_about_image", {"path": "red.png", "question": "Colour?"}),
        ToolCall("read_file", {"path": "red.png"}),
        image_model=seer,
    )
    assert (asked.text, asked.images) == ("Colour? 1 image, red.", [])
    assert read.is_error
    assert "ask_about_image" in read.text


def test_images_are_made_fit_to_send_or_refused(call, workspace, monkeypatch):
    import PIL.Image

    (workspace / "wide.png").write_bytes(picture((4000, 10), "BMP"))
    image, note = call("read_file", "wide.png")
    assert "scaled down from 4000 x 10 to 2000 x 5 pixels" in note
    kind, _, data = image.url.partition(";base64,")
    assert (kind, PIL.Image.open(io.BytesIO(base64.b64decode(data))).size) == (
        "data:image/jpeg",
        (2000, 5),
    )
    (workspace / "cut.png").write_bytes(picture((50, 50))[:60])
    with pytest.raises(ToolError, match="damaged"):
        call("read_file", "cut.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(ToolError, match="more than 100 pixels"):
        call("read_file", "wide.png")


def test_a_document_is_converted_once_for_its_pages_and_again_when_it_changes(
    call, workspace, monkeypatch
):
    conversions = []
    to_text = files.to_text
    monkeypatch.setattr(files, "to_text", lambda *given: conversions.append(1) or to_text(*given))
    (workspace / "a.html").write_text(f"<p>{'a' * 90}</p><p>{'b' * 90}</p>")
    assert (
        call("read_file", "a.html") == "a" * 90 + "\n\n\n[Page 1 of 2. Ask for page 2 to read on.]"
    )
    assert call("read_file", "a.html", page=2) == "b" * 90 + "\n[Page 2 of 2.]"
    (workspace / "a.html").write_text("<p>new</p>")
    assert (call("read_file", "a.html"), len(conversions)) == ("new", 2)


def test_the_model_can_name_an_encoding(call, workspace):
    (workspace / "a.csv").write_bytes("café;1".encode("cp1252"))
    with pytest.raises(ToolError, match="name its encoding"):
        call("read_file", "a.csv")
    assert call("read_file", "a.csv", encoding="cp1252") == "café;1"
    (workspace / "b.csv").write_bytes("café;1".encode("utf-16"))
    assert call("read_file", "b.csv") == "café;1"


def test_absolute_paths_into_the_workspace_are_understood(call, workspace):
    call("write_file", f"{workspace}/a.txt", "")
    assert call("read_file", "/workspace/a.txt") == "[The file is empty.]"


def test_writing_keeps_a_script_executable_and_a_folder_whole(call, workspace):
    call("write_file", "bin/run", "one")
    (workspace / "bin/run").chmod(0o755)
    call("write_file", "bin/run", "two")
    assert os.access(workspace / "bin/run", os.X_OK)
    for path in ("bin", "new/", "", "bin/run/x", "a\0b", "x" * 300, "d/" * 40 + "f"):
        with pytest.raises(ToolError):
            call("write_file", path, "three")
    assert call("list_files") == "bin/\nbin/run (3 bytes)"


def test_a_long_list_is_cut_and_keeps_the_top_level(call, monkeypatch):
    monkeypatch.setattr(files, "MAX_LISTED", 3)
    for path in ("a/1", "a/2", "a/3", "z"):
        call("write_file", path, "")
    *shown, notice = call("list_files").splitlines()
    assert shown == ["a/", "a/1 (0 bytes)", "z (0 bytes)"]
    assert "Ask for page 2" in notice
    assert call("list_files", page=2) == "a/2 (0 bytes)\na/3 (0 bytes)"
    with pytest.raises(ToolError, match="use 1 to 2"):
        call("list_files", page=3)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.EIO])
def test_the_machine_s_failure_is_an_outage(call, monkeypatch, number):
    def fail_below_the_root(*given, dir_fd, real=os.open):
        if dir_fd is None:
            return real(*given)
        raise OSError(number, os.strerror(number))

    call("write_file", "a/b", "")
    for attempt in (("write_file", "c", ""), ("read_file", "a/b"), ("list_files",)):
        with monkeypatch.context() as patch, pytest.raises(ToolUnavailableError):
            patch.setattr(os, "open", fail_below_the_root)
            call(*attempt)


def test_the_model_is_told_of_frames_that_it_does_not_see():
    import PIL.Image

    first, second = (PIL.Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    file = io.BytesIO()
    first.save(file, "TIFF", save_all=True, append_images=[second])
    [note] = images.to_picture(file.getvalue()).notes
    assert "Only the first is shown" in note


def test_damaged_metadata_does_not_cost_an_image():
    sound = picture()
    damaged = sound[:33] + b"\0\0\0\3tEXta\0bXXXX" + sound[33:]
    assert images.to_picture(damaged) == images.to_picture(sound)


def test_no_path_leads_outside(call, workspace, decoy):
    (workspace / "door").symlink_to(decoy.parent)
    for folder in (
        "../outside",
        "a/../../outside",
        decoy.parent,
        f"{workspace}/../outside",
        "door",
    ):
        for attempt in (
            ("read_file", f"{folder}/decoy.txt"),
            ("write_file", f"{folder}/decoy.txt", "x"),
            ("write_file", f"{folder}/new/file", "x"),
            ("list_files", str(folder)),
        ):
            with pytest.raises(ToolError, match=r"leads outside|links are not followed"):
                call(*attempt)
    assert call("list_files") == "door (link or special file)"


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (os.symlink, "it is a link"),
        (os.link, "hard link"),
        (lambda _, path: os.mkfifo(path), "not a regular file"),
    ],
)
def test_a_planted_file_is_not_read_and_is_replaced_by_a_write(
    call, workspace, decoy, plant, message
):
    plant(decoy, workspace / "a.txt")
    with pytest.raises(ToolError, match=message):
        call("read_file", "a.txt")
    call("write_file", "a.txt", "mine")
    assert call("read_file", "a.txt") == "mine"


def test_a_hard_link_that_is_removed_just_after_the_open_is_not_read(
    call, workspace, decoy, monkeypatch
):
    os.link(decoy, path := workspace / "a.txt")

    def swap(descriptor, fstat=os.fstat):
        path.unlink()
        path.touch()
        return fstat(descriptor)

    with monkeypatch.context() as patch, pytest.raises(ToolError, match="replaced"):
        patch.setattr(os, "fstat", swap)
        call("read_file", "a.txt")


def test_a_folder_that_keeps_turning_into_a_link_leaks_nothing(call, workspace, decoy):
    call("write_file", "real/decoy.txt", "mine")
    (workspace / "link").symlink_to(decoy.parent)
    stop = threading.Event()
    seen = []

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                os.rename(workspace / name, workspace / "place")
                os.rename(workspace / "place", workspace / name)

    (swapper := threading.Thread(target=swap)).start()
    try:
        while len(seen) < 100:
            with contextlib.suppress(ToolError):
                seen.append(call("read_file", "place/decoy.txt"))
    finally:
        stop.set()
        swapper.join()
    assert set(seen) == {"mine"}


@pytest.mark.parametrize(("mode", "dark", "light"), [("I;16", 1000, 60_000), ("F", 0.1, 0.9)])
def test_deep_greys_keep_their_contrast(mode, dark, light):
    import PIL.Image

    picture = PIL.Image.new(mode, (32, 16), dark)
    picture.paste(PIL.Image.new(mode, (16, 16), light), (16, 0))
    picture.save(file := io.BytesIO(), "TIFF")
    sent = PIL.Image.open(
        io.BytesIO(base64.b64decode(images.to_picture(file.getvalue()).image.url.partition(",")[2]))
    )
    assert sent.convert("L").getpixel((4, 8)) < 10 < 245 < sent.convert("L").getpixel((28, 8))


def test_a_report_is_written_in_parts_and_edited(call, workspace):
    call("write_file", "out/report.md", "# Lake\n", append=True)
    call("write_file", "out/report.md", "It is 121 m deep.\n", append=True)

    assert call("edit_file", "out/report.md", "121", "212").endswith("now has 25 bytes.")
    assert (workspace / "out/report.md").read_text() == "# Lake\nIt is 212 m deep.\n"


def test_an_edit_keeps_the_files_mark_and_line_breaks(call, workspace):
    (workspace / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n")

    call("edit_file", "a.txt", "one\ntwo", "1\n2")

    assert (workspace / "a.txt").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\nthree\r\n"


@pytest.mark.parametrize(
    ("data", "name", "arguments", "error"),
    [
        (b"aaa", "edit_file", ("aa", "b"), "more than once"),
        (b"aaa", "edit_file", ("c", "b"), "is not in it"),
        (b"aaa", "edit_file", ("", "b"), "is empty"),
        ("aé".encode("cp1252"), "edit_file", ("a", "b"), "not UTF-8"),
        ("a".encode("utf-16"), "write_file", ("b", True), "not UTF-8"),
    ],
)
def test_a_change_that_could_go_wrong_leaves_the_file(
    call, workspace, data, name, arguments, error
):
    (workspace / "a.txt").write_bytes(data)

    with pytest.raises(ToolError, match=error):
        call(name, "a.txt", *arguments)

    assert (workspace / "a.txt").read_bytes() == data


def test_no_change_in_part_follows_a_link(call, workspace, decoy):
    (workspace / "link").symlink_to(decoy)

    for name, arguments in [("edit_file", ("decoy", "x")), ("write_file", ("x", True))]:
        with pytest.raises(ToolError, match="it is a link"):
            call(name, "link", *arguments)
