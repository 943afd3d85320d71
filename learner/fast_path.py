"""Makes plain update code fast from outside: bfloat16, compiled blocks, a side stream and one CUDA graph.

On a CPU the same code runs as it is written, and needs no compiler.
"""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from actors.policies.base import choose_dtype
from configs.errors import BadInput, RunFailed

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

WARM_UP_CALLS = 3


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise BadInput(f"device={name} is unknown. Use auto, cpu, cuda or cuda:N.")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= gpus:
        raise BadInput(f"device={name}, but torch {torch.__version__} finds {gpus or 'no'} GPU here. Use device=cpu.")
    return torch.device("cuda", index)


class FastPath:
    def __init__(self, device: torch.device, precision: str, capture: bool) -> None:
        self.device, self.dtype = device, choose_dtype(precision, device)
        self.on_gpu = device.type == "cuda"
        self.captures = self.on_gpu and capture
        if self.on_gpu:
            torch.cuda.set_device(device)
            self._side = torch.cuda.Stream()
            torch.backends.cudnn.benchmark = True
            torch._dynamo.config.recompile_limit = 64  # one function serves several shapes, and several learners

    def autocast(self) -> AbstractContextManager:
        """Without the cache of cast weights, which a graph would freeze."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False)

    def compile(self, block: F) -> F:
        """For single cells and losses. An unrolled loop takes minutes to compile, and the graph removes its cost."""
        return torch.compile(block, dynamic=False, fullgraph=True) if self.captures else block  # type: ignore[return-value]

    @contextmanager
    def beside(self) -> Iterator[None]:
        """Runs a block beside what follows it, until `join`. What the block reads must stay alive until then."""
        if not self.captures:
            yield
            return
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            yield

    def join(self) -> None:
        if self.captures:
            torch.cuda.current_stream().wait_stream(self._side)

    def capture(self, update: Callable[..., T], state: nn.Module) -> Callable[..., T]:
        """`update` takes tensors of fixed shapes, changes only `state`, in place, and reads nothing on the host."""
        return _Graph(update, state, self.device) if self.captures else update

    def load(self, *inputs: Tensor) -> list[Tensor]:
        """Prepares a batch for a captured update: pinned memory is copied to a GPU without the host waiting."""
        return [tensor.pin_memory() if self.captures else tensor.to(self.device) for tensor in inputs]


def read_later(result: Tensor) -> Callable[[], np.ndarray]:
    """Starts a copy to the host. The returned function waits for it, and for no work that was queued later."""
    if not result.is_cuda:
        return result.numpy
    copy, arrived = result.to("cpu", non_blocking=True), torch.cuda.Event()
    arrived.record()

    def read() -> np.ndarray:
        arrived.synchronize()
        return copy.numpy()

    return read


@contextmanager
def restoring(module: nn.Module) -> Iterator[None]:
    """Undoes, in place, whatever the block does to a module's state."""
    saved = {name: value.clone() if isinstance(value, Tensor) else value for name, value in module.state_dict().items()}
    try:
        yield
    finally:
        module.load_state_dict(saved)


class _Graph(Generic[T]):
    """Records a function on its first call and replays it ever after. Each replay overwrites the last one's result."""

    def __init__(self, update: Callable[..., T], state: nn.Module, device: torch.device) -> None:
        self.update, self.state, self.device = update, state, device
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> T:
        if self.graph is None:
            self.inputs = [tensor.to(self.device, copy=True) for tensor in inputs]
            try:
                self.graph = self._record()
            except Exception as error:  # most often the compiler's
                mend = "It needs a C compiler and Python's headers. `capture=false` does without, far more slowly."
                raise RunFailed(f"The update could not be compiled and captured: {error}\n{mend}") from error
        for buffer, tensor in zip(self.inputs, inputs, strict=True):
            buffer.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.result

    def _record(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream(priority=-1)  # the main line of work goes before the side stream
        with restoring(self.state):  # the warm-up takes real optimiser steps
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    self.update(*self.inputs)
            torch.cuda.synchronize()
        gc.collect()  # an earlier learner's graph must not be freed during this capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.result = self.update(*self.inputs)
        return graph
