"""Pseudo-counts from a context-tree-switching model of each pixel (Bellemare et al. 2016, Veness et al. 2012)."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from actors.envs.task import Task
from configs.bonus import BonusSettings
from learner.bonuses.frame import LEVELS, FrameBonus, Frames, pseudo_count_bonus
from replay.jit import jit

DEPTH = 4
NODES = sum(LEVELS**depth for depth in range(DEPTH + 1))
PRIOR = 1 / LEVELS  # the count with which each level starts
STAY = LEVELS  # a node holds its counts, then its weight against its child's, less 1/2 so that all starts at zero


@jit
def _find_path(context: np.ndarray, path: np.ndarray) -> None:
    path[0] = 0
    for depth in range(DEPTH):
        path[depth + 1] = path[depth] * LEVELS + 1 + context[depth]


@jit
def _predict(tree: np.ndarray, path: np.ndarray, level: int, switch: float) -> float:
    """The level's probability: each node mixes its own estimate with its child's. With `switch` > 0, learns it too."""
    mixed = 0.0
    for depth in range(DEPTH, -1, -1):
        node = tree[path[depth]]
        total = 0.0
        for other in range(LEVELS):
            total += node[other]
        own = (node[level] + PRIOR) / (total + LEVELS * PRIOR)
        stay = 1.0 if depth == DEPTH else node[STAY] + 0.5
        mixed = stay * own + (1 - stay) * mixed
        if switch > 0:
            posterior = stay * own / mixed
            node[STAY] = (1 - switch) * posterior + switch * (1 - posterior) - 0.5
            node[level] += 1
    return mixed


@jit
def _learn(trees: np.ndarray, contexts: np.ndarray, levels: np.ndarray, seen: int) -> np.ndarray:
    """Each frame's gain. Pixels are independent, so each tree takes all the frames in turn while it is in the cache."""
    gains, path = np.zeros(levels.shape[1]), np.empty(DEPTH + 1, np.int64)
    for pixel in range(len(trees)):
        for frame in range(len(gains)):
            _find_path(contexts[pixel, frame], path)
            before = _predict(trees[pixel], path, levels[pixel, frame], 1 / (seen + frame + 2))
            gains[frame] += np.log(_predict(trees[pixel], path, levels[pixel, frame], 0.0) / before)
    return gains


class CTS(FrameBonus):
    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.trees = np.zeros((settings.size**2, NODES, LEVELS + 1), np.float32)  # on the host, wherever the learner is
        self.seen = 0

    def observe(self, frames: Frames) -> Tensor:
        levels = self.quantise(frames.after).byte().cpu()
        gains = _learn(self.trees, _contexts(levels), levels.flatten(1).T.contiguous().numpy(), self.seen)
        self.seen += len(levels)
        return pseudo_count_bonus(torch.from_numpy(gains))

    def probabilities(self, levels: Tensor) -> np.ndarray:
        """Each pixel's distribution [pixels, LEVELS] in one frame, given its earlier neighbours."""
        result, path = np.empty((len(self.trees), LEVELS)), np.empty(DEPTH + 1, np.int64)
        for pixel, context in enumerate(_contexts(levels[None].byte())):
            _find_path(context[0], path)
            result[pixel] = [_predict(self.trees[pixel], path, level, 0.0) for level in range(LEVELS)]
        return result

    def get_extra_state(self) -> dict[str, Any]:
        """Only the nodes that have been visited, which are few."""
        nodes = self.trees.reshape(-1, LEVELS + 1)
        visited = np.flatnonzero(nodes[:, :LEVELS] @ np.ones(LEVELS, np.float32))
        return {"seen": self.seen, "visited": torch.from_numpy(visited), "nodes": torch.from_numpy(nodes[visited])}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.trees, self.seen = np.zeros(self.trees.shape, np.float32), state["seen"]
        self.trees.reshape(-1, LEVELS + 1)[state["visited"].numpy()] = state["nodes"].numpy()


def _contexts(levels: Tensor) -> np.ndarray:
    """[pixels, N, DEPTH]: the neighbours to the left, above, above left and above right; 0 outside the frame."""
    padded = F.pad(levels, (1, 1, 1, 0))
    neighbours = padded[:, 1:, :-2], padded[:, :-1, 1:-1], padded[:, :-1, :-2], padded[:, :-1, 2:]
    return torch.stack(neighbours, -1).flatten(1, 2).transpose(0, 1).contiguous().numpy()
