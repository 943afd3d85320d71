"""Local runs as users start them: the command, real Ray workers and a real Redis, and real faults."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import toys
from helpers import (
    TESTS,
    Running,
    check_every_step_once,
    environment,
    eventually,
    is_alive,
    lines,
    saved,
    scores,
    stored,
    tanken,
    words,
)

ENDLESS = {"frames": 10**9, "env__reward": "raw", "replay__capacity": 10**6, "log_seconds": 1}

# Refuses and records every Python process's attempt to reach another machine.
GUARD = """
import os, sys

def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "", "localhost", "::1", os.uname().nodename) and not str(host).startswith("127."):
        with open(os.environ["GUARD_LOG"], "a") as log:
            print(host, sys.argv, file=log)
        raise PermissionError(host)

sys.addaudithook(guard)
with open(os.environ["GUARD_LOG"] + ".armed", "a") as log:
    print(os.getpid(), file=log)
"""


def start(out, preset="explore", **changes):
    return Running(out, "train", *words(preset, **ENDLESS | changes), "--out", out)


def pids(status):
    return {worker["pid"] for worker in status["workers"]}


def named(run, *names):
    """The run's processes whose names start so. Ray ends its spare workers at any time."""
    found = []
    for process in run.family():
        with suppress(psutil.NoSuchProcess):
            found += [process] * process.name().startswith(names)
    return found


def terminate(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def test_a_default_run_is_private_and_works_among_the_users_files(tmp_path):
    (folder := tmp_path / "実験 一").mkdir()
    (folder / "configs").mkdir()
    for name in ("replay.py", "learner.py", "configs/__init__.py"):
        (folder / name).write_text("raise SystemExit('the user\\'s own file')")
    shutil.copy(TESTS / "toys.py", folder / "mine.py")
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    (home := tmp_path / "home").mkdir()
    env = environment(PYTHONPATH=str(tmp_path), GUARD_LOG=str(tmp_path / "outside"), HOME=str(home))
    env = {name: value for name, value in env.items() if not name.startswith("RAY_") and "proxy" not in name.lower()}
    env["RAY_AUTH_MODE"] = "disabled"  # meant for another cluster

    out, settings = (
        folder / "run",
        words(**ENDLESS, game="mine:Paced-v0", workers=3, dashboard=True, eval__episodes=1),
    )
    with Running(out, "train", *settings, "--out", "run", cwd=folder, env=env) as run:
        status = run.until(lambda status: len(status["workers"]) == 3 and status["updates"] > 20)
        assert [worker["name"] for worker in status["workers"]] == ["worker-0", "worker-1", "worker-2"]
        assert json.loads(tanken("status", "run", "--json", cwd=folder).stdout)["state"] == "running"
        family = run.family()
        listening = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                listening += [c.laddr.ip for c in process.net_connections("tcp") if c.status == "LISTEN"]
        assert len(listening) > 5
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)

        url, token = run.log.read_text().partition("Ray dashboard: ")[2].partition(")")[0].split(" (its token: cat ")
        private = Path(token).parent
        assert (private.stat().st_mode & 0o777, Path(token).stat().st_mode & 0o777) == (0o700, 0o600)
        if os.geteuid() == 0:
            for attempt in (["cat", token], ["mv", token, f"{token}.old"], ["ls", private / "ray"]):
                nobody = subprocess.run(attempt, user=65534, group=65534, extra_groups=[], cwd="/", capture_output=True)
                assert nobody.returncode
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            browser.open(f"{url}/api/v0/actors")
        browser.addheaders = [("Authorization", f"Bearer {Path(token).read_text()}")]
        actors = json.load(browser.open(f"{url}/api/v0/actors"))["data"]["result"]["result"]
        assert {("Worker", "worker-0.0"), ("Evaluator", "evaluator-0.0")} <= {
            (a["class_name"], a["name"]) for a in actors
        }

        def shows_gauges():
            with suppress(OSError, IndexError):  # Ray lists its targets only every few seconds
                target = json.loads((private / "ray/prom_metrics_service_discovery.json").read_text())[0]["targets"][0]
                return b"ray_tanken_updates{" in browser.open(f"http://{target}/metrics").read()

        eventually(shows_gauges)
        assert f"{out}: steps" in (private / "ray/session_latest/logs/tanken-status.log").read_text()

        os.killpg(run.process.pid, signal.SIGINT)  # Ctrl-C
        assert run.process.wait(120) == 0
    eventually(lambda: not any(map(is_alive, family)))
    assert "Traceback" not in run.log.read_text()
    assert not private.exists()
    assert not list(home.glob("*ray*"))
    assert not (tmp_path / "outside").exists()
    assert len((tmp_path / "outside.armed").read_text().split()) > 8
    assert run.folder.status()["state"] == "stopped"
    assert saved(out, "progress")["progress"]["frames"] == run.folder.status()["frames"] >= status["frames"]


