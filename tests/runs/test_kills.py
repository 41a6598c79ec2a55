"""Real processes, stopped at seeded moments."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest

from agent_runtime import Run, ScriptedModel, run_batch_sync
from tests.conftest import needs_module
from tests.support.command import command, is_running, start
from tests.support.traced_batch import CONCURRENCY, Scene


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "kills"), [((), 20), (("--workers", 2), 5)])
@pytest.mark.timeout(300)
def test_after_kill_9_only_what_was_in_flight_is_repeated(server, tmp_path, flags, kills):
    rng, scene, snapshots = random.Random(kills), Scene(server, tmp_path, 5 * kills, *flags), []
    for kill in range(kills):
        with start(*scene.arguments) as process:
            if kill < 2:  # while the store is being made
                while not (tmp_path / "run/run.sqlite").exists():
                    time.sleep(0.0005)
            else:
                scene.wait_for_requests(process, rng.randint(1, 20))
            time.sleep(rng.random() * 0.008)
            process.kill()
            process.communicate()  # the pipes close once the orphaned workers have gone too
        turns, serials, results = scene.stored()
        assert {serial for _, serial, _ in scene.ledger()} <= serials, (
            "a tool ran before its call was stored"
        )
        sent = {
            m["content"]
            for r in server.requests
            for m in r.body["messages"]
            if m["role"] == "assistant"
        }
        assert {(kind, serial) for serial in sent for kind in ("read", "pay")} <= results, (
            "a result was sent unstored"
        )
        snapshots.append((len(server.requests), len(scene.ledger()), turns, results))
    assert command(*scene.arguments).returncode == 0
    episodes = scene.check_finished(most_repeats=kills * CONCURRENCY)
    for requests, runs, turns, results in snapshots:
        assert not turns & {scene.turn_of(request.body) for request in server.requests[requests:]}
        assert not results & {(kind, serial) for kind, serial, _ in scene.ledger()[runs:]}
    if not flags:
        assert any(
            "outcome is unknown" in message.text for e in episodes for message in e.messages
        ), "no kill hit a tool"


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGINT, ()), (signal.SIGTERM, ()), (signal.SIGINT, ("--workers", 2))],
)
@pytest.mark.slow
def test_a_signal_stops_cleanly_and_repeats_nothing(server, tmp_path, number, flags):
    scene = Scene(server, tmp_path, 12, *flags)
    scene.delay = 0.1
    with start(*scene.arguments, start_new_session=True) as process:
        scene.wait_for_requests(process, 8)
        os.killpg(process.pid, number)
        error = process.communicate()[1]
    assert (process.returncode, "run the same command again" in error, "Traceback" in error) == (
        130,
        True,
        False,
    )
    scene.delay = 0
    assert command(*scene.arguments).returncode == 0
    episodes = scene.check_finished(most_repeats=0)
    assert not any(message.is_error for episode in episodes for message in episode.messages)


def test_a_second_interrupt_does_not_wait(server, tmp_path):
    scene = Scene(server, tmp_path, 3)
    scene.delay = 600
    with start(*scene.arguments, "--quiet") as process:
        scene.wait_for_requests(process, 1)
        process.send_signal(signal.SIGINT)
        assert "Stopping" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=6) == 130


@pytest.mark.parametrize(
    "flags",
    [("--workers", 2), pytest.param(("--workers", 2, "--ray", "local"), marks=pytest.mark.slow)],
)
@pytest.mark.timeout(300)
def test_a_killed_workers_episodes_continue_elsewhere(server, tmp_path, flags):
    if "--ray" in flags:
        needs_module("ray")
    scene = Scene(server, tmp_path, 30, *flags)
    scene.delay = 0.03
    with start(*scene.arguments) as process:
        scene.wait_for_requests(process, 30)
        workers = {int(pid) for _, _, pid in scene.ledger()}
        assert len(workers - {process.pid}) == 2
        if (
            "--ray" in flags
        ):  # its workers cannot see this folder, so the tools must have been shipped
            (tmp_path / "code").rename(tmp_path / "gone")
        os.kill(min(workers), signal.SIGKILL)
        error = process.communicate()[1]
    assert process.returncode == 0, error
    scene.check_finished(most_repeats=CONCURRENCY // 2)
    assert not any(is_running(int(pid)) for _, _, pid in scene.ledger())


@pytest.mark.slow
def test_a_file_that_cannot_grow_stops_the_run_cleanly(server, tmp_path):
    scene = Scene(server, tmp_path, 30)
    full = command(
        *scene.arguments,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, 1_200_000)),
    )
    assert (
        full.returncode,
        "make room on the disk" in full.stderr,
        "Traceback" in full.stderr,
    ) == (1, True, False)
    assert command(*scene.arguments).returncode == 0
    scene.check_finished(most_repeats=CONCURRENCY)


@pytest.mark.parametrize(("hard", "status"), [(2000, 0), (100, 2)])
@pytest.mark.slow
def test_the_open_file_limit_is_raised_or_explained(server, tmp_path, hard, status):
    scene = Scene(server, tmp_path, 60)
    arguments = [*scene.arguments[:-1], 120]
    done = command(
        *arguments,
        "--max-retries",
        0,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)),
    )
    assert (done.returncode, "ulimit" in done.stderr) == (status, status == 2)


def test_a_run_that_was_killed_outside_the_write_ahead_log_can_be_read(tmp_path):
    """As when the kill comes while the store is being opened or closed."""
    run_batch_sync(ScriptedModel(["ok"]), ["a"], out=tmp_path)
    dies_writing = (
        "import os, sqlite3; database = sqlite3.connect('run.sqlite'); "
        "database.execute('PRAGMA cache_size = 1'); "
        "database.execute('UPDATE steps SET data = zeroblob(200000)'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dies_writing], cwd=tmp_path, check=True)
    assert (tmp_path / "run.sqlite-journal").exists()
    assert [episode.answer for episode in Run(tmp_path)] == ["ok"]
