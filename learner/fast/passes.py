"""Replays a bonus's pass over a rollout, with all its small learning steps, as one CUDA graph."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from learner.fast.accelerator import cause_of
from learner.fast.check import Disagreement
from learner.fast.graph import Graph
from learner.fast.paths import restoring

log = logging.getLogger("tanken")

Pass = Callable[..., tuple[Tensor, ...]]

TOLERANCE = 0.1  # of a result's norm: a GPU adds in no fixed order, and each learning step magnifies that


class CapturedPass:
    """Each shape of rollout gets a graph. One that fails, or differs from the plain pass, is not used."""

    def __init__(self, plain: Pass, model: nn.Module) -> None:
        self.plain, self.model = plain, model
        self._by_shape: dict[torch.Size, Pass] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if (shape := inputs[0].shape) not in self._by_shape:
            self._by_shape[shape] = self._capture(*inputs)
        return tuple(result.clone() for result in self._by_shape[shape](*inputs))

    def _capture(self, *inputs: Tensor) -> Pass:
        try:
            graph = Graph(self.plain, inputs, self.model, torch.cuda.Stream())
            verify(graph, self.plain, self.model, *inputs)
        except Exception as failure:  # CUDA's, or a Disagreement
            name = type(self.model).__name__
            log.warning("%s runs eagerly, which is slower: its graph failed (%s).", name, cause_of(failure))
            return self.plain
        return graph


def verify(fast: Pass, plain: Pass, model: nn.Module, *inputs: Tensor) -> None:
    """Raises Disagreement unless both give the same from the same state, which is left as it was."""
    results = []
    for each in (plain, fast):
        with restoring(model), torch.random.fork_rng([inputs[0].device] * inputs[0].is_cuda):
            results.append([result.clone() for _ in range(2) for result in each(*inputs)])  # the second shows learning
    for expected, found in zip(*results, strict=True):
        if not (found - expected).float().norm() <= TOLERANCE * expected.float().norm():
            raise Disagreement("its results are not the plain pass's")
