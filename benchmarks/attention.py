"""Does A3C attend to the ball and the paddle? Compares its gate on Breakout with their positions in the emulator's RAM.

    python benchmarks/attention.py RUN [PICTURE.png]

It prints the mean gate at each, and in the same cells while neither is near: a gate that only favours a part of the
screen has the same in both.
"""

import sys

import cv2
import numpy as np
import torch

import tanken
from actors.envs.environment import Environment
from actors.policies.base import Steps
from replay.record import RolloutStats

BALL_X, BALL_Y, PADDLE_X = 99, 101, 72
TOP, SIDE = 34, 160  # of the cropped screen, in pixels
STEPS, SHOWN = 10_000, 6


def centres(ram):
    """The ball's and the paddle's row and column, as shares of the cropped screen."""
    return np.array([[ram[BALL_Y] + 11 - TOP, ram[BALL_X] - 48], [191 - TOP, ram[PADDLE_X] - 39]]) / SIDE


@torch.no_grad()
def play(agent):
    """The gate, the two centres and the screen, at each step on which the ball is in play."""
    env, stats = Environment(agent.settings, agent.task, np.random.default_rng(0), renders=True), RolloutStats()
    state, action = agent.policy.initial(1), 0
    for _ in range(STEPS):
        steps = Steps.of(np.array([env.step(action, stats)], agent.task.row))
        chosen, state = agent.policy.act(state, steps, evaluating=True)
        action, places = chosen.item(), centres(env.game.ale.getRAM().astype(int))
        if ((places >= 0) & (places < 1)).all():
            gate = 1 + agent.policy.network.encode(steps.image, steps.vector).maps[0, ..., 0]
            yield gate.numpy(), places, env.game.screen()[TOP : TOP + SIDE]


def draw(gates, screens, path):
    """Screens, and below each its gate. All the gates have one scale."""
    heats = cv2.normalize(gates, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    heats = [cv2.resize(heat, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST) for heat in heats]
    below = cv2.applyColorMap(np.hstack(heats), cv2.COLORMAP_INFERNO)
    cv2.imwrite(path, np.vstack([np.hstack(screens)[..., ::-1], below]))


def main(run, picture=None):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    agent = tanken.load(run)
    gates, places, screens = map(np.array, zip(*play(agent), strict=True))
    cells, grid = (places * gates.shape[1]).astype(int), np.indices(gates.shape[1:])
    far = (np.abs(cells[..., None, None] - grid).max(2) > 1).all(1)
    usual = (gates * far).sum(0) / far.sum(0).clip(1)
    print(f"At {agent.frames:,} frames, the gate is {gates[far].mean():.2f} away from both.")
    for name, (row, column) in zip(("ball", "paddle"), cells.transpose(1, 2, 0), strict=True):
        own = gates[np.arange(len(gates)), row, column]
        print(f"At the {name} it is {own.mean():.2f}, and {usual[row, column].mean():.2f} there otherwise.")
    if picture:
        shown = np.linspace(0, len(gates), SHOWN + 2, dtype=int)[1:-1]
        draw(gates[shown], screens[shown], picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
