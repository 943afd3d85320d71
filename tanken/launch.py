"""Starts and resumes runs: checks everything first, then starts the parts, and ends them whatever happens."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from actors.pool import MakeWorker, Pool, SerialPool
from actors.task import Task, find_task
from actors.worker import Assignment, Collector, Evaluator
from configs.errors import RunFailed
from configs.load import adjust, dump, flatten, load
from configs.settings import Settings
from learner.base import Learner
from tanken import checkpoints
from tanken.algorithms import ALGORITHMS, OpenChannel, make_learner
from tanken.display import Status, display
from tanken.folder import RunFolder, write_whole
from tanken.journal import Journal
from tanken.run import Run
from tanken.stopping import Stop

log = logging.getLogger("tanken")


class Plan(NamedTuple):
    """A run that has passed every check. Making one starts and writes nothing."""

    settings: Settings
    task: Task
    open_channel: OpenChannel
    learner: Learner

    @classmethod
    def of(cls, settings: Settings, redis_url: str | None) -> "Plan":
        task = find_task(settings)
        open_channel = ALGORITHMS[settings.algorithm].plan_channel(settings, task, redis_url)
        return cls(settings, task, open_channel, make_learner(settings, task))


def train(settings: Settings, out: str | Path, redis_url: str | None = None) -> Status:
    folder = RunFolder(out)
    folder.check_unused()
    plan = Plan.of(settings, redis_url)
    with folder.locked():
        folder.create(dump(settings))
        return _carry_out(plan, folder)


def resume(path: str | Path, overrides: Mapping[str, Any], redis_url: str | None = None) -> Status:
    folder = RunFolder(path)
    folder.check_is_run()
    with folder.locked():
        before = load(folder.config)
        settings = adjust(before, overrides)
        checkpoints.check_unchanged(settings, flatten(before.model_dump()))
        return _carry_out(Plan.of(settings, redis_url), folder)


def _carry_out(plan: Plan, folder: RunFolder) -> Status:
    settings, stop = plan.settings, Stop()
    with _as_messages(folder), stop.on_signals(), display() as show, ExitStack() as stack:
        channel = stack.enter_context(plan.open_channel(folder))
        journal = stack.enter_context(closing(Journal(folder)))
        assignment = Assignment(settings, plan.task, ALGORITHMS[settings.algorithm].policy, channel.outlet)
        collectors, evaluators = _pools(assignment, stop)
        run = Run(settings, plan.task, folder, plan.learner, channel, collectors, evaluators, journal, stop, show)

        checkpoints.restore(folder, settings, run.parts)
        write_whole(folder.config, dump(settings))
        if run.finished:
            log.info("This run has played %s frames. To go on, give it more: frames=N.", f"{run.frames:,}")
            return _conclude(run, "finished")
        folder.write_status(run.status())
        verb = f"Resuming from {run.frames:,} frames" if run.frames else "Training"
        log.info("%s: %s on %s, with the learner on %s.", verb, settings.algorithm, settings.game, plan.learner.device)
        try:
            if settings.workers:
                from actors.cluster import local_ray

                stack.enter_context(local_ray(on_sigterm=stop.ask))
            stack.callback(collectors.close)
            stack.callback(evaluators.close)
            run.train()
        except BaseException as error:
            with suppress(OSError):
                folder.write_status(run.status("failed") | {"error": str(error) or type(error).__name__})
            raise
        return _conclude(run, "finished" if run.finished else "stopped")


def _pools(assignment: Assignment, stop: Stop) -> list[Pool]:
    settings = assignment.settings
    crews: list[tuple[str, MakeWorker, int]] = [
        ("worker", partial(Collector, assignment), settings.workers or 1),
        ("evaluator", partial(Evaluator, assignment), min(1, settings.eval.episodes)),
    ]
    if not settings.workers:
        return [SerialPool(*crew, interrupted=stop) for crew in crews]
    from actors.ray_pool import RayPool

    return [RayPool(*crew, cpus=0) for crew in crews]  # asking for none lets more workers start than there are cores


def _conclude(run: Run, state: str) -> Status:
    status = run.status(state)
    run.folder.write_status(status)
    run.show(status, False)
    log.info("%s at %s frames. The run is in %s", state.title(), f"{run.frames:,}", run.folder.path)
    return status


@contextmanager
def _as_messages(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"{error}. The last checkpoint is intact: mend the cause, then run `tanken resume {folder.path}`."
        ) from error
