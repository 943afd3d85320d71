"""The Learner contract."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actors.policies.base import Policy, State, Steps
from replay.notes import Noting
from replay.streams import Reader

Metrics = dict[str, Tensor]  # scalars, on the learner's device


class Diagnosis(NamedTuple):
    pictures: dict[str, Tensor]  # bytes [height, width, channels]
    warnings: list[str]


class Learner(nn.Module, ABC):
    """Owns the master policy. Its `state_dict()` is everything that a checkpoint needs, optimisers included."""

    policy: Policy
    relabel: Reader | None = None  # gives the rewards with which new rows are stored, if not their own
    noting: Noting | None = None  # what its batches need beside their rows

    def __init__(self) -> None:
        super().__init__()
        self.updates = 0
        self._names: list[str] = []
        self._sums: Tensor | float = 0.0
        self._count = 0

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def _learn(self, batch: Any) -> tuple[Metrics, Any]:
        """One update. Returns its metrics, always the same ones, and feedback for the channel."""

    def update(self, batch: Any) -> Any:
        metrics, feedback = self._learn(batch)
        self.updates += 1
        self._names = list(metrics)
        self._sums += torch.stack(list(metrics.values()))  # on the device: the host does not wait
        self._count += 1
        return feedback

    def metrics(self) -> dict[str, float]:
        """The means since the last call, and how many optimiser steps the whole run has skipped."""
        means = (self._sums / self._count).tolist() if isinstance(self._sums, Tensor) else []
        self._sums, self._count = 0.0, 0
        skipped = sum(int(count) for name, count in self.named_buffers() if name.endswith(".skipped"))
        return dict(zip(self._names, means, strict=False)) | {"learner/skipped_steps": skipped}

    def diagnose(self) -> Diagnosis:
        """How learning is going, in ways that metrics do not show. It changes nothing."""
        return Diagnosis({}, [])

    def explain(self, state: State, steps: Steps, evaluating: bool) -> dict[str, Tensor]:
        """For a video, what the agent makes of one row: images [H, W, C] of bytes, maps [H, W] and scalars."""
        return {}

    def get_extra_state(self) -> int:
        return self.updates

    def set_extra_state(self, state: int) -> None:
        self.updates = state
