"""A batch on a Ray cluster of several nodes, all on loopback, of which one is lost half-way."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from agent_runtime.runs.workers.ray_actors import _without_cloud_probes
from tests.support.command import start
from tests.support.traced_batch import CONCURRENCY, TURNS, Scene

NODES = 3
TASKS = 60


@pytest.fixture
def cluster(monkeypatch):
    """A head without a CPU, and nodes of one CPU each.

    Only the head has an API server, and this process would start it, so the guard covers all.
    """
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths have a length limit
        monkeypatch.setenv("RAY_TMPDIR", short)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps it on loopback
        monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the workers
        import ray.cluster_utils

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        cluster = ray.cluster_utils.Cluster(enable_token_auth=False)
        try:
            with _without_cloud_probes(ray):
                cluster.add_node(num_cpus=0, include_dashboard=False, no_monitor=True)
                for _ in range(NODES):
                    cluster.add_node(num_cpus=1)
            yield cluster
            assert not list(Path(short).glob("ray/session_latest/logs/dashboard.log"))
        finally:
            cluster.shutdown()


def raylet_of(node):
    return node.all_processes["raylet"][0].process.pid


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


# A frozen node closes no connection, like a machine that has lost its power or its network.
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_no_episode_is_lost_or_doubled_with_a_node(server, tmp_path, cluster, blow):
    scene = Scene(server, tmp_path, TASKS, "--ray", cluster.address)
    scene.delay = 0.03
    with start(*scene.arguments) as process:
        scene.wait_for_requests(process, TASKS * TURNS)  # half of them, as there are two rollouts
        workers = {parent_of(pid): int(pid) for _, _, pid in scene.ledger()}
        assert set(workers) == {raylet_of(node) for node in cluster.worker_nodes}
        raylet, worker = workers.popitem()
        try:
            os.kill(worker, blow)
            os.kill(raylet, blow)
            assert len(server.requests) < 2 * TASKS * TURNS - CONCURRENCY
            error = process.communicate(timeout=300)[1]
        finally:
            process.kill()
            if blow == signal.SIGSTOP:
                for pid in (worker, raylet):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
    assert process.returncode == 0, error
    scene.check_finished(most_repeats=CONCURRENCY // NODES)
