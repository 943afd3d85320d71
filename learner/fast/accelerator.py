"""Runs a learner's update on the fastest path that works and is right."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from torch import Tensor, nn

from learner.base import Metrics
from learner.fast.check import Check
from learner.fast.device import Hardware, UpdateQueue
from learner.fast.graph import CapturedPath
from learner.fast.paths import Path, RewrittenPath
from learner.fast.rewrites import Rewrites
from learner.fast.update import Update

log = logging.getLogger("tanken")

PLAIN = "the plain update"


class Accelerator:
    """The path is chosen at the first update, when there is a real batch on which to check it."""

    def __init__(self, update: Update, hardware: Hardware) -> None:
        self.update, self.hardware = update, hardware
        self.path: Path | None = None
        self.path_name = ""
        self._queue = UpdateQueue()

    def __call__(self, *batch: Tensor) -> Metrics:
        if self._has_hooks():
            metrics = self._path_for_hooks(*batch)
        else:
            if self.path is None:
                self.path_name, self.path = first_sound(self._candidates(), self._plain(), batch)
            metrics = self.path(*batch)
        if self.hardware.is_gpu:
            self._queue.add()
        return metrics

    def _plain(self) -> Path:
        return Path(self.update, self.hardware.device, self.hardware.dtype)

    def _candidates(self) -> dict[str, Callable[[], Path]]:
        """The fastest first."""
        update, (device, dtype, captures), for_gpu = self.update, self.hardware, self.hardware.is_gpu
        candidates: dict[str, Callable[[], Path]] = {}
        if captures:
            candidates["the compiled graph"] = lambda: CapturedPath(update, device, dtype, compiles=True)
            candidates["the graph without the compiler"] = lambda: CapturedPath(update, device, dtype, compiles=False)
        candidates["the eager update"] = lambda: RewrittenPath(update, device, dtype, Rewrites(update, dtype, for_gpu))
        return candidates

    @cached_property
    def _hookable(self) -> tuple[list[nn.Module], list[nn.Parameter]]:
        return list(self.update.networks.modules()), list(self.update.networks.parameters())

    def _has_hooks(self) -> bool:
        modules, parameters = self._hookable
        return (
            any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks or m._backward_pre_hooks for m in modules)
            or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters)
            or bool(nn.modules.module._has_any_global_hook())
        )

    @cached_property
    def _path_for_hooks(self) -> Path:
        log.warning("A network has a hook, which a faster path could pass over. While it has, updates run plainly.")
        return self._plain()


def first_sound(candidates: Mapping[str, Callable[[], Path]], plain: Path, batch: Sequence[Tensor]) -> tuple[str, Path]:
    """The first path that can be prepared and agrees with the plain one, or else the plain one; with its name."""
    check, failures = Check(plain, batch) if plain.update.repeatable else None, []
    for name, make in candidates.items():
        try:
            path = make()
            path.prepare(*batch)
            error = check.verify(path) if check else None
            break
        except Exception as failure:  # the compiler's, CUDA's or a Disagreement
            log.debug("Why %s failed:", name, exc_info=True)
            failures.append(f"{name} failed ({cause_of(failure)})")
    else:
        name, path = PLAIN, plain
    if failures:
        log.warning("Training on %s, which is slower: %s.", name, "; ".join(failures))
    elif error is None:
        log.info("Training on %s, unchecked: a trial of this bonus could not be undone.", name)
    else:
        log.info(
            "Training on %s. Its gradients agree with the plain update's (%.0f%% of the limit).", name, 100 * error
        )
    return name, path


def cause_of(error: Exception) -> str:
    """The compiler wraps the error that matters, and follows it with pages of advice."""
    error = getattr(error, "inner_exception", error)
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
