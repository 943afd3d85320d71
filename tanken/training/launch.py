"""Starts and resumes runs: checks everything first, then starts the parts, and ends them whatever happens."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from actors.envs.task import Task, find_task
from actors.pool import MakeWorker, Pool, SerialPool
from actors.ray.origin import Origin
from actors.worker import Assignment, Collector, Evaluator
from configs.changes import changes_between
from configs.errors import BadInput, RunFailed, summarise
from configs.load import adjust, check, dump, flatten, load
from configs.paths import write_whole
from configs.replay import ReplayedSettings
from configs.settings import AUTO, Settings
from learner.base import Learner
from tanken.algorithms import ALGORITHMS, OpenChannel, Site, make_learner
from tanken.folder import RunFolder
from tanken.provenance import provenance
from tanken.training import checkpoints, health, resources
from tanken.training.display import Status, display
from tanken.training.hooks import Hook, users_hooks
from tanken.training.journal import Journal
from tanken.training.run import Run
from tanken.training.stopping import Stop
from tanken.training.trackers import check_trackers, start_trackers
from tanken.training.warm_start import WarmStart, find_source

if TYPE_CHECKING:  # Ray is imported late: the serial mode does without it
    from actors.ray.cluster import Cluster
    from actors.ray.watchdog import Watchdog

log = logging.getLogger("tanken")


class Plan(NamedTuple):
    """A run that has passed every check. Making one starts and writes nothing."""

    settings: Settings
    task: Task
    cluster: "Cluster | None"  # the one that it joined
    open_channel: OpenChannel
    learner: Learner
    origin: Origin
    hooks: list[Hook]  # the user's
    warm_start: WarmStart | None


def train(
    settings: Settings,
    out: str | Path,
    ray: str | None = None,
    redis: str | None = None,
    may_resume: bool = False,
    cores: float | None = None,
    hook: Hook | None = None,
) -> Status:
    """`cores` are those that workers=auto may count on, if not all."""
    folder = RunFolder(out)
    values = flatten(settings.model_dump())
    if may_resume and folder.holds_run:
        folder.check_is_run()
        settings.check_unchanged(folder.first_settings())  # as overrides, the values could not drop a setting
        if values["workers"] in ("auto", folder.first_settings()["workers"]):
            del values["workers"]  # a retried job keeps the size that was chosen, or that it was scaled to
        return resume(out, values, ray, redis, hook)
    folder.check_unused()
    with _planned(settings, folder, ray, Site(redis), hook, cores) as plan, folder.locked():
        folder.create(dump(plan.settings), values)
        return _carry_out(plan, folder)


def resume(
    run: str | Path,
    overrides: Mapping[str, Any],
    ray: str | None = None,
    redis: str | None = None,
    hook: Hook | None = None,
) -> Status:
    folder = RunFolder(run)
    folder.check_is_run()
    with folder.locked():
        before = load(folder.config) if folder.config.exists() else check(folder.first_settings())
        settings = adjust(before, overrides)
        settings.check_unchanged(flatten(before.model_dump()))
        with _planned(settings, folder, ray, Site(redis, resumed=folder.name), hook) as plan:
            return _carry_out(plan, folder)


@contextmanager
def _planned(
    settings: Settings, folder: RunFolder, ray: str | None, site: Site, hook: Hook | None, cores: float | None = None
) -> Iterator[Plan]:
    origin = Origin.here()  # before the user's code can change directory
    check_trackers(settings)
    task, hooks, cluster = find_task(settings), users_hooks(settings, hook), None
    if settings.workers:
        task.check_sendable()
    if task.is_single:
        settings = adjust(settings, {"envs_per_worker": 1})
    with ExitStack() as stack:
        if ray:
            from actors.ray.cluster import joined_ray

            cluster = stack.enter_context(joined_ray(ray))
            resources.reclaim_threads()
        learner = make_learner(settings, task)
        source = find_source(settings, folder)
        warm_start = WarmStart(source, settings, learner) if source else None
        if settings.workers == AUTO:
            on_gpu, cores = learner.device.type == "cuda", cores or resources.cores_of(cluster)
            settings = resources.with_workers_chosen(settings, task.row, on_gpu, cores)
        site = site._replace(host=cluster.host if cluster and settings.workers else None)
        open_channel = ALGORITHMS[settings.algorithm].plan_channel(settings, task, site)
        yield Plan(settings, task, cluster, open_channel, learner, origin, hooks, warm_start)


def _carry_out(plan: Plan, folder: RunFolder) -> Status:
    settings, stop = plan.settings, Stop()
    with _failures_recorded(folder), stop.on_signals(), display() as show, ExitStack() as stack:
        channel = stack.enter_context(plan.open_channel(folder, plan.learner))
        assignment = Assignment(settings, plan.task, ALGORITHMS[settings.algorithm].policy, channel.writer)
        watchdog = _watchdog(plan, lambda: run.should_stop())
        collectors, evaluators = _pools(plan, assignment, stop, watchdog)
        run = Run(settings, plan.task, folder, plan.learner, channel, collectors, evaluators, Journal(folder), stop)
        run.reporter.shows.append(show)
        stack.callback(run.saver.close)

        before = checkpoints.restore(folder, settings, run.parts)
        folder.mark_current_format()
        run.journal.write_changes(changes_between(before, flatten(settings.model_dump()), run.frames))
        write_whole(folder.config, dump(settings))
        if plan.warm_start:
            plan.warm_start.fill(channel, collectors)
        if not checkpoints.kept(folder):
            run.checkpoint()  # so that the run can be resumed however soon it is killed
        if run.finished:
            log.info("This run has played its frames. To go on, give it more: frames=N.")
        else:
            verb = f"Resuming from {run.frames:,} {plan.task.unit}" if run.frames else "Training"
            log.info("%s: %s on %s, learner on %s.", verb, settings.algorithm, settings.game, plan.learner.device)
            for note in plan.task.notes():
                log.info("%s", note)
            if _ends_within_prefill(settings, plan.task):
                log.warning(
                    "This run ends within its prefill, and learns nothing. Raise frames, or lower replay.prefill."
                )
            run.reporter.write_status()
            source = plan.warm_start.provenance if plan.warm_start else {}
            run.journal.write_provenance(provenance(plan.origin.folder, plan.learner.device) | source, run.frames)
            run.journal.hooks = plan.hooks + start_trackers(settings, folder, stack)
            if watchdog:
                _use_ray(run, plan.cluster, watchdog, stack)
            stack.callback(collectors.close)
            stack.callback(evaluators.close)
            run.train()
        if run.finished:
            health.check_learning(run.progress.totals, plan.learner.updates)
        status = run.reporter.write_status("finished" if run.finished else "stopped")
        log.info("%s at %s. The run is in %s", status["state"].title(), f"{run.frames:,} {plan.task.unit}", folder.path)
        return status


def _ends_within_prefill(settings: Settings, task: Task) -> bool:
    if not isinstance(settings, ReplayedSettings) or getattr(settings, "init_replay", False):
        return False
    return settings.frames <= settings.replay.prefill * task.repeat


def _watchdog(plan: Plan, interrupted: Callable[[], bool]) -> "Watchdog | None":
    """None for a run without Ray."""
    if not (plan.settings.workers or plan.cluster):
        return None
    from actors.ray.watchdog import Watchdog

    return Watchdog(interrupted)


def _pools(plan: Plan, assignment: Assignment, stop: Stop, watchdog: "Watchdog | None") -> tuple[Pool, Pool]:
    settings, local = plan.settings, plan.cluster is None
    patience = settings.worker_patience + 3 * plan.task.start_seconds  # a game that is slow to start is slow to reset

    def pool(name: str, make_worker: MakeWorker, size: int, cpus: float) -> Pool:
        if not (settings.workers and watchdog):
            return SerialPool(name, make_worker, size, interrupted=stop)
        from actors.ray.pool import RayPool

        return RayPool(name, make_worker, size, cpus, patience, plan.origin, watchdog)

    # Asking for no CPU lets a local run start more workers than it has cores, and a full cluster still evaluate.
    return (
        pool("worker", partial(Collector, assignment), settings.workers or 1, 0 if local else settings.worker_cpus),
        pool("evaluator", partial(Evaluator, assignment), min(1, settings.eval.episodes), 0),
    )


def _use_ray(run: Run, joined: "Cluster | None", watchdog: "Watchdog", stack: ExitStack) -> None:
    from actors.ray.cluster import local_ray
    from tanken.training.monitor import Monitor

    if cluster := joined or stack.enter_context(local_ray(run.settings.dashboard, on_sigterm=run.stop.ask)):
        run.reporter.shows.append(Monitor(cluster, run.folder.path))
        run.check_ray = watchdog.check


@contextmanager
def _failures_recorded(folder: RunFolder) -> Iterator[None]:
    """Leaves the cause of a failure for `tanken status`, and turns a failure of the disk into a message."""
    try:
        try:
            yield
        except OSError as error:
            mend = f"The last checkpoint is intact: mend the cause, then run `tanken resume {folder.path}`."
            raise RunFailed(f"{str(error).rstrip('.')}. {mend}") from error
    except BadInput:
        raise
    except BaseException as error:
        cause = str(error) if isinstance(error, RunFailed) else summarise(error)
        with suppress(OSError):
            folder.write_status(folder.status() | {"state": "failed", "error": cause})
        raise
