"""Catch: a stand-in for Breakout that a CPU learns in a minute.

A ball falls, and a paddle moves below it. Each catch pays 1. The game ends at the first miss, or with the last ball.
"""

import numpy as np
from gymnasium.spaces import Discrete

from actors.envs.base import Game, Observation, Outcome, resize
from configs.settings import EnvSettings

SIDE = 6  # cells
BALLS = 10
MOVES = 0, -1, 1  # wait, left, right


class Catch(Game):
    action_space = Discrete(len(MOVES))

    def __init__(self, settings: EnvSettings, rng: np.random.Generator, renders: bool = False) -> None:
        self.size, self.rng = settings.screen_size, rng

    def reset(self) -> float:
        self.paddle, self.caught = SIDE // 2, 0
        self._drop()
        return 0.0

    def step(self, action: int | None) -> Outcome:
        self.paddle = min(max(self.paddle + MOVES[action or 0], 0), SIDE - 1)
        self.row += 1
        self.frames += 1
        if self.row < SIDE - 1:
            return Outcome(0.0, over=False)
        if self.column != self.paddle:
            return Outcome(0.0, over=True)
        self.caught += 1
        self._drop()
        return Outcome(1.0, over=False, truncated=self.caught == BALLS)  # the screen does not show how many are left

    def observe(self) -> Observation:
        cells = np.zeros((SIDE, SIDE), np.uint8)
        cells[-1, self.paddle] = cells[self.row, self.column] = 255
        return Observation(resize(cells, self.size))

    def _drop(self) -> None:
        self.row, self.column = 0, int(self.rng.integers(SIDE))
