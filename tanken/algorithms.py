"""Each algorithm's policy, learner and channel. The run loop knows them only by their contracts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch

from actors import cpu
from actors.envs.task import Task
from actors.policies.a3c import A3CPolicy
from actors.policies.base import Policy
from actors.policies.dreamer import DreamerPolicy
from actors.policies.rainbow import RainbowPolicy
from configs.a3c import A3CSettings
from configs.bonus import is_users_kind
from configs.dreamer import DreamerSettings
from configs.load import adjust
from configs.replay import ReplayedSettings
from configs.settings import Settings
from learner.a3c import A3CLearner
from learner.base import Learner
from learner.dreamer.learner import DreamerLearner
from learner.fast.device import Hardware, choose_hardware
from learner.rainbow.learner import RainbowLearner
from replay.channel import Channel
from replay.gradients import GradientQueue
from replay.replay import Replay
from replay.samplers import FavouringSampler, HardSampler, Sampler
from replay.server import OwnServer, Server
from replay.sizing import check_fit
from tanken.folder import RunFolder

OpenChannel = Callable[[RunFolder, Learner], AbstractContextManager[Channel]]


class Site(NamedTuple):
    """Where a channel may live."""

    redis_url: str | None = None  # the user's
    host: str | None = None  # this node's address, if workers may be on others
    resumed: str | None = None  # the name under which a killed process may have left keys


def by_priority(settings: ReplayedSettings, batch: int, **options: Any) -> Sampler:
    from replay.priorities import PrioritySampler  # numba is slow to import

    return PrioritySampler(batch, settings.window, settings.replay.capacity, **options)


def dreamers_sampler(settings: DreamerSettings) -> Sampler:
    shares, hard = (settings.replay.recent, settings.replay.rewarded), settings.hard_windows
    windows = settings.batch - hard, settings.window
    usual = FavouringSampler(*windows, *shares, settings.replay.lead) if any(shares) else Sampler(*windows)
    if not hard:
        return usual
    return HardSampler(usual, by_priority(settings, hard, grain=settings.chunk, fade=0.95), settings.replay.lead // 2)


def rainbows_sampler(settings: ReplayedSettings) -> Sampler:
    return by_priority(settings, settings.batch)


def plan_replay(
    make_sampler: Callable[[Any], Sampler], settings: ReplayedSettings, task: Task, site: Site
) -> OpenChannel:
    server = Server(site.redis_url) if site.redis_url else OwnServer(site.host)
    check_fit(settings, task.row, server.free_bytes(site.resumed))
    sampler = make_sampler(settings)

    @contextmanager
    def open_replay(folder: RunFolder, learner: Learner) -> Iterator[Channel]:
        with closing(server):
            readers = learner.relabel, learner.noting
            replay = Replay(settings, task.row, server, folder.name, folder.replay, sampler, *readers)
            with closing(replay):
                yield replay

    return open_replay


def plan_gradients(settings: A3CSettings, task: Task, site: Site) -> OpenChannel:
    """Gradients travel through Ray, so no Redis is used."""
    return lambda folder, learner: nullcontext(GradientQueue(settings.train))


class Algorithm(NamedTuple):
    policy: Callable[[Any, Task], Policy]
    learner: Callable[[Any, Task, Hardware], Learner]
    plan_channel: Callable[[Any, Task, Site], OpenChannel]  # checks what it needs, and starts nothing


ALGORITHMS = {
    "dreamer": Algorithm(DreamerPolicy, DreamerLearner, partial(plan_replay, dreamers_sampler)),
    "a3c": Algorithm(A3CPolicy, A3CLearner, plan_gradients),
    "rainbow": Algorithm(RainbowPolicy, RainbowLearner, partial(plan_replay, rainbows_sampler)),
}


def make_learner(settings: Settings, task: Task) -> Learner:
    hardware = choose_hardware(settings)
    cpu.tune(settings.threads or int(hardware.is_gpu))  # beside a GPU one thread will do: the cores are for workers
    torch.manual_seed(settings.seed)
    return ALGORITHMS[settings.algorithm].learner(settings, task, hardware)


def check_users_bonus(settings: Settings, task: Task) -> None:
    """Raises BadInput here, for a run that will start elsewhere or later."""
    if is_users_kind(settings.model_dump().get("bonus", {}).get("kind")):
        make_learner(adjust(settings, {"device": "cpu"}), task)
