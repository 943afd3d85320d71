"""Tries a user's bonus before a run starts, so that its faults get a message and not a traceback hours later."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from configs.errors import BadInput
from learner.bonuses.frame import EpisodicBonus, FrameModel, Frames
from learner.bonuses.latent import LatentBonus, Transitions
from learner.fast.device import Hardware

log = logging.getLogger("tanken")

ROWS = 6


def check_latent_bonus(bonus: LatentBonus, hardware: Hardware) -> bool:
    """Whether it could be captured. If not, it may keep state where a trial update cannot be undone."""
    name = type(bonus).__name__
    with torch.random.fork_rng(devices=[]):
        with torch.autocast("cpu", hardware.dtype, enabled=hardware.dtype != torch.float32):
            _try(name, lambda: _call(copy.deepcopy(bonus), "cpu", hardware.dtype))
        reason = _why_not_captured(bonus)
    if reason and hardware.captures:
        raise BadInput(f"{name} cannot be captured in a CUDA graph: {reason}. Mend it, or set capture=false.")
    if reason:
        log.warning("%s runs here, but cannot be captured in a CUDA graph: %s.", name, reason)
    return not reason


def check_frame_bonus(bonus: FrameModel) -> None:
    name = type(bonus).__name__
    if any(isinstance(value, torch.optim.Optimizer) for value in vars(bonus).values()):
        raise BadInput(f"{name} has an optimiser of torch's, which checkpoints would leave out. Use tanken.Adam.")
    images = torch.zeros(ROWS, *bonus.task.image_shape, dtype=torch.uint8)
    action = torch.from_numpy(np.zeros(ROWS, bonus.task.row)["action"].copy())
    frames = Frames(images, action if action.is_floating_point() else action.long(), images, torch.arange(ROWS) == 0)
    trial = copy.deepcopy(bonus)
    before = _attributes(trial)
    with torch.random.fork_rng(devices=[]):
        _try(name, lambda: _show(trial, frames))
    if bonus.capturable and (reason := _assignment(trial, before)):
        raise BadInput(f"{name} is not capturable: {reason}.")


def _show(bonus: Any, frames: Frames) -> dict[str, torch.Tensor]:
    if not isinstance(bonus, EpisodicBonus):
        return {"observe": bonus.observe(frames)}
    before = torch.stack([bonus.initial()] * ROWS)
    with torch.no_grad():
        reward, after = bonus.step(before, frames)
    if after.shape != before.shape:
        raise ValueError(f"step was given states of the shape {list(before.shape)}, and returned {list(after.shape)}")
    bonus.learn(frames)
    return {"step": reward}


def _try(name: str, call: Callable[[], dict[str, torch.Tensor]]) -> None:
    try:
        results = call()
    except Exception as error:  # the user's own code
        raise BadInput(f"{name} fails on a trial batch: {type(error).__name__}: {error}") from error
    for method, result in results.items():
        if (shape := getattr(result, "shape", None)) != (ROWS,):
            raise BadInput(f"{name}.{method} must return one number for each of N steps, not {shape} for {ROWS}.")


def _call(bonus: LatentBonus, device: str, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    sizes = bonus.size.features, bonus.actions, bonus.size.features
    steps = Transitions(*(torch.zeros(ROWS, size, device=device, dtype=dtype) for size in sizes))
    with torch.no_grad():
        reward = bonus.reward(steps)
    return {"reward": reward, "loss": bonus.loss(steps, torch.ones(ROWS, device=device))}


def _why_not_captured(bonus: LatentBonus) -> str | None:
    """A meta tensor has a shape and no values, so all that needs a value on the host fails on one."""
    ghost = copy.deepcopy(bonus).to("meta")
    before = _attributes(ghost)
    try:
        _call(ghost, "meta", torch.float32)
    except Exception as error:
        return (
            "it reads a tensor's value in Python (.item(), if, numpy, a boolean mask), or makes a tensor without "
            f"the device of its input ({str(error).splitlines()[0]})"
        )
    return _assignment(ghost, before)


def _assignment(bonus: torch.nn.Module, before: dict[str, object]) -> str | None:
    if changed := [name for name, mark in _attributes(bonus).items() if before.get(name) != mark]:
        return f"it assigns to self.{changed[0]}, which a graph does only once; change a buffer in place instead"
    return None


def _attributes(bonus: torch.nn.Module) -> dict[str, object]:
    """Something that changes when an attribute is given a new value, or a list of it grows."""
    values = vars(bonus) | dict(bonus.named_buffers())
    return {name: len(value) if isinstance(value, list | dict | set) else id(value) for name, value in values.items()}
