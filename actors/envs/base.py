"""What an environment needs from a game."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import cv2
import numpy as np
from gymnasium import Space

from replay.record import Place

NO_IMAGE, NO_VECTOR = np.zeros((0, 0, 0), np.uint8), np.zeros(0, np.float32)


class Observation(NamedTuple):
    """Either part may be empty."""

    image: np.ndarray  # [height, width, channels], bytes or float32
    vector: np.ndarray = NO_VECTOR  # float32


class Outcome(NamedTuple):
    reward: float
    over: bool
    truncated: bool = False
    life_lost: bool = False
    noisy: bool = False  # the game itself shows noise


class Game(ABC):
    action_space: Space  # Discrete or MultiDiscrete from 0, or a flat Box from -1 to 1
    is_screen = True  # it shows one square image, whose bytes are levels of light
    repeat = 1  # frames in an agent step
    frames = 0  # played so far

    @abstractmethod
    def reset(self) -> float:
        """Starts a new game. Returns the points that its opening earned."""

    @abstractmethod
    def step(self, action: Any) -> Outcome:
        """Plays an action, or with None does nothing for a step."""

    @abstractmethod
    def observe(self) -> Observation: ...

    def check(self) -> None:
        """Raises RunFailed if the newest observation is not what the game has declared."""
        return

    def noises(self, seed: int, like: Observation, count: int) -> list[Observation]:
        """What the noisy action shows."""
        return list(
            map(Observation, np.random.default_rng(seed).integers(0, 256, (count, *like.image.shape), np.uint8))
        )

    def info(self) -> dict[str, float]:
        """Numbers about the episode so far."""
        return {}

    def describe(self) -> list[str]:
        """Lines on how its own spaces are read."""
        return []

    @property
    def left_out(self) -> list[str]:
        """The parts of its observation that are no numbers."""
        return []

    def screen(self) -> np.ndarray | None:
        """The picture for people, if it has one."""
        return None

    def next_life(self) -> float:
        """Goes on after a lost life. Returns the points that this earned."""
        return 0.0

    def place(self) -> Place | None:
        """For diagnostics only."""
        return None

    def close(self) -> None:
        return


def resize(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA).reshape(size, size, -1)
