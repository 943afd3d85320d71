"""Carries out a study: finds what is left of it, checks that, and hands it to the scheduler."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from configs.changes import affects_results, changes_between
from configs.errors import BadInput, RunFailed
from configs.load import flatten, load, show
from configs.replay import ReplayedSettings
from configs.study import Study, Trial
from tanken.folder import RunFolder
from tanken.guard import guarded
from tanken.training.display import printing
from tanken.training.hooks import users_hooks
from tanken.training.stopping import Stop
from tanken.training.trackers import check_trackers

log = logging.getLogger("tanken")


def state(trial: Trial, out: Path) -> str:
    """`new`, or its folder's state. Raises BadInput if the folder holds something else."""
    folder = RunFolder(out / trial.path)
    if not folder.holds_run:
        folder.check_unused()
        return "new"
    stored = flatten(load(folder.config).model_dump())
    if stored["envs_per_worker"] == 1 and folder.first_settings()["envs_per_worker"] == trial.settings.envs_per_worker:
        del stored["envs_per_worker"]  # a game that can be opened only once has lowered it
    try:
        trial.settings.check_unchanged(stored)
    except BadInput as error:
        raise BadInput(f"{folder.path} holds another run. {error}") from None
    changes = changes_between(stored, flatten(trial.settings.model_dump()))
    if named := [
        f"{c.setting}={show(c.before)} where the study has {show(c.after)}"
        for c in changes
        if affects_results(c.setting)
    ]:
        mend = "Give the method another name, choose another --out, or first change the run by `tanken resume`."
        raise BadInput(f"{folder.path} holds another run, with {', and '.join(named)}. {mend}")
    status = folder.status()
    return "stopped" if status["state"] == "finished" and status["frames"] < trial.settings.frames else status["state"]


def dry_run(trials: list[Trial], out: Path) -> Iterator[str]:
    """A line for each run, and the cost of what is left."""
    from actors.envs.task import find_task

    repeats = {
        game: find_task(settings).repeat for game, settings in {t.settings.game: t.settings for t in trials}.items()
    }
    width, left = max(len(str(trial.path)) for trial in trials), []
    yield f"{'run':{width}}  {'state':8} {'frames':>13} {'updates':>11} workers"
    for trial in trials:
        settings, now = trial.settings, state(trial, out)
        workers = settings.model_dump()["workers"]
        steps = settings.frames / repeats[settings.game]
        updates = steps / settings.round_steps
        if isinstance(settings, ReplayedSettings):
            updates = max(0, steps - settings.replay.prefill) / settings.replay.steps_per_update
        yield f"{trial.path!s:{width}}  {now:8} {settings.frames:13,} {updates:11,.0f} {workers:>7}"
        if now != "finished":
            left.append((settings.frames, updates))
    frames, updates = sum(run[0] for run in left), sum(run[1] for run in left)
    yield f"{len(left)} of {len(trials)} runs are left, with {frames:,} frames and {updates:,.0f} updates in all."
    yield f"That is {updates / 3.6e6:,.2f} hours for each millisecond of an update, which `tanken bench` measures."


@printing()
def carry_out(study: Study, trials: list[Trial], out: Path, address: str | None = None) -> None:
    """Skips what is finished and resumes the rest. Raises RunFailed at the end if any run failed."""
    waiting = [trial for trial in trials if state(trial, out) != "finished"]
    log.info("%d of %d runs are finished.", len(trials) - len(waiting), len(trials))
    if not waiting:
        return
    _check(waiting, out, local=address is None)

    from actors.ray.cluster import joined_ray, local_ray
    from tanken.studies.scheduler import Scheduler

    stop = Stop()
    with ExitStack() as stack:
        cluster = stack.enter_context(joined_ray(address)) if address else None
        stack.enter_context(RunFolder(out).locked())
        stack.enter_context(stop.on_signals())
        cluster = cluster or stack.enter_context(local_ray(waiting[0].settings.dashboard, on_sigterm=stop.ask))
        if cluster and cluster.dashboard:
            log.info("Ray dashboard: %s (its token: %s)", cluster.dashboard, cluster.token_hint)
        failed = Scheduler(study, out, local=address is None).run(waiting, stop)
    if failed:
        raise RunFailed(f"{failed} of {len(trials)} runs failed. The same command tries them again.")
    log.info("Stopped. The same command goes on." if stop() else f"Next: tanken report {out} --out report.html")


@guarded()  # so that the user's code leaves us in this folder
def _check(trials: list[Trial], out: Path, local: bool) -> None:
    """Finds bad input before the first run starts. On a cluster the device, memory and disk are another node's."""
    from actors.envs.task import find_task
    from learner.fast.device import choose_device
    from tanken.algorithms import ALGORITHMS, Site, check_users_bonus
    from tanken.training.warm_start import find_source

    for trial in trials if local else []:
        find_source(trial.settings, RunFolder(out / trial.path))
    for settings in {trial.path.parent: trial.settings for trial in trials}.values():
        task = find_task(settings)
        if local:
            choose_device(settings.device)
            check_trackers(settings)
            ALGORITHMS[settings.algorithm].plan_channel(settings, task, Site())
        check_users_bonus(settings, task)
        users_hooks(settings)
