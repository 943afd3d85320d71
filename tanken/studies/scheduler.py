"""Runs a study's trials as Ray tasks, starting each when the cluster has room for it."""

import logging
import socket
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
from ray.exceptions import RayError

from actors.ray.cluster import local_cores
from actors.ray.origin import Origin
from configs.errors import BadInput, RunFailed, last_line
from configs.load import adjust
from configs.replay import ReplayedSettings
from configs.settings import Settings
from configs.study import Study, Trial
from tanken.folder import RunFolder
from tanken.guard import guarded
from tanken.training import launch
from tanken.training.resources import wanted_workers
from tanken.training.stopping import Stop

log = logging.getLogger("tanken")

LEARNER_GB, WORKER_GB = 1.5, 0.3  # of memory, roughly


class Demand(NamedTuple):
    cpus: float
    gpus: float
    gigabytes: float

    @classmethod
    def of(cls, settings: Settings, gpus: float, cores: float) -> "Demand":
        workers = wanted_workers(settings, bool(gpus), cores)
        # On a CPU a replay's learner sets the pace, and its workers mostly wait.
        waits = isinstance(settings, ReplayedSettings) and not gpus
        cpus = (settings.threads or 1) + (0 if waits else workers * settings.worker_cpus)
        replay = settings.replay.max_gb if isinstance(settings, ReplayedSettings) else 0
        return cls(cpus, gpus, LEARNER_GB + replay + WORKER_GB * (workers + 1))


class Scheduler:
    """It does the admission itself: were tasks to ask Ray for CPUs, they could take all that their workers need."""

    def __init__(self, study: Study, out: Path, local: bool) -> None:
        self.study, self.out, self.local, self.origin = study, out, local, Origin.here()
        self.task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0, scheduling_strategy="SPREAD")(_train)
        self.running: dict[Any, tuple[Trial, Demand]] = {}

    def run(self, trials: list[Trial], stop: Stop) -> int:
        """Returns how many failed."""
        waiting, failed = list(trials), 0
        while self.running or (waiting and not stop()):
            if stop():
                self._ask_all_to_stop()
            while waiting and not stop() and self._try_to_start(waiting[0]):
                waiting.pop(0)
            for call in ray.wait(list(self.running), timeout=1)[0]:
                try:
                    outcome = ray.get(call)
                except RayError as error:
                    outcome = _failure(error)
                failed += outcome.startswith("failed")
                log.info("%s: %s", self.running.pop(call)[0].path, outcome)
        return failed

    def _try_to_start(self, trial: Trial) -> bool:
        resources = ray.cluster_resources()
        memory = psutil.virtual_memory().total if self.local else resources.get("memory", 0)
        room = Demand(local_cores() if self.local else resources.get("CPU", 0), resources.get("GPU", 0), memory / 1e9)
        wants_gpu = trial.settings.device.startswith("cuda") or (trial.settings.device == "auto" and room.gpus)
        gpus = 1 / self.study.runs_per_gpu if wants_gpu else 0
        cores = room.cpus * gpus / max(1, room.gpus) if gpus else room.cpus  # runs share the cores as they do the GPUs
        demand = Demand.of(trial.settings, gpus, cores)
        total = Demand(*map(sum, zip(demand, *(other for _, other in self.running.values()), strict=True)))
        has_cores = demand.gpus or total.cpus <= room.cpus  # a GPU is the scarce part: its runs share whatever cores
        fits = has_cores and total.gpus <= room.gpus + 1e-6 and total.gigabytes <= room.gigabytes
        if self.running and (not fits or len(self.running) == self.study.parallel):
            return False
        settings = adjust(trial.settings, {"worker_cpus": 0} if self.local else {})
        task = self.task.options(name=str(trial.path), num_gpus=demand.gpus)
        self.running[task.remote(settings, self.out, trial.path, self.origin, cores)] = trial, demand
        log.info("%s: started", trial.path)
        return True

    def _ask_all_to_stop(self) -> None:
        for trial, _ in self.running.values():
            if (folder := RunFolder(self.out / trial.path)).is_running:
                with suppress(OSError):  # a run whose disk is full ends by itself
                    folder.request("stop")


def _train(settings: Settings, study: Path, path: Path, origin: Origin, cores: float) -> str:
    """The Ray task. What the run prints goes to a log beside its folder."""
    if not (study / "lock").exists():
        return f"failed: {study} is not on a disk that the node {socket.gethostname()} shares"
    origin.enter()
    out = study / path
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.with_suffix(".log").open("a", buffering=1, encoding="utf-8") as output, redirect_stdout(output):
        try:
            with guarded():
                status = launch.train(settings, out, ray="auto", may_resume=True, cores=cores)
        except (BadInput, RunFailed) as error:
            print(error)
            return _failure(error)
        finally:
            if wandb := sys.modules.get("wandb"):
                wandb.teardown()  # by this process's exit, Ray would have killed its service
    score = "" if status["task_score"] is None else f", task score {status['task_score']:,.1f}"
    return f"{status['state']} at {status['frames']:,} {status['unit']}{score}"


def _failure(error: Exception) -> str:
    return f"failed: {last_line(error)}"
