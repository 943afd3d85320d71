"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from actors.envs.environment import random_play
from actors.envs.task import Task
from configs.settings import Settings
from replay.record import Batch

Figures = Iterator[tuple[str, Any]]
Overrides = Mapping[str, Any]


def median_seconds(work: Callable[[], Any], seconds: float = 3.0) -> float:
    """After one call to warm up: the median of three calls or more."""
    work()
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < 3 or time.perf_counter() < began + seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def random_rows(settings: Settings, task: Task, steps: int, envs: int) -> np.ndarray:
    """Rows [steps, envs] of the real game."""
    return random_play(settings, task, steps * envs).reshape(envs, steps).T


def random_batch(settings: Any, task: Task) -> Batch:
    return Batch(random_rows(settings, task, settings.window, settings.batch), np.ones(settings.batch, "f4"))
