"""Small Gymnasium environments whose right answers are known."""

import ctypes
import os
import random
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

STAMP = np.dtype([("identity", "<u8"), ("count", "<u4"), ("step", "<u4"), ("action", "<u4")])


def stamps(rows):
    """What a Counter wrote into each row's pixels."""
    return np.ascontiguousarray(rows["image"][..., 0, : STAMP.itemsize, 0]).view(STAMP)[..., 0]


class Toy(gym.Env):
    observation_space = Box(0, 255, (64, 64), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.image(), {}

    def step(self, action):
        self.t += 1
        reward, over = self.play(action)
        return self.image(), reward, over, False, {}

    def begin(self):
        pass

    def image(self):
        return np.zeros((64, 64), np.uint8)


class Counter(Toy):
    """Shows who it is, how many rows it has made, its step and its last action. The reward is action + 1.

    With TOYS_LEDGER set, it also keeps the count of its steps in a file there, which outlives a kill.
    """

    action_space = Discrete(4)

    def __init__(self, length=None, fail_at=None):
        self.length, self.fail_at, self.count, self.identity = length, fail_at, 0, None
        self.ledger = np.zeros(1, np.int64)

    def begin(self):
        if self.identity is None:
            self.identity = self.np_random.integers(2**63)
            if folder := os.environ.get("TOYS_LEDGER"):
                self.ledger = np.memmap(Path(folder, str(self.identity)), np.int64, "w+", shape=1)
        self.count, self.action = self.count + 1, 0

    def play(self, action):
        if self.count == self.fail_at:
            raise RuntimeError("the cartridge melted")
        self.count, self.action = self.count + 1, action
        self.ledger += 1
        return action + 1.0, self.t == self.length

    def image(self):
        image = super().image()
        stamp = np.array([(self.identity, self.count, self.t, self.action)], STAMP)
        image[0, : STAMP.itemsize] = stamp.view(np.uint8)
        return image


class Paced(Counter):
    """An endless run of it leaves the cores to the processes that a test is waiting for."""

    def play(self, action):
        time.sleep(0.005)
        return super().play(action)


class Crashing(Counter):
    def play(self, action):
        return os._exit(1) if self.count > 20 else super().play(action)


class Faulty(Counter):
    """Fails in its 70th row, and tries to end the process when it is closed."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def play(self, action):
        return (self.fault(), False) if self.count == 70 else super().play(action)

    def close(self):
        sys.exit(0)


class Licensed(Counter):
    """Only TOYS_LICENCES copies can be open in a process."""

    open = 0

    def __init__(self):
        if Licensed.open >= int(os.environ["TOYS_LICENCES"]):
            raise RuntimeError("no licence is free")
        Licensed.open += 1
        super().__init__(length=11)

    def close(self):
        Licensed.open -= 1


class Slow(Licensed):
    """Each copy's first reset takes TOYS_RESET_SECONDS, in a worker alone."""

    def begin(self):
        if self.identity is None and "RAY_RAYLET_PID" in os.environ:
            time.sleep(float(os.environ["TOYS_RESET_SECONDS"]))
        super().begin()


class Rude(Toy):
    """Prints by every route, and changes directory. Its four pictures get brighter."""

    def __init__(self):
        print("from Python")
        os.system("echo from a child")
        ctypes.CDLL(None).puts(b"from C")
        os.chdir("/")

    def play(self, action):
        return 1.0, self.t == 3

    def image(self):
        return super().image() + 60 * self.t


class Rich(Toy):
    def play(self, action):
        return 1e38, False


class Cue(Toy):
    """Shows a side and pays for naming it, then shows nothing and pays for naming the other. Chance scores 1 of 2."""

    def begin(self):
        self.side = int(self.np_random.integers(2))

    def play(self, action):
        return float(action == (self.side if self.t == 1 else 1 - self.side)), self.t == 2

    def image(self):
        image = super().image()
        if self.t == 0:
            image[:, 32 * self.side : 32 * self.side + 32] = 255
        elif self.t == 2:
            image[:16] = 255
        return image


class LateCue(Cue):
    """Shows a side, then nothing for four steps, and pays for naming the side at the last. Chance scores 0.5."""

    def play(self, action):
        return float(self.t == 5 and action == self.side), self.t == 5

    def image(self):
        return super().image() if self.t == 0 else Toy.image(self)


class Sprite(Toy):
    """A faint dot of four pixels, at one of eight places on a busy background. It pays for naming the dot's half."""

    BACKGROUND = np.random.default_rng(0).integers(40, 200, (8, 8), np.uint8).repeat(8, 0).repeat(8, 1)

    def begin(self):
        self.place = int(self.np_random.integers(8))

    def play(self, action):
        reward = float(action == self.place // 4)
        self.begin()
        return reward, self.t == 10

    def image(self):
        image = self.BACKGROUND.copy()
        image[30:32, 8 * self.place + 3 : 8 * self.place + 5] += 40
        return image


class Trapdoor(Toy):
    """At one step in ten the player falls into another of four rooms, each of which looks wholly different."""

    ROOMS = np.random.default_rng(0).integers(40, 200, (4, 8, 8), np.uint8).repeat(8, 1).repeat(8, 2)

    def begin(self):
        self.room = int(self.np_random.integers(4))

    def play(self, action):
        self.room = (self.room + (self.np_random.random() < 0.1)) % 4
        return 0.0, False

    def image(self):
        return self.ROOMS[self.room]


class Constant(Toy):
    def image(self):
        return super().image() + 200

    def play(self, action):
        return 1.0, False


class TwoNoises(Cue):
    """One step, whose reward has the variance 0.25 after one cue and 1 after the other."""

    def play(self, action):
        return self.np_random.normal(scale=(0.5, 1.0)[self.side]), True


class Maze(Toy):
    """Fifteen rooms in a row, with the only reward in the last. Of four doors one leads on, and three are shut."""

    action_space = Discrete(4)
    DOORS = np.random.default_rng(0).integers(4, size=14)
    WALLPAPERS = np.random.default_rng(0).integers(256, size=(15, 4, 4), dtype=np.uint8).repeat(16, 1).repeat(16, 2)

    def begin(self):
        self.room = 0

    def play(self, action):
        self.room += int(action == self.DOORS[self.room])
        return float(over := self.room == len(self.DOORS)), over

    def image(self):
        return self.WALLPAPERS[self.room]


class Gallery(Toy):
    """Pays nothing, for 20 steps. One action of four shows a new picture of four shades, and the others a blank."""

    action_space = Discrete(4)

    def begin(self):
        self.looks = False

    def play(self, action):
        self.looks = action == 2
        return 0.0, self.t == 20

    def image(self):
        return self.looks * self.np_random.integers(256, size=(2, 2), dtype=np.uint8).repeat(32, 0).repeat(32, 1)


class Corridor(Toy):
    """The goal is the last of 24 cells. In each, one move of four leads on, two lead back, and one shows static."""

    observation_space = Box(0, 255, (32, 32), np.uint8)
    action_space = Discrete(4)
    ON, STATIC = np.random.default_rng(0).permuted(np.tile(np.arange(4), (23, 1)), axis=1).T[:2]

    def begin(self):
        self.cell, self.static = 0, False

    def play(self, action):
        self.static = action == self.STATIC[self.cell]
        if not self.static:
            self.cell = self.cell + 1 if action == self.ON[self.cell] else max(0, self.cell - 1)
        return float(over := self.cell == len(self.ON)), over

    def image(self):
        if self.static:
            return self.np_random.integers(256, size=(32, 32), dtype=np.uint8)
        image, (row, column) = np.zeros((32, 32), np.uint8), divmod(self.cell, 6)
        image[8 * row : 8 * row + 4, 5 * column : 5 * column + 4] = 255
        return image


class Shown(gym.Env):
    """One step. It shows one of two observations, and pays for the action that `best` has for it."""

    def __init__(self, space, observations, actions=None, best=(0, 1)):
        self.observation_space, self.action_space = space, actions or Discrete(2)
        self.observations, self.best = observations, best

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.observations[self.side], {}

    def step(self, action):
        assert action in self.action_space
        reward = 1 - np.abs(np.subtract(action, self.best[self.side], dtype=float)).mean()
        return self.observations[self.side], reward, True, False, {"side": self.side, "note": "text"}


class Unruly(Toy):
    """Uses and seeds the global generators, and allows one copy in a process."""

    is_open = False

    def __init__(self):
        if Unruly.is_open:
            raise RuntimeError("an emulator is open already")
        Unruly.is_open = True

    def play(self, action):
        torch.manual_seed(0)
        return np.array([np.random.rand() + random.random()]), self.t == 3

    def close(self):
        Unruly.is_open = False


def wrapped(**options):
    """Its inner id is known only where this module has been imported."""
    return gym.wrappers.FlattenObservation(gym.make("Cue-v0", **options))


class Named:
    """Stands for a user's bonus that has a text setting."""

    def __init__(self, size, actions, name: str):
        pass


gym.register("Counter-v0", Counter, kwargs={"length": 11})
gym.register("Short-v0", Counter, kwargs={"length": 3})
gym.register("Endless-v0", Counter)
gym.register("Failing-v0", Counter, kwargs={"fail_at": 40})
gym.register("Paced-v0", Paced, kwargs={"length": 11})
gym.register("Crashing-v0", Crashing)
gym.register("NotANumber-v0", Faulty, kwargs={"fault": lambda: float("nan")})
gym.register("Dividing-v0", Faulty, kwargs={"fault": lambda: 1 / 0})
gym.register("Quitting-v0", Faulty, kwargs={"fault": lambda: sys.exit(0)})
gym.register("Leaving-v0", Faulty, kwargs={"fault": lambda: os._exit(0)})
gym.register("LeavingInC-v0", Faulty, kwargs={"fault": lambda: ctypes.CDLL(None).exit(0)})
gym.register("Licensed-v0", Licensed)
gym.register("Slow-v0", Slow)
gym.register("Rude-v0", Rude)
gym.register("Rich-v0", Rich)
gym.register("Cue-v0", Cue)
gym.register("LateCue-v0", LateCue)
gym.register("Sprite-v0", Sprite)
gym.register("Trapdoor-v0", Trapdoor)
gym.register("Constant-v0", Constant, max_episode_steps=4)
gym.register("TwoNoises-v0", TwoNoises)
gym.register("Maze-v0", Maze, max_episode_steps=22)
gym.register("Gallery-v0", Gallery)
gym.register("Corridor-v0", Corridor, max_episode_steps=100)
gym.register("Unruly-v0", Unruly)
