"""Does a run's world model see the player? Regresses its position in the emulator's RAM on the model's latents.

    python benchmarks/seeing.py RUN [CHECKPOINT]

It prints R squared on environments that the regression has not met. 1 is perfect, and 0 is blind.
"""

import sys

import numpy as np
import torch

import tanken
from actors.envs.environment import Environment
from actors.policies.base import Steps
from replay.record import RolloutStats

ADDRESSES = {
    "boxing": {"x": 32, "y": 34},
    "pong": {"y": 51},
    "montezuma_revenge": {"x": 42, "y": 43},
}
ENVS, HELD_OUT, STEPS = 16, 4, 600


@torch.no_grad()
def main(run, checkpoint=None):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    agent, stats = tanken.load(run, "explore", checkpoint), RolloutStats()
    envs = [Environment(agent.settings, agent.task, np.random.default_rng(seed)) for seed in range(ENVS)]
    addresses = ADDRESSES[envs[0].game.rom]
    state, actions, latents, positions = agent.policy.initial(ENVS), [0] * ENVS, [], []
    for _ in range(STEPS):
        rows = np.array([env.step(action, stats) for env, action in zip(envs, actions, strict=True)], agent.task.row)
        chosen, state = agent.policy.act(state, Steps.of(rows), evaluating=False)
        actions = chosen.tolist()
        latents.append(torch.cat([*state[:2], torch.ones(ENVS, 1)], 1))
        positions.append([env.game.ale.getRAM()[list(addresses.values())] for env in envs])

    both = torch.stack(latents).double(), torch.tensor(np.array(positions)).double()
    (x, y), (new_x, new_y) = (
        [v[:, part].flatten(0, 1) for v in both] for part in (slice(HELD_OUT, None), slice(HELD_OUT))
    )
    weights = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ y)
    explained = 1 - (new_x @ weights - new_y).square().mean(0) / new_y.var(0)
    print(f"At {agent.frames:,} frames:", *(f"{name} {r:.2f}" for name, r in zip(addresses, explained, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
