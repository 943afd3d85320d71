"""CUDA graphs, and the path that records a whole update as one, optimisers included."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from learner.base import Metrics
from learner.fast.paths import Path, RewrittenPath, restoring
from learner.fast.rewrites import Rewrites
from learner.fast.update import Update

WARM_UP_CALLS = 3  # the first runs the blocks eagerly, the second compiles them, and the third settles the allocator


class Graph:
    """A function of tensors on the device, recorded once. Each replay overwrites the last one's result."""

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], state: nn.Module, stream: torch.cuda.Stream
    ) -> None:
        self._inputs, self._graph = [tensor.to(stream.device, copy=True) for tensor in inputs], torch.cuda.CUDAGraph()
        with restoring(state), _on(stream):  # the warm-up takes real optimiser steps
            for _ in range(WARM_UP_CALLS):
                function(*self._inputs)
            with _refusing_host_reads():  # here they are a plain error; a failed capture would spoil CUDA's state
                function(*self._inputs)
        gc.collect()  # an earlier graph must not be freed during this capture
        try:
            with _on(stream), torch.cuda.graph(self._graph, stream=stream):
                self._result = function(*self._inputs)
        except Exception:
            state.zero_grad()
            with torch.cuda.graph(torch.cuda.CUDAGraph()):  # or torch's generator would stay in the broken capture
                torch.zeros((), device=stream.device)
            raise

    def __call__(self, *inputs: Tensor) -> Any:
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer.copy_(tensor if tensor.is_cuda else tensor.pin_memory(), non_blocking=True)
        self._graph.replay()
        return self._result


class CapturedPath(RewrittenPath):
    """Each replay overwrites the last one's metrics."""

    def __init__(self, update: Update, device: torch.device, dtype: torch.dtype, compiles: bool) -> None:
        super().__init__(update, device, dtype, Rewrites(update, dtype, for_gpu=True, compiles=compiles))
        self._main, self._side = torch.cuda.Stream(priority=-1), torch.cuda.Stream()
        self._in_use: Any = None

    def prepare(self, *batch: Tensor) -> None:
        self._graph = Graph(super().__call__, batch, self.update.state, self._main)

    def __call__(self, *batch: Tensor) -> Metrics:
        return dict(self._graph(*batch))

    def beside(self, work: Callable[..., Metrics], *arguments: Any) -> Metrics:
        """A backward pass writes only gradients and runs no module's code, so the two streams cannot race."""
        self._in_use = arguments  # or the main stream could take their memory while the side stream reads it
        self._side.wait_stream(self._main)
        with torch.cuda.stream(self._side):
            return work(*arguments)

    def _backward(self, *batch: Tensor) -> Metrics:
        with self.rewrites.applied():
            try:
                return Path._backward(self, *batch)
            finally:  # even after an error, since a capture cannot end while a stream is left out
                if self._in_use is not None:
                    self._main.wait_stream(self._side)
                    self._in_use = None


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Runs a block on a stream, after all earlier work and before all later work."""
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()


@contextmanager
def _refusing_host_reads() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
