"""What workers make: rows of steps, their statistics, and the rollout that carries both."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel


def row_type(image_shape: tuple[int, ...], image: str = "u1", vector: int = 0, action: Any = "<i4") -> np.dtype:
    """One row: an observation, with the action and the reward that led to it.

    `first` begins an episode, and then action and reward are 0. `terminal` is a death; a time limit is not.
    """
    observation = [("image", image, image_shape), ("vector", "<f4", (vector,))]
    return np.dtype([*observation, ("action", action), ("reward", "<f4"), ("first", "?"), ("terminal", "?")])


Place = tuple[int, int, int]  # a room, and x and y in cells of four pixels


class Episode(BaseModel):
    score: float  # the game's own
    length: int  # agent steps
    truncated: bool
    info: dict[str, float] = {}  # the numbers in its last `info`


class RolloutStats(BaseModel):
    """What happened in one rollout or evaluation."""

    version: int = 0  # of the weights that played
    steps: int = 0  # actions taken; an episode's first row is none
    frames: int = 0
    noisy_steps: int = 0
    episodes: list[Episode] = []
    places: set[Place] = set()


class Rollout(NamedTuple):
    """One round of one worker. `worker` and `number` identify it, so it can be sent twice and still count once."""

    worker: int  # the worker's id
    number: int  # how many rollouts that worker made before
    stats: RolloutStats
    payload: Any  # rows, compressed chunks, or A3C's gradient


class Batch(NamedTuple):
    """Windows from the replay."""

    rows: np.ndarray  # [window length, batch]
    weights: np.ndarray  # [batch]: what each window's loss counts for
    notes: np.ndarray | None = None  # [window length, batch, columns], for a learner that asks for them
