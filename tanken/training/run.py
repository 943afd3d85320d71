"""The run loop, for every algorithm: take in rollouts, update, start new rollouts, and do what is due."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from actors.envs.task import Task
from actors.pool import Pool
from configs.changes import changes_between
from configs.load import adjust, dump
from configs.paths import write_whole
from configs.settings import Settings
from learner.base import Learner
from replay.channel import Channel, Interrupted
from tanken.folder import RunFolder
from tanken.training import checkpoints, health
from tanken.training.broadcast import Broadcast
from tanken.training.evaluations import Evaluations
from tanken.training.journal import Journal
from tanken.training.progress import Progress
from tanken.training.reporter import Reporter
from tanken.training.stopping import Stop

log = logging.getLogger("tanken")

STATUS_SECONDS = 1.0
DIAGNOSIS_SECONDS = 60.0
WAIT_SECONDS = 0.1


class Timer:
    """Calls a chore when its time has come. The chore's own time does not count."""

    def __init__(self, seconds: float, chore: Callable[[], Any]) -> None:
        self.seconds, self.chore, self.last = seconds, chore, time.monotonic()

    def tick(self) -> None:
        if time.monotonic() >= self.last + self.seconds:
            self.chore()
            self.last = time.monotonic()


@dataclass
class Run:
    settings: Settings
    task: Task
    folder: RunFolder
    learner: Learner
    channel: Channel
    collectors: Pool
    evaluators: Pool
    journal: Journal
    stop: Stop

    def __post_init__(self) -> None:
        self.progress = Progress(1 / self.task.actions if self.settings.env.noisy_action else None)
        self.parts: dict[str, checkpoints.Stateful] = {
            "learner": self.learner,
            "channel": self.channel,
            "progress": self.progress,
            "collectors": self.collectors,
            "evaluators": self.evaluators,
            "random": checkpoints.TorchRandom(),
            "journal": self.journal,  # last, since loading it cuts files
        }
        self.saver = checkpoints.Saver(self.folder, self.channel)
        self.reporter = Reporter(self)
        self.check_ray: Callable[[], None] = lambda: None  # raises RunFailed if Ray has died
        self._broadcast = Broadcast(self.learner, self.settings.publish_interval)
        self._evaluations = Evaluations(self.settings, self.evaluators, self.learner, self.progress, self.journal)
        self._unlogged_updates = 0

    @property
    def frames(self) -> int:
        return self.progress.totals.frames

    @property
    def trained(self) -> bool:
        return self.frames >= self.settings.frames and not self.collectors.busy and not self.channel.ready()

    @property
    def finished(self) -> bool:
        return self.trained and not self._evaluations.is_due(trained=True)

    def train(self) -> None:
        """Trains until the frames are played, a stop is asked for or something fails. It always ends by saving."""
        self.channel.interrupted = self.should_stop
        try:
            with suppress(Interrupted):
                self._loop()
            self.reporter.write_diagnosis()
            self._log()
        except BaseException as cause:
            try:
                self.checkpoint()
            except Exception as error:  # it must not hide the cause
                if not isinstance(cause, OSError) and str(error) != str(cause):
                    log.warning("Could not save the run: %s", error)
            raise
        self.checkpoint()

    def _loop(self) -> None:
        timers = [
            Timer(STATUS_SECONDS, self._answer_users),
            Timer(DIAGNOSIS_SECONDS, self.reporter.write_diagnosis),
            Timer(self.settings.log_seconds, self._log),
            Timer(self.settings.checkpoint.seconds, self.begin_checkpoint),
        ]
        saved_when_trained = False
        while not (self.stop() or self.finished):
            began, resting = time.monotonic(), self.collectors.idle / self.collectors.size
            self._take_in()
            self._collect()
            if self.channel.ready():
                self._update()
                if self.stop():  # the signal may have ended Ray too
                    return
                self._collect()  # the update has made room
            if not saved_when_trained and self.trained and not self.finished:
                self.checkpoint()  # the last evaluation may be long, or crash the process
                saved_when_trained = True
            self._evaluations.step(self.trained)
            self.progress.count(workers_waited=resting * (time.monotonic() - began))
            for timer in timers:
                timer.tick()

    def checkpoint(self) -> None:
        self.begin_checkpoint()
        self.saver.finish()

    def begin_checkpoint(self) -> None:
        health.check_weights(self.learner)
        self.saver.begin(self.settings, self.parts, self.frames, self.learner.updates)
        if places := self.progress.totals.places:
            write_whole(self.folder.places, json.dumps(sorted(places)))

    def _take_in(self) -> None:
        began, starved = time.monotonic(), not self.channel.ready()
        results = self.collectors.poll(WAIT_SECONDS if starved else 0)
        self.progress.count(learner_waited=starved * (time.monotonic() - began))
        if results:
            for stats in self.channel.take_in([rollout for rollout in results if rollout]):
                self.progress.add(stats, self.learner.updates, self.collectors.size)
                self.journal.write_episodes(stats.episodes, "explore", self.frames)

    def _update(self) -> None:
        priorities = self.learner.update(self.channel.batch())
        self.channel.feed_back(priorities)
        self.progress.add_update()
        self._unlogged_updates += 1
        self._broadcast.after_update()

    def _collect(self) -> None:
        """Starts a rollout on each idle worker, as long as frames are left and the learner is not too far behind."""
        self.check_ray()
        pool, round_frames = self.collectors, self.settings.round_steps * self.task.repeat
        self.channel.note_pool(pool.busy, pool.size)
        while pool.idle and self.channel.has_room() and self.frames + pool.busy * round_frames < self.settings.frames:
            pool.dispatch(self._broadcast.newest())
            self.channel.note_pool(pool.busy, pool.size)

    def _log(self) -> None:
        metrics, updates, self._unlogged_updates = self.learner.metrics(), self._unlogged_updates, 0
        self.reporter.write_metrics(metrics)
        health.note_skipped_steps(self.progress.totals, metrics, updates)

    def should_stop(self) -> bool:
        if self.folder.take_request("stop"):
            self.stop.ask()
        return self.stop()

    def _answer_users(self) -> None:
        if not self.saver.is_writing:
            self.saver.finish()  # raises the write's error
        self.should_stop()
        if workers := self.folder.take_request("scale"):
            self.journal.write_changes(
                changes_between({"workers": self.settings.workers}, {"workers": workers}, self.frames)
            )
            self.settings = adjust(self.settings, {"workers": workers})
            self.collectors.size, self._broadcast.every = workers, self.settings.publish_interval
            write_whole(self.folder.config, dump(self.settings))
            log.info("Scaling to %d workers.", workers)
        self.reporter.write_status()