def test_scaling_loses_no_step_and_keeps_the_ratio(tmp_path, monkeypatch):
    (ledger := tmp_path / "ledger").mkdir()
    monkeypatch.setenv("TOYS_LEDGER", str(ledger))
    with start(out := tmp_path / "run", workers=1, replay__steps_per_update=8) as run:
        run.goes_on()
        assert tanken("scale", out, 0).returncode == 2
        assert "replay.max_gb serves 761 workers" in tanken("scale", out, 762).stderr
        assert tanken("scale", out, 3).returncode == 0
        grown = run.until(lambda status: len(status["workers"]) == 3)
        run.goes_on(updates=20)
        tanken("scale", out, 1)
        (left,) = pids(run.until(lambda status: len(status["workers"]) == status["workers_wanted"] == 1))
        eventually(lambda: not any(psutil.pid_exists(pid) for pid in pids(grown) - {left}))
        run.goes_on()
        eventually(lambda: "more workers would not help" in tanken("status", out).stdout)
        assert "stopped at" in tanken("stop", out).stdout
        assert run.process.wait(120) == 0

    rows = check_every_step_once(out)
    identities = toys.stamps(rows)["identity"]
    unsent = [
        int.from_bytes((ledger / str(identity)).read_bytes(), "little") - (~rows["first"][identities == identity]).sum()
        for identity in set(identities.ravel())
    ]
    assert sorted(unsent)[:4] == [0] * 4  # the two that left; the one that stayed may have been stopped in a round
    for row in lines(out / "metrics.jsonl"):
        assert 0 <= max(0, row["steps"] - 32) - 8 * row["updates"] <= 8 + 16 * (1 + 2 * 3)


@pytest.mark.drill
def test_a_run_survives_every_fault_and_is_resumed_after_its_own_death(tmp_path):
    changes = {"game": "toys:Paced-v0", "workers": 2, "worker_patience": 8, "checkpoint__seconds": 0.5}
    with start(out := tmp_path / "run", **changes) as run:
        for number in (signal.SIGKILL, signal.SIGSTOP):
            victim = psutil.Process(min(pids(run.until(lambda status: len(status["workers"]) == 2))))
            run.goes_on()
            victim.send_signal(number)
            run.until(lambda status, victim=victim: len(pids(status) - {victim.pid}) == 2)
            eventually(lambda victim=victim: not is_alive(victim))
        run.goes_on()
        run.redis().kill()
        run.until(lambda _: "filling it again" in run.log.read_text())
        run.goes_on(updates=20)

        learner, family = psutil.Process(run.process.pid), run.family()
        while not (out / "checkpoints" / "partial").exists():  # catch it inside a checkpoint
            learner.resume()
            eventually(lambda: (out / "checkpoints" / "partial").exists(), pause=0)
            learner.suspend()
        learner.kill()
        run.process.wait()
        eventually(lambda: not any(map(is_alive, family)), patience=45)  # left alone, Ray's agents stay for a minute
    assert run.folder.status()["state"] == "failed"

    before = stored(out)[0]
    frames = saved(out, "progress")["progress"]["frames"]
    assert tanken("resume", out, f"frames={frames + 100}", "workers=0").returncode == 0
    assert stored(out)[0][: len(before)] == before
    check_every_step_once(out)
    assert lines(out / "metrics.jsonl")[-1]["workers/replaced"] >= 2


