"""Times single parts in this process: updates, a worker, the frame bonuses."""

from functools import partial
from itertools import cycle, repeat
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity

from actors import cpu
from actors.envs.environment import Environment, random_actions
from actors.envs.task import find_task
from actors.worker import Assignment, Collector
from configs.bonus import FRAME_KINDS
from configs.load import load
from configs.settings import Settings
from replay.channel import Writer
from replay.record import RolloutStats
from tanken.algorithms import ALGORITHMS, make_learner
from tanken.bench import synthetic
from tanken.bench.timing import Figures, Overrides, median_seconds, random_batch, random_rows

PROFILED = 30


class Updater:
    """A learner and one batch. Its first update, which chooses and checks the path, is already made."""

    def __init__(self, settings: Any) -> None:
        task = find_task(settings)
        self.learner: Any = make_learner(settings, task)
        self.batch = random_batch(settings, task)
        self.run(1)

    def run(self, updates: int) -> None:
        for _ in range(updates):
            self.learner.update(self.batch)
        self.learner.metrics()  # waits for the device

    def milliseconds(self) -> float:
        """Of one update, with its optimiser steps and the batch's way from the host to the device."""
        queued = 20 if self.learner.device.type == "cuda" else 1
        return round(1e3 * median_seconds(partial(self.run, queued)) / queued, 2)


def update(name: str, preset: str, changes: Overrides, overrides: Overrides) -> Figures:
    updater = Updater(load(preset, {**changes, **overrides}))
    yield f"{name}_path", updater.learner.accelerator.path_name
    yield f"{name}_update_ms", updater.milliseconds()


def profile(overrides: Overrides) -> Figures:
    """Where an update of `explore` spends its time: by kernel on a GPU, and by operation on a CPU."""
    updater = Updater(load("explore", overrides))
    on_gpu = updater.learner.device.type == "cuda"
    with torch.profiler.profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiler:
        updater.run(1)
    costs = [
        (e.self_device_time_total if on_gpu else e.self_cpu_time_total, e.count, e.key) for e in profiler.key_averages()
    ]
    yield "profile_calls", sum(count for microseconds, count, _ in costs if microseconds)
    yield "profile_busy_ms", round(sum(microseconds for microseconds, _, _ in costs) / 1e3, 2)
    for rank, (microseconds, count, name) in enumerate(sorted(costs, reverse=True)[:PROFILED], 1):
        yield f"profile_{rank}", f"{microseconds / 1e3:.3f} ms in {count} calls of {name[:100]}"


def rainbow(overrides: Overrides) -> Figures:
    yield from update("rainbow", "rainbow", {}, overrides)
    yield from update("rainbow_eager", "rainbow", {}, {**overrides, "capture": False, "precision": "float32"})


def round_seconds(settings: Settings) -> float:
    """A worker's round on one thread, with no weights to take up and nothing to send."""
    cpu.tune(threads=1)
    task = find_task(settings)
    collector = Collector(Assignment(settings, task, ALGORITHMS[settings.algorithm].policy, Writer()), worker_id=0)
    weights = collector.policy.export(version=1)
    return median_seconds(lambda: collector.play(weights))


def worker(overrides: Overrides) -> Figures:
    settings = load("explore", {"envs_per_worker": 16, **overrides})
    task = find_task(settings)
    frames, rng = settings.round_steps * task.repeat, np.random.default_rng(0)
    yield "worker_frames_per_second", round(frames / round_seconds(settings))

    env, stats = Environment(settings, task, rng), RolloutStats()
    actions = random_actions(task, settings.round_steps)
    yield "emulator_frames_per_second", round(frames / median_seconds(lambda: [env.step(a, stats) for a in actions]))


def observations(overrides: Overrides) -> Figures:
    """The small Dreamer on each kind of observation. The environments themselves cost next to nothing."""
    for kind in synthetic.SPACES:
        settings = load(
            "dreamer-small", {"game": f"{synthetic.__name__}:Synthetic", "env.kwargs.kind": kind, **overrides}
        )
        yield f"{kind}_update_ms", Updater(settings).milliseconds()
        threads = torch.get_num_threads()
        yield f"{kind}_worker_steps_per_second", round(settings.round_steps / round_seconds(settings))
        torch.set_num_threads(threads)


def frame_bonuses(overrides: Overrides) -> Figures:
    """Observations a second of each, on one thread, from the learner's rows to their rewards."""
    settings = load("rainbow", overrides)
    task = find_task(settings)
    rounds = np.split(random_rows(settings, task, 40 * (1 + settings.chunk), settings.envs_per_worker), 40)
    for kind in FRAME_KINDS:
        relabel: Any = make_learner(load("rainbow", {"threads": 1, **overrides, "bonus.kind": kind}), task).relabel
        seconds = median_seconds(partial(next, map(relabel, cycle(rounds), repeat({}))))
        yield f"{kind}_observations_per_second", round(settings.round_steps / seconds)
