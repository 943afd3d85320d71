"""Each algorithm's policy, learner and channel. The run loop knows them only by their contracts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from actors import cpu
from actors.policies.a3c import A3CPolicy
from actors.policies.base import Policy
from actors.policies.dreamer import DreamerPolicy
from actors.task import Task
from configs.a3c import A3CSettings
from configs.replay import ReplayedSettings
from configs.settings import Settings
from learner.a3c import A3CLearner
from learner.base import Learner
from learner.dreamer.learner import DreamerLearner
from learner.fast_path import FastPath, choose_device
from replay.channel import Channel
from replay.gradients import GradientQueue
from replay.replay import Replay, check_fit
from replay.server import OwnServer, Server
from tanken.folder import RunFolder

OpenChannel = Callable[[RunFolder], AbstractContextManager[Channel]]


def plan_replay(settings: ReplayedSettings, task: Task, redis_url: str | None) -> OpenChannel:
    server = Server(redis_url) if redis_url else OwnServer()
    check_fit(settings, task.row, server.free_bytes())

    @contextmanager
    def open_replay(folder: RunFolder) -> Iterator[Channel]:
        with closing(server), closing(Replay(settings, task.row, server, folder.name, folder.replay)) as replay:
            yield replay

    return open_replay


def plan_gradients(settings: A3CSettings, task: Task, redis_url: str | None) -> OpenChannel:
    """Gradients travel through Ray, so no Redis is used."""
    return lambda folder: nullcontext(GradientQueue(settings.train.max_staleness))


class Algorithm(NamedTuple):
    policy: Callable[[Any, Task], Policy]
    learner: Callable[[Any, Task, FastPath], Learner]
    plan_channel: Callable[[Any, Task, str | None], OpenChannel]  # checks what it needs, and starts nothing


ALGORITHMS = {
    "dreamer": Algorithm(DreamerPolicy, DreamerLearner, plan_replay),
    "a3c": Algorithm(A3CPolicy, A3CLearner, plan_gradients),
}


def make_learner(settings: Settings, task: Task) -> Learner:
    fast = FastPath(choose_device(settings.device), settings.precision)
    cpu.tune(settings.threads or int(fast.on_gpu))  # beside a GPU one thread will do: the cores are for the workers
    torch.manual_seed(settings.seed)
    return ALGORITHMS[settings.algorithm].learner(settings, task, fast)