@pytest.mark.drill
def test_slow_resets_and_a_failing_evaluator_end_nothing_and_a_hangup_saves(tmp_path, monkeypatch):
    monkeypatch.setenv("TOYS_RESET_SECONDS", "2")  # five of them outlast the patience
    monkeypatch.setenv("TOYS_LICENCES", "5")
    changes = {"envs_per_worker": 5, "worker_patience": 9, "eval__episodes": 6, "eval__every": 100}
    settings = words(**ENDLESS | changes, game="toys:Slow-v0", workers="auto")
    with Running(out := tmp_path / "run", "train", *settings, "--out", out) as run:
        run.until(lambda _: "Going on without this evaluation" in run.log.read_text())
        status = run.goes_on()
        os.killpg(run.process.pid, signal.SIGHUP)  # Ray's processes get it too
        assert run.process.wait(120) == 0
    assert "Replacing worker" not in run.log.read_text()
    assert saved(out, "learner")["learner"]["_extra_state"] >= status["updates"]
    assert f"workers = {status['workers_wanted']}\n" in (out / "config.toml").read_text()


@pytest.mark.drill
def test_when_ray_itself_dies_the_run_saves_and_exits_1(tmp_path):
    """Between broadcasts: Ray ends a process at once, from C++, if its raylet dies during a write to the store."""
    with start(out := tmp_path / "run", workers=1, publish_every=10**6) as run:
        status = run.goes_on()
        named(run, "raylet")[0].kill()
        assert run.process.wait(120) == 1
    assert "Ray has died" in run.folder.status()["error"]
    assert saved(out, "learner")["learner"]["_extra_state"] >= status["updates"]


@pytest.mark.drill
@pytest.mark.parametrize(
    ("game", "workers", "error"),
    [("Failing", 2, "the cartridge melted"), ("Crashing", 1, "died|unavailable")],  # the latter if the head is slow
)
def test_when_every_worker_fails_the_run_exits_1_with_their_error(tmp_path, game, workers, error):
    result = tanken("train", *words(**ENDLESS, game=f"toys:{game}-v0", workers=workers), "--out", tmp_path / "run")
    assert result.returncode == 1
    assert re.search(error, result.stderr.partition("keep failing")[2])
    assert re.search(error, tanken("status", tmp_path / "run").stdout)


def test_a3c_learns_asynchronously_and_saves_on_sigterm_to_all_its_processes(tmp_path):
    """In the worst order: the learner comes last, when it waits on a dead head to replace a worker."""
    cue = {
        "game": "toys:Cue-v0",
        "train__optimizer": "adam",
        "train__lr": 3e-3,
        "eval__episodes": 20,
        "eval__every": 2000,
    }
    out, settings = (
        tmp_path / "run",
        words("a3c-variance", frames=10**9, workers=2, envs_per_worker=8, log_seconds=1, **cue),
    )
    with Running(out, "train", *settings, "--out", out) as run:
        run.until(lambda status: status["task_score"] == 2 and len(status["workers"]) == 2)
        (learner, *others), actors = run.family(), named(run, "ray::Worker", "ray::Evaluator")
        terminate(set(others) - set(actors))
        run.goes_on(updates=100)
        named(run, "gcs_server")[0].kill()  # as a signal ends the head of a cluster that the run has joined
        replaced = run.log.read_text().count("Replacing")
        terminate(actors)
        run.until(lambda _: run.log.read_text().count("Replacing") > replaced)
        learner.terminate()
        assert run.process.wait(120) == 0
    eventually(lambda: not any(map(is_alive, others)), patience=45)  # left alone, Ray's agents stay for a minute
    assert "SystemExit" not in run.log.read_text()
    state, rows = saved(out, "channel", "progress"), lines(out / "metrics.jsonl")
    assert state["progress"]["frames"] == rows[-1]["frames"]
    assert state["channel"]["applied"] == rows[-1]["updates"]
    assert abs(sum(state["channel"].values()) * 64 * 2 / 3 - rows[-1]["steps"]) < 32  # each round, once
    assert 1 <= max(row.get("gradients/staleness_max", 0) for row in rows) <= 8
    assert sum(scores(out, "explore")[-50:]) > 90


def test_a_full_or_read_only_disk_gives_one_line_and_spares_what_is_there(tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    command = ["unshare", "-rm", sys.executable, TESTS / "full_disk.py", tmp_path]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
