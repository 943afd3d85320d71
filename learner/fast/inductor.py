"""Tunes torch's compiler for an update whose time goes to launching small kernels.

Nothing here changes a value. Each choice is between two ways that the compiler already has of doing the same thing.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch._inductor import ir, lowering
from torch._inductor.choices import InductorChoices
from torch._inductor.scheduler import Scheduler

OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # the plain path's random numbers, so that the two can be compared
    "aggressive_fusion": True,  # independent operations of one shape share a kernel
    "score_fusion_memory_threshold": 0,
    # With these two, a sample of z and its flattened copies come from one kernel.
    "realize_opcount_threshold": 8,
    "loop_ordering_after_fusion": False,
}
SHORT_COLUMN, SHORT_SUM = 1024, 2**15  # numbers that one kernel adds up in about the time of a second launch

_split_factor, _can_fuse = InductorChoices.reduction_split_factor, InductorChoices.can_fuse


@contextmanager
def tuned() -> Iterator[None]:
    """The choices for which the compiler has no option. A backward pass is compiled when it first runs."""
    with (
        patch.object(lowering, "pointwise_cat", _cat_in_place),
        patch.object(InductorChoices, "reduction_split_factor", staticmethod(_split_only_long_sums)),
        patch.object(Scheduler, "can_fusion_increase_peak_memory", lambda *_: False),
        patch.object(Scheduler, "are_long_distant_nodes", lambda *_: False),
        patch.object(InductorChoices, "can_fuse", staticmethod(_fuse_independent_sums)),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", category=UserWarning, module=r"torch\._inductor")  # advice on our choices
        yield


def _cat_in_place(inputs: Any, dim: int = 0) -> Any:
    """Each part is written into the result by the kernel that makes it, as the compiler always does on a CPU."""
    return ir.TensorBox(ir.ConcatKernel.create(inputs, dim))


def _split_only_long_sums(device: Any, length: int, outputs: int, inner_reduction: bool) -> int:
    if length <= SHORT_COLUMN or length * outputs <= SHORT_SUM:
        return 1
    return _split_factor(device, length, outputs, inner_reduction)


def _fuse_independent_sums(scheduler: Any, first: Any, second: Any, shared_data_score: int) -> bool:
    """Such as the gradients of a network's biases."""
    both_sums = first.is_reduction() and second.is_reduction()
    return _can_fuse(scheduler, first, second, max(shared_data_score, both_sums))
