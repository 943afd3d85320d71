"""A job on a real cluster of several Ray nodes on this machine, driven with only the dashboard's address and token."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import redis
from helpers import TESTS, Running, check_every_step_once, environment, eventually, lines, tanken, words
from ray.cluster_utils import Cluster

from actors.ray.cluster import local_cores, private_home
from tanken.folder import RunFolder
from tanken.jobs import Jobs

pytestmark = pytest.mark.drill


@pytest.fixture
def cluster():
    with (
        private_home() as home,
        patch.dict(os.environ, environment(HOME=str(home), RAY_TMPDIR=str(home), PYTHONPATH="")),
    ):
        small = {"object_store_memory": 200_000_000, "dashboard_agent_listen_port": 0}
        cluster = Cluster(True, head_node_args={"num_cpus": 0, "dashboard_port": 0, **small})
        cluster.grow = lambda **resources: cluster.add_node(**resources, **small)
        cluster.url, cluster.token = f"http://{cluster.webui_url}", (home / "token").read_text()
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.mark.longest
def test_a_submitted_job_is_scaled_loses_a_node_is_stopped_and_retried(cluster, tmp_path):
    gpu_node, first = cluster.grow(num_cpus=0, num_gpus=1), cluster.grow(num_cpus=1)
    (laptop := tmp_path / "laptop").mkdir()
    shutil.copy(TESTS / "toys.py", laptop / "mine.py")
    (laptop / "replay.py").write_text("raise SystemExit('the user\\'s own file')")
    env = {"PATH": os.environ["PATH"], "HOME": str(laptop), "RAY_AUTH_TOKEN": cluster.token}

    def remote(*arguments, **changes):
        return tanken(*arguments, "--ray", cluster.url, cwd=laptop, env=env | changes)

    def until(condition):
        def check():
            assert not (info := jobs.client.get_job_info(job)).status.is_terminal(), info.message
            return folder.holds_run and condition(status := folder.status()) and status

        return eventually(check)

    folder, jobs = RunFolder(tmp_path / "実験"), Jobs(cluster.url)
    changes = {"game": "mine:Paced-v0", "device": "auto", "env__reward": "raw", "replay__capacity": 10**6}
    settings = words(frames=10**9, workers="auto", threads=0, replay__steps_per_update=64, **changes)
    assert "temporary directory" in remote("submit", *settings, "--out", "run").stderr
    assert "wants its token" in remote("status", "run", RAY_AUTH_TOKEN="0" * 64).stderr
    result = remote("submit", *settings, "--out", folder.path)
    assert result.returncode == 0, result.stderr
    output = result.stdout
    job = output.split()[1]
    assert f"{cluster.url}/#/jobs/{job}" in output
    assert "Sent: tanken's code, the settings, mine.py\n" in output
    status = until(lambda status: status["updates"] > 3)
    assert status["workers_wanted"] == 1  # by the cluster's one core
    assert status["threads"] == min(local_cores(), psutil.cpu_count(logical=False))
    assert jobs.client.get_job_info(job).driver_node_id == gpu_node.node_id

    everyone = psutil.Process().children(recursive=True)
    server = next(p for p in everyone if p.name().endswith("-server") and "tanken-redis" in p.cwd())
    (address,) = [c.laddr for c in server.net_connections("tcp") if c.status == "LISTEN"]
    assert address.ip == gpu_node.node_ip_address
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(f"redis://{address.ip}:{address.port}").ping()
    password = Path(server.cwd(), "redis.conf").read_text().partition("requirepass ")[2].split()[0]
    command_lines = str([process.info["cmdline"] for process in psutil.process_iter(["cmdline"])])

    assert remote("scale", job, 2).returncode == 0
    until(lambda status: status["workers_unplaced"] == 1)
    assert "1 of 2, 1 waiting for resources" in remote("status", folder.path).stdout
    cluster.remove_node(first, allow_graceful=False)
    frames = until(lambda status: not status["workers"])["frames"]
    second = cluster.grow(num_cpus=2)
    status = until(lambda status: len(status["workers"]) == 2 and status["frames"] > frames + 500)
    assert {worker["node"] for worker in status["workers"]} == {second.node_id}

    assert "stopped at" in remote("stop", job).stdout
    stopped = json.loads(remote("status", job, "--json").stdout)
    assert (stopped["state"], stopped["workers"]) == ("stopped", [])
    written = [*folder.path.rglob("*"), *Path(cluster.head_node.get_logs_dir_path()).rglob("*")]
    for secret in (password, cluster.token):
        assert secret not in command_lines
        assert not [path for path in written if path.is_file() and secret.encode() in path.read_bytes()]

    job = remote("submit", *settings, "--out", folder.path).stdout.split()[1]
    until(lambda status: status["frames"] > stopped["frames"] and status["workers_wanted"] == 2)
    assert f"Resuming from {stopped['frames']:,} steps" in jobs.client.get_job_logs(job)
    jobs.client.stop_job(job)  # as `ray job stop` does
    eventually(lambda: not folder.is_running)
    assert folder.status()["state"] == "stopped"
    check_every_step_once(folder.path)


def test_a3c_joins_across_nodes_and_a_users_bonus_travels_with_its_job(cluster, tmp_path):
    nodes = {cluster.grow(num_cpus=1).node_id for _ in range(2)}
    out, settings = tmp_path / "a3c", words("a3c-variance", frames=10**9, workers=2)
    with Running(out, "train", *settings, "--out", out, "--ray", cluster.address) as run:
        run.until(lambda status: {worker["node"] for worker in status["workers"]} == nodes)
        run.goes_on(updates=50)
        tanken("stop", out)
        assert run.process.wait(120) == 0

    settings = words(game="my_env:Catch-v0", frames=100, workers=1, bonus__kind="my_bonus:Surprise", bonus__units=5)
    job = tanken("submit", *settings, "--out", tmp_path / "own", "--ray", cluster.url, cwd=TESTS.parent / "examples")
    client, job_id = Jobs(cluster.url).client, job.stdout.split()[1]
    eventually(lambda: client.get_job_status(job_id).is_terminal())
    assert "Finished at" in client.get_job_logs(job_id)
    assert "bonus/surprise" in lines(tmp_path / "own/metrics.jsonl")[-1]
