"""Tiny settings, and ways to drive and read a run."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import torch
import toys
from torch.nn.utils import parameters_to_vector

from actors.envs.task import find_task
from actors.policies.base import Steps
from configs.load import adjust, load
from learner import checkpoint
from replay.archive import Archive
from replay.chunks import assemble
from replay.gradients import Gradients
from replay.record import Batch
from tanken.algorithms import make_learner
from tanken.evaluation.agent import Agent
from tanken.folder import RunFolder
from tanken.training import checkpoints

TESTS = Path(__file__).parent
TANKEN = str(Path(sys.executable).with_name("tanken"))

COMMON = {
    "game": "toys:Counter-v0",
    "workers": 0,
    "envs_per_worker": 2,
    "threads": 1,
    "device": "cpu",
    "precision": "float32",
    "dashboard": False,
    "eval.episodes": 0,
}
REPLAY = {"chunk": 8, "replay.capacity": 4000, "replay.prefill": 32, "replay.max_gb": 0.1, "publish_every": 4}
TINY = {
    "dreamer": REPLAY
    | {"batch": 3, "train.length": 5, "train.horizon": 4}
    | {
        f"model.{k}": v
        for k, v in {"depth": 2, "deter": 16, "groups": 4, "classes": 4, "units": 16, "layers": 1}.items()
    },
    "a3c": {"chunk": 8, "model.depth": 4, "model.units": 32, "env.size": 16},
    "rainbow": REPLAY | {"batch": 8, "model.depth": 4, "model.units": 32, "env.size": 16},
}


def overrides(preset, **changes):
    """A double underscore in a name stands for a dot."""
    return COMMON | TINY[load(preset).algorithm] | {name.replace("__", "."): v for name, v in changes.items()}


def tiny(preset="explore", **changes):
    return load(preset, overrides(preset, **changes))


def words(preset="explore", **changes):
    return [preset, *(f"{name}={json.dumps(value)}" for name, value in overrides(preset, **changes).items())]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def scores(run, policy):
    return [row["score"] for row in lines(Path(run, "episodes.jsonl")) if row["policy"] == policy]


def saved(run, *parts):
    return checkpoint.load(checkpoints.kept(RunFolder(run))[-1], *parts)


def stored(run):
    """The chunks of the last checkpoint's replay, and their rows [chunk length, chunk]."""
    settings, state = load(Path(run, "config.toml")), saved(run, "channel")["channel"]
    row = find_task(adjust(settings, {"game": settings.game.replace("mine:", "toys:")})).row  # `mine` is a copy
    chunks = list(Archive(Path(run, "replay")).read(state["oldest"], state["next"]))
    rows = assemble([[c.data] for c in chunks], np.zeros(len(chunks), int), settings.chunk, row)
    return chunks, rows


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def outputs(run):
    """What a run's last checkpoint computes on fixed rows and noise: how it acts, and how three more updates go."""
    agent, rng = Agent(run), np.random.RandomState(0)
    rows = np.zeros((getattr(agent.settings, "window", 5), 3), agent.task.row)
    for field, high in {"image": 256, "action": agent.task.actions, "reward": 2}.items():
        rows[field] = rng.randint(high, size=rows[field].shape)
    rows["first"][0] = rows["first"][3, 1] = rows["terminal"][2, 1] = True
    learner = make_learner(agent.settings, agent.task)
    agent.load_into(learner)
    before = parameters_to_vector(p.contiguous() for p in learner.parameters())
    with patch.object(torch, "rand", lambda *shape, **_: torch.full(shape, 0.37)):
        state, actions = agent.policy.initial(3), []
        for row in rows:
            action, state = agent.policy.act(state, Steps.of(row), evaluating=True)
            actions += action.tolist()
        found = {
            "actions": actions,
            "state": torch.cat([part.flatten(1) for part in state], 1).float().mean(0)[:50].tolist(),
        }
        for _ in range(3):
            if agent.settings.algorithm == "a3c":
                learner.update(Gradients([learner.policy.payload(learner.policy.initial(3), rows)], staleness=0))
            else:
                learner.update(Batch(rows, np.ones(3, np.float32)))
    moved = (parameters_to_vector(p.contiguous() for p in learner.parameters()) - before).norm().item()
    return found | learner.metrics() | {"updates": learner.updates, "moved": moved}


def check_counter_rows(rows):
    """Rows [T, B] of Counters with raw rewards: each column is one environment's, in order, and nothing is shifted."""
    stamps = toys.stamps(rows)
    assert (stamps["identity"] == stamps["identity"][0]).all()
    assert (np.diff(stamps["count"].astype(int), axis=0) == 1).all()
    assert (rows["first"] == (stamps["step"] == 0)).all()
    assert (rows["action"] == stamps["action"]).all()
    assert (rows["reward"] == (rows["action"] + 1) * ~rows["first"]).all()


def check_every_step_once(run):
    """For a run of Counters whose replay has evicted nothing."""
    _, rows = stored(run)
    check_counter_rows(rows)
    stamps = toys.stamps(rows).ravel()
    assert len(np.unique(stamps[["identity", "count"]])) == len(stamps)
    state = saved(run, "progress", "channel")
    assert state["progress"]["frames"] == state["channel"]["steps"] == (~rows["first"]).sum()
    return rows


def environment(**more):
    """For a child process: it finds the toys, and the `python` of these tests."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PYTHONPATH": str(TESTS), "PATH": path} | more


def tanken(*arguments, **options):
    options.setdefault("env", environment())
    return subprocess.run([TANKEN, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)


def eventually(condition, patience=180, pause=0.1):
    """Waits for a true value. The patience only guards against a hang."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Running:
    """A tanken command in the background, and the run folder that it writes."""

    def __init__(self, out, *arguments, **options):
        self.folder, self.log = RunFolder(out), Path(f"{out}.log")
        options.setdefault("env", environment())
        with self.log.open("w") as log:
            command = [TANKEN, *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            print(self.log.read_text())
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def family(self):
        if self.process.poll() is not None:
            return []
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def redis(self):
        return next(p for p in self.family() if is_alive(p) and p.name() in ("redis-server", "valkey-server"))

    def until(self, condition):
        def check():
            assert self.process.poll() is None, self.log.read_text()
            if self.folder.holds_run and (status := self.folder.status())["state"] == "running" and "pace" in status:
                return condition(status) and status
            return None

        return eventually(check)

    def goes_on(self, updates=5):
        now = self.until(lambda status: True)
        return self.until(lambda s: s["updates"] >= now["updates"] + updates and s["frames"] > now["frames"])
