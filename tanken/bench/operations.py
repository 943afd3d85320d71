"""Counts the operations in a Dreamer update as a GPU would be given them, which needs no GPU."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from actors.envs.task import find_task
from configs.load import load
from learner.fast.paths import RewrittenPath
from learner.fast.rewrites import Rewrites
from tanken.algorithms import make_learner
from tanken.bench.timing import Figures, Overrides, random_batch

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}  # which no compiler fuses
FREE = {"_unsafe_view", "empty", "empty_like", "empty_strided"}


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not operation.is_view and (name := operation.overloadpacket.__name__) not in FREE:
            self.counts[name] += 1
        return operation(*args, **kwargs or {})


def without_values(learner: torch.nn.Module) -> None:
    """Moves a learner to the meta device, where tensors have only shapes. Its optimisers keep their parameters."""
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        learner.to("meta")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def count(overrides: Overrides) -> Figures:
    for preset in ("dreamer", "explore"):
        settings: Any = load(preset, {**overrides, "device": "cpu", "precision": "float32"})
        task = find_task(settings)
        learner: Any = make_learner(settings, task)
        without_values(learner)
        batch = [tensor.to("meta") for tensor in learner.tensors(random_batch(settings, task))]
        update = learner.accelerator.update
        path = RewrittenPath(update, torch.device("meta"), torch.float32, Rewrites(update, torch.float32, for_gpu=True))
        with Counting() as counting:
            path(*batch)
        yield f"{preset}_operations", counting.counts.total()
        yield f"{preset}_products", sum(counting.counts[name] for name in PRODUCTS)
