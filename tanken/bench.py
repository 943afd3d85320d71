"""`tanken bench`: speed on this machine, at full size unless settings say otherwise."""

import contextlib
import json
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from actors.environment import random_play
from actors.task import Task, find_task
from actors.worker import Assignment, Collector
from configs.errors import BadInput, suggest
from configs.load import load
from configs.replay import ReplayedSettings
from learner.fast_path import choose_device
from replay.channel import Outlet
from replay.record import Batch, Parcel, Tally
from tanken import launch
from tanken.algorithms import ALGORITHMS, Site, make_learner, plan_replay
from tanken.folder import RunFolder

Figures = Iterator[tuple[str, Any]]
Overrides = Mapping[str, Any]


def median_seconds(work: Callable[[], Any], seconds: float = 3.0) -> float:
    """After one call to warm up: the median of three calls or more."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def random_rows(settings: Any, task: Task, steps: int, envs: int) -> np.ndarray:
    """Rows [steps, envs] of the real game."""
    return random_play(settings, task, steps * envs).reshape(envs, steps).T


def update_ms(settings: Any) -> float:
    """One update, with its optimiser steps and with the batch's way from the host to the device."""
    task = find_task(settings)
    learner = make_learner(settings, task)
    batch = Batch(random_rows(settings, task, settings.window, settings.batch), np.ones(settings.batch, np.float32))
    queued = 20 if learner.device.type == "cuda" else 1

    def work() -> None:
        for _ in range(queued):
            learner.update(batch)
        learner.metrics()  # waits for the device

    return round(1e3 * median_seconds(work) / queued, 2)


def update(name: str, preset: str, changes: Overrides, overrides: Overrides) -> Figures:
    yield f"{name}_update_ms", update_ms(load(preset, {**changes, **overrides}))


def worker(overrides: Overrides) -> Figures:
    """One worker on one thread, beside the same environments under random actions."""
    settings = load("explore", {"envs_per_worker": 16, **overrides})
    task, threads = find_task(settings), torch.get_num_threads()
    collector = Collector(Assignment(settings, task, ALGORITHMS[settings.algorithm].policy, Outlet()), life=0)
    weights, frames = collector.policy.export(version=1), settings.round_steps * task.repeat

    def play() -> None:
        done = collector.begin(weights)
        while done is None:
            done = collector.proceed()

    def emulate() -> None:
        for env in collector.envs:
            for action in env.rng.integers(task.actions, size=settings.chunk).tolist():
                env.step(action, Tally())

    torch.set_num_threads(1)
    yield "worker_frames_per_second", round(frames / median_seconds(play))
    yield "emulator_frames_per_second", round(frames / median_seconds(emulate))
    torch.set_num_threads(threads)


def replay(name: str, preset: str, overrides: Overrides) -> Figures:
    """Draws, fetches and decodes batches from a full replay in Redis, with no update to hide behind."""
    settings = load(preset, overrides)
    assert isinstance(settings, ReplayedSettings)
    task = find_task(settings)
    rounds = np.split(random_rows(settings, task, 8 * settings.chunk, settings.envs_per_worker), 8)
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        folder.create("", {})
        with plan_replay(settings, task, Site())(folder, make_learner(settings, task)) as channel:
            for number in range(settings.replay.capacity // settings.round_steps):
                channel.outlet.put(Parcel(0, number, Tally(steps=settings.round_steps), rounds[number % 8]))
                channel.take_in([])
            yield f"{name}_batch_ms", round(1e3 * median_seconds(channel.batch), 2)
            held = channel.metrics()
            yield f"{name}_bytes_per_step", round(held["replay/bytes"] / held["replay/steps"], 1)


def run(overrides: Overrides) -> Figures:
    """A real run of `explore` with workers, evaluation and logging, against the rate of its update alone."""
    on_gpu = choose_device(load("explore", overrides).device).type == "cuda"
    short = {"frames": 400_000, "workers": 8} if on_gpu else {"frames": 1_200, "workers": 1, "envs_per_worker": 1}
    settings = load("explore", {"log_seconds": 2, **short, **overrides})
    alone = update_ms(settings)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        launch.train(settings, scratch)
        rows = [json.loads(line) for line in Path(scratch, "metrics.jsonl").read_text().splitlines()]
    first = next(row for row in rows if row["updates"])  # after the warm-up
    last = next(row for row in rows if row["updates"] == rows[-1]["updates"])  # before the last evaluation
    if first is last:
        raise BadInput("The run was too short to time. Give it more frames.")
    rate = (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])
    yield "run_updates_per_second", round(rate, 3)
    yield "run_share_of_update_rate", round(rate * alone / 1e3, 3)


CASES: dict[str, Callable[[Overrides], Figures]] = {
    "dreamer": partial(update, "dreamer", "dreamer", {}),
    "explore": partial(update, "explore", "explore", {}),
    "plan2explore": partial(update, "plan2explore", "explore", {"bonus.kind": "plan2explore"}),
    "small": partial(update, "small", "explore-small", {}),
    "worker": worker,
    "replay": partial(replay, "replay", "dreamer"),
    "run": run,
}


def measure(cases: list[str], overrides: Overrides) -> Figures:
    for case in cases:
        if case not in CASES:
            raise BadInput(f"There is no case '{case}'. " + suggest(case, CASES, f"Choose from {', '.join(CASES)}."))
    device = choose_device(str(overrides.get("device", "auto")))
    yield "device", torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    yield "cores", psutil.cpu_count()
    yield "torch", str(torch.__version__)
    for case in cases or CASES:
        yield from CASES[case](overrides)
