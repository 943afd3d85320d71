"""Carries out a study: each run is a Ray task, started when the cluster has room for it."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from actors.origin import Origin
from configs.errors import BadInput, RunFailed
from configs.load import adjust, flatten, load
from configs.replay import ReplayedSettings
from configs.settings import Settings
from configs.study import Study, Trial
from tanken.folder import RunFolder
from tanken.stopping import Stop

LEARNER_GB, WORKER_GB = 1.5, 0.3  # of memory, roughly


def state(trial: Trial, out: Path) -> str:
    """`new`, or its folder's state. Raises BadInput if the folder holds something else."""
    folder = RunFolder(out / trial.path)
    if not folder.holds_run:
        folder.check_unused()
        return "new"
    try:
        trial.settings.check_unchanged(flatten(load(folder.config).model_dump()))
    except BadInput as error:
        raise BadInput(f"{folder.path} holds another run. {error}") from None
    status = folder.status()
    return "stopped" if status["state"] == "finished" and status["frames"] < trial.settings.frames else status["state"]


def dry_run(trials: list[Trial], out: Path) -> Iterator[str]:
    """A line for each run, and the cost of what is left."""
    from actors.task import find_task

    repeats = {
        game: find_task(settings).repeat for game, settings in {t.settings.game: t.settings for t in trials}.items()
    }
    width, left = max(len(str(trial.path)) for trial in trials), []
    yield f"{'run':{width}}  {'state':8} {'frames':>13} {'updates':>11} workers"
    for trial in trials:
        settings, now = trial.settings, state(trial, out)
        steps = settings.frames / repeats[settings.game]
        updates = steps / settings.round_steps
        if isinstance(settings, ReplayedSettings):
            updates = max(0, steps - settings.replay.prefill) / settings.replay.steps_per_update
        yield f"{trial.path!s:{width}}  {now:8} {settings.frames:13,} {updates:11,.0f} {settings.workers:7}"
        if now != "finished":
            left.append((settings.frames, updates))
    frames, updates = sum(run[0] for run in left), sum(run[1] for run in left)
    yield f"{len(left)} of {len(trials)} runs are left, with {frames:,} frames and {updates:,.0f} updates in all."
    yield f"That is {updates / 3.6e6:,.2f} hours for each millisecond of an update, which `tanken bench` measures."


class Demand(NamedTuple):
    cpus: float
    gpus: float
    gigabytes: float

    @classmethod
    def of(cls, settings: Settings, gpu_share: float) -> "Demand":
        gpus = gpu_share if settings.device != "cpu" else 0
        # On a CPU a replay's learner sets the pace, and its workers mostly wait.
        waits = isinstance(settings, ReplayedSettings) and not gpus
        cpus = (settings.threads or 1) + (0 if waits else settings.workers * settings.worker_cpus)
        replay = settings.replay.max_gb if isinstance(settings, ReplayedSettings) else 0
        return cls(cpus, gpus, LEARNER_GB + replay + WORKER_GB * (settings.workers + 1))


def carry_out(study: Study, trials: list[Trial], out: Path, address: str | None = None) -> None:
    """Skips what is finished and resumes the rest. Raises RunFailed at the end if any run failed."""
    out = RunFolder(out).path
    waiting = [trial for trial in trials if state(trial, out) != "finished"]
    print(f"{len(trials) - len(waiting)} of {len(trials)} runs are finished.", flush=True)
    if not waiting:
        return
    _check(waiting, local=address is None)

    import ray

    from actors.cluster import joined_ray, local_ray

    stop, origin, failed = Stop(), Origin.here(), 0
    with ExitStack() as stack:
        cluster = stack.enter_context(joined_ray(address)) if address else None
        stack.enter_context(RunFolder(out).locked())
        stack.enter_context(stop.on_signals())
        cluster = cluster or stack.enter_context(local_ray(waiting[0].settings.dashboard, on_sigterm=stop.ask))
        if cluster and cluster.dashboard:
            print(f"Ray dashboard: {cluster.dashboard} (its token: {cluster.token_hint})", flush=True)
        task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0, scheduling_strategy="SPREAD")(_train)
        running: dict[Any, tuple[Trial, Demand]] = {}
        while running or (waiting and not stop()):
            while waiting and not stop() and len(running) < (study.parallel or len(trials)):
                room, trial = _resources(ray.cluster_resources(), local=address is None), waiting[0]
                wants_gpu = room.gpus or trial.settings.device.startswith("cuda")
                demand = Demand.of(trial.settings, 1 / study.runs_per_gpu if wants_gpu else 0)
                demands = [demand, *(other for _, other in running.values())]
                if running and not _fits(demands, room):
                    break
                settings = adjust(trial.settings, {} if address else {"worker_cpus": 0})
                call = task.options(name=str(trial.path), num_gpus=demand.gpus)
                running[call.remote(settings, out, trial.path, origin)] = waiting.pop(0), demand
                print(f"{trial.path}: started", flush=True)
            for call in ray.wait(list(running), timeout=1)[0]:
                trial, _ = running.pop(call)
                try:
                    outcome = ray.get(call)
                except ray.exceptions.RayError as error:
                    outcome = f"failed: {str(error).strip().splitlines()[-1]}"
                failed += outcome.startswith("failed")
                print(f"{trial.path}: {outcome}", flush=True)
            for trial, _ in running.values() if stop() else []:
                if (folder := RunFolder(out / trial.path)).is_running:
                    folder.request("stop")
    if failed:
        raise RunFailed(f"{failed} of {len(trials)} runs failed. The same command tries them again.")
    print("Stopped. The same command goes on." if stop() else f"Next: tanken report {out} --out report.html")


def _check(trials: list[Trial], local: bool) -> None:
    """Finds bad input before the first run starts. On a cluster the device and the memory are another node's."""
    from actors.task import find_task
    from learner.fast_path import choose_device
    from tanken.algorithms import ALGORITHMS, Site, check_users_bonus

    for settings in {trial.path.parent: trial.settings for trial in trials}.values():
        task = find_task(settings)
        if local:
            choose_device(settings.device)
            ALGORITHMS[settings.algorithm].plan_channel(settings, task, Site())
        check_users_bonus(settings, task)


def _resources(resources: dict[str, float], local: bool) -> Demand:
    memory = psutil.virtual_memory().total if local else resources.get("memory", 0)
    return Demand(resources.get("CPU", 0), resources.get("GPU", 0), memory / 1e9)


def _fits(demands: list[Demand], room: Demand) -> bool:
    """A GPU is the scarce part, so runs that have one share the cores, however few."""
    cpus, gpus, gigabytes = map(sum, zip(*demands, strict=True))
    return gpus <= room.gpus + 1e-6 and gigabytes <= room.gigabytes and (demands[0].gpus > 0 or cpus <= room.cpus)


def _train(settings: Settings, study: Path, path: Path, origin: Origin) -> str:
    """The Ray task. What the run prints goes to a log beside its folder."""
    from tanken import launch

    if not (study / "lock").exists():
        return f"failed: {study} is not on a disk that the node {socket.gethostname()} shares"
    origin.enter()
    out = study / path
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.with_suffix(".log").open("a", buffering=1) as log, redirect_stdout(log):
        try:
            status = launch.train(settings, out, ray="auto", may_resume=True)
        except (BadInput, RunFailed) as error:
            print(error)
            return f"failed: {str(error).strip().splitlines()[-1]}"
    score = "" if status["task_score"] is None else f", task score {status['task_score']:,.1f}"
    return f"{status['state']} at {status['frames']:,} frames{score}"
