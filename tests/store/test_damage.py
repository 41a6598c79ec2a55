"""A damaged store is named as such, and never gives other figures."""

import contextlib
import random
import shutil

import apsw
import pytest

from agent_runtime import Episode, Message, Run, Score, ScriptedModel, StoreError, run_batch_sync
from agent_runtime.evals import report
from agent_runtime.store import damage
from agent_runtime.store.run_writer import RunWriter
from agent_runtime.store.writer import StoreWriter
from agent_runtime.support import sqlite
from agent_runtime.support.sqlite import Database
from tests.support.scored_runs import cli, stored
from tests.support.stores import sql

PAGE = 16384
DAMAGE = {
    "a byte short": lambda data: data[:-1],
    "a page short": lambda data: data[:-PAGE],
    "cut in half": lambda data: data[: len(data) // 2],
    "cut in its header": lambda data: data[:50],
    "emptied": lambda data: b"",
    "no header": lambda data: bytes(100) + data[100:],
    "a page of zeros": lambda data: data[: -3 * PAGE] + bytes(PAGE) + data[-2 * PAGE :],
    "text": lambda data: b"id,score\n" * 1000,
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    outcomes = {f"task {n}": [Score(n % 4 / 4, "why " * 20)] for n in range(120)}
    return stored(tmp_path_factory.mktemp("sound"), outcomes)


def damaged(sound, folder, change):
    folder.mkdir()
    (folder / "run.sqlite").write_bytes(change((sound / "run.sqlite").read_bytes()))
    return folder


@pytest.mark.parametrize("how", DAMAGE)
def test_each_command_names_the_damage(sound, tmp_path, how):
    run = damaged(sound, tmp_path / "run", DAMAGE[how])
    before = (run / "run.sqlite").read_bytes()
    for command in [
        ("report", run),
        ("compare", sound, run),
        ("view", run),
        ("export", run, "--format", "episodes"),
        ("score", run, "--score", "exact"),
    ]:
        status, out, err = cli(*command)
        assert (status, out) == (2, ""), command
        assert "run.sqlite is damaged" in err
    with pytest.raises(StoreError, match=r"run\.sqlite is damaged"):
        run_batch_sync(ScriptedModel(["Paid for."]), ["a"], out=run)
    assert (run / "run.sqlite").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("small_bytes", [sqlite.SMALL_BYTES, 0], ids=["small", "large"])
def test_an_overwritten_stretch_is_noticed_or_changes_nothing(
    sound, tmp_path, monkeypatch, small_bytes
):
    def read(folder):
        return report(folder).scores, [episode.to_dict() for episode in Run(folder)]

    monkeypatch.setattr(sqlite, "SMALL_BYTES", small_bytes)
    expected = read(sound)
    data = (sound / "run.sqlite").read_bytes()
    in_use = [at for at, byte in enumerate(data[:-512]) if byte]  # most of a small store is empty
    draw = random.Random(0)
    noticed = 0
    for trial in range(12):
        at = draw.choice(in_use)
        noise = draw.choice([bytes(512), draw.randbytes(512)])
        run = damaged(sound, tmp_path / str(trial), lambda d: d[:at] + noise + d[at + 512 :])  # noqa: B023
        try:
            assert read(run) == expected, at
        except StoreError as error:
            assert "is damaged" in str(error)
            noticed += 1
    assert noticed >= 3


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM steps WHERE number = 1",
        "UPDATE steps SET parent = 2 WHERE number = 1",
        "UPDATE steps SET data = x'7b00' WHERE number = 1",
        "UPDATE tasks SET data = x'22ff22'",
        "DELETE FROM shared",
    ],
)
def test_a_broken_record_is_named(tmp_path, statement):
    sql(stored(tmp_path, {"a": [1]}), statement)
    with pytest.raises(StoreError, match="is damaged"):
        list(Run(tmp_path))


def add_episode(writer):
    episode = Episode()
    entry = writer.begin(writer.task({"id": "t"}), episode)
    writer.append(entry, episode, Message("user", "Hi."))
    writer.flush()


@pytest.fixture(params=[1, 30], ids=["young", "after checkpoints"])
def killed(tmp_path, monkeypatch, request):
    """The files as a kill would leave them, and how many episodes they hold."""
    monkeypatch.setattr(damage, "CHECKPOINT_PAGES", 20)
    with contextlib.closing(RunWriter(tmp_path / "live", {"source": "import"})) as writer:
        for _ in range(request.param):
            add_episode(writer)
        assert writer.store.sql.log_size < 40 * PAGE
        return shutil.copytree(tmp_path / "live", tmp_path / "killed"), request.param


def test_a_lost_log_is_named_until_its_loss_is_accepted(killed):
    folder, episodes = killed
    assert len(Run(folder)) == episodes
    (folder / "run.sqlite-wal").unlink()
    for opening in (Run, lambda folder: RunWriter(folder, {"source": "import"})) * 2:
        with pytest.raises(StoreError, match=r"run\.sqlite-wal, which holds its latest steps"):
            opening(folder)
    (folder / "run.sqlite-wal").write_text("\n")
    left = len(Run(folder))
    RunWriter(folder, {"source": "import"}).close()
    assert len(Run(folder)) == left <= episodes


def test_a_log_that_another_program_copied_in_is_not_lost(killed):
    folder, episodes = killed
    with contextlib.closing(apsw.Connection(str(folder / "run.sqlite"))) as shell:
        shell.execute("SELECT count(*) FROM episodes").fetchall()
    assert not (folder / "run.sqlite-wal").exists()
    assert len(Run(folder)) == episodes


def test_the_main_file_is_whole_when_a_reader_outlasts_the_writer(tmp_path):
    writer = RunWriter(tmp_path / "run", {"source": "import"})
    add_episode(writer)
    reading = iter(Run(tmp_path / "run"))
    next(reading)
    add_episode(writer)
    modes = {file.stat().st_mode & 0o777 for file in (tmp_path / "run").glob("run.sqlite*")}
    writer.close()
    shutil.copy(tmp_path / "run/run.sqlite", tmp_path)
    assert (len(Run(tmp_path)), modes) == (2, {0o600})


@pytest.mark.parametrize(("version", "is_safe"), [("3.40.1", 0), ("3.51.2", 0), ("3.51.3", 1)])
def test_a_sqlite_that_can_lose_commits_writes_nothing(tmp_path, monkeypatch, version, is_safe):
    monkeypatch.setattr(apsw, "sqlite_lib_version", lambda: version)
    refusal = pytest.raises(StoreError, match=f"SQLite {version}, which can lose commits")
    with contextlib.nullcontext() if is_safe else refusal:
        stored(tmp_path, {})
    assert (tmp_path / "run.sqlite").exists() == is_safe


def test_a_kill_while_a_store_is_made_leaves_none_that_counts_as_damaged(tmp_path, monkeypatch):
    def killed(database, statement, parameters=()):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Database, "execute", killed)
        StoreWriter(tmp_path)
    StoreWriter(tmp_path).close()
    assert (tmp_path / "run.sqlite").stat().st_size == PAGE
    assert not (tmp_path / "run.sqlite.new").exists()
