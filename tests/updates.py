"""Tiny learners, and the paths on which their updates run."""

import numpy as np
import torch
from helpers import tiny
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from actors.envs.environment import random_play
from actors.envs.task import find_task
from configs.load import PRESETS, load
from learner.fast.paths import Path, RewrittenPath
from learner.fast.rewrites import Rewrites
from replay.record import Batch
from tanken.algorithms import make_learner

UPDATES = [(preset, {}) for preset in PRESETS if load(preset).algorithm != "a3c"]  # A3C's gradients are the workers'
UPDATES.append(("explore", {"bonus__kind": "plan2explore"}))


class OnlyOnDevice(TorchDispatchMode):
    """A meta tensor has no values, so reading one raises. This also refuses any tensor that lives on the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for value in tree_leaves([args, kwargs]):
            assert not torch.is_tensor(value) or value.is_meta, f"{operation} was given a tensor on the host"
        return operation(*args, **kwargs or {})


def learner_and_batch(preset="explore", windows=3, **changes):
    """A tiny learner, and windows of random play that hold the ends of episodes."""
    settings = tiny(preset, **{"game": "toys:Short-v0"} | changes)
    task = find_task(settings)
    rows = random_play(settings, task, settings.window * windows).reshape(windows, -1).T
    return make_learner(settings, task), Batch(rows, np.ones(windows, np.float32))


def notes_for(rows, bonuses=0):
    return torch.rand(*rows.shape, 2 + bonuses, generator=torch.Generator().manual_seed(0))


def model_loss(world, steps, filtered):
    return world.loss(steps, filtered, notes_for(steps.first), torch.ones(steps.first.shape[1]))


def tensors_of(learner, batch):
    return learner.tensors(batch._replace(notes=notes_for(batch.rows, len(getattr(learner, "observer", ()))).numpy()))


def paths(learner, for_gpu, compiles=False):
    """The plain path, and the one with the rewrites of a CPU or of a GPU."""
    update, (_, dtype, _) = learner.accelerator.update, learner.accelerator.hardware
    rewrites = Rewrites(update, dtype, for_gpu, compiles)
    return Path(update, learner.device, dtype), RewrittenPath(update, learner.device, dtype, rewrites)
