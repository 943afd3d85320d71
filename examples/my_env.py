"""An environment of your own. From this folder:

tanken train dreamer-small game=my_env:Catch-v0 frames=20000 --out runs/catch
"""

import gymnasium
import numpy as np


class Catch(gymnasium.Env):
    """Move the paddle under the falling ball."""

    observation_space = gymnasium.spaces.Box(0, 255, (5, 5, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, self.np_random.integers(5), 2
        return self.image(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action - 1, 0, 4)
        landed = self.row == 4
        return self.image(), float(landed and self.paddle == self.column), landed, False, {}

    def image(self):
        image = np.zeros((5, 5, 3), np.uint8)
        image[self.row, self.column, 0] = image[4, self.paddle, 2] = 255
        return image


gymnasium.register("Catch-v0", Catch)
