"""How many gradients A3C's learner can take in, apply and answer with weights, through Ray and the real run loop."""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import psutil
import torch

from actors.policies.a3c import Gradient
from actors.policies.base import Weights, flatten
from actors.worker import Collector, Done
from configs.errors import BadInput
from configs.load import load
from replay.record import Rollout, RolloutStats
from tanken.bench.parts import round_seconds
from tanken.bench.timing import Figures, Overrides
from tanken.folder import RunFolder
from tanken.training import launch
from tanken.training.hooks import Row

SENDERS, SENDER_BYTES = 64, 600e6  # twice what one takes
PATIENCE = 900  # seconds
ROWS = 10  # of metrics, once every sender is up


class Sender(Collector):
    """Plays nothing, and answers at once with a gradient of the right size. Each counts as a step."""

    @cached_property
    def gradient(self) -> Gradient:
        values = torch.randn_like(flatten(self.policy.parameters())).numpy()
        return Gradient(values, {"a3c/return": 0, "a3c/return_deviation": 1})

    def begin(self, weights: Weights) -> Done:
        self.rollouts += 1
        stats = RolloutStats(version=weights.version, steps=1)
        return Done(Rollout(self.worker_id, self.rollouts, stats, self.gradient))


def intake(overrides: Overrides) -> Figures:
    """The senders share the machine, so the limit is by the processor time of the learner, with Ray's threads in it."""
    senders = max(1, min(SENDERS, int(psutil.virtual_memory().available // SENDER_BYTES)))
    quiet = {"workers": senders, "log_seconds": 2, "eval.episodes": 0, "dashboard": False, "worker_patience": 600}
    settings = load("a3c-variance", quiet | dict(overrides))
    if settings.workers < 1:
        raise BadInput("The case gradients needs a number of workers, from 1 up.")
    marks: list[tuple[float, float, float]] = []

    def mark(row: Row, folder: Path) -> None:
        if row["workers/live"] == settings.workers:
            marks.append((row["steps"], row["seconds"], time.process_time()))
        if len(marks) == ROWS or row["seconds"] > PATIENCE:
            RunFolder(folder).request("stop")

    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(sys.stderr),
        patch.object(launch, "Collector", Sender),
    ):
        launch.train(settings, scratch, hook=mark)
    if len(marks) < ROWS:
        raise BadInput(f"The senders did not all start within {PATIENCE} s. Ask for fewer workers.")
    gradients, seconds, processor = (last - first for first, last in zip(marks[1], marks[-1], strict=True))
    yield "gradients_senders", settings.workers
    yield "gradients_per_second", round(gradients / seconds)
    yield "gradients_per_processor_second", round(gradients / processor)
    yield "gradients_workers_at_the_limit", round(gradients / processor * round_seconds(settings))
