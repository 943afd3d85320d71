"""Optimisers that clip, and whose whole state is buffers: fixed in memory for a CUDA graph, and saved like weights."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Optimizer(nn.Module, ABC):
    """A step whose gradient is not finite changes nothing, and is counted in `skipped`. The host reads nothing."""

    skipped: Tensor

    def __init__(self, trained: nn.Module, lr: float, clip: float, moments: list[str]) -> None:
        super().__init__()
        self.lr, self.clip = lr, clip
        self.trained = {name.replace(".", "/"): p for name, p in trained.named_parameters() if p.requires_grad}
        self.register_buffer("skipped", torch.zeros((), dtype=torch.long))
        for name, parameter in self.trained.items():
            for moment in moments:
                self.register_buffer(f"{name}:{moment}", torch.zeros_like(parameter))

    @torch.no_grad()
    def step(self) -> Tensor:
        """Applies the gradients and clears them. Returns their norm before clipping."""
        gradients = {name: p.grad for name, p in self.trained.items() if p.grad is not None}
        if not gradients:
            return self.skipped.new_zeros((), dtype=torch.float32)
        norm = nn.utils.get_total_norm(gradients.values())
        broken = ~norm.isfinite()
        self.skipped += broken
        self._descend(gradients, (norm / self.clip).clamp(min=1), broken)
        for parameter in self.trained.values():
            parameter.grad = None
        return norm

    @abstractmethod
    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        """Takes a step along the gradients divided by `excess`, unless they are `broken`."""


class Adam(Optimizer):
    def __init__(
        self,
        trained: nn.Module,
        lr: float,
        clip: float = math.inf,
        decay: float = 0.0,
        eps: float = 1e-5,
        amsgrad: bool = False,
    ) -> None:
        """`decay` is the share by which weights shrink each step, whatever the rate."""
        super().__init__(trained, lr, clip, ["mean", "square"] + ["peak"] * amsgrad)
        self.decay, self.eps, self.amsgrad = decay, eps, amsgrad
        for name in self.trained:
            self.register_buffer(f"{name}:steps", torch.zeros(()))

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        def state(part: str) -> list[Tensor]:
            return [getattr(self, f"{name}:{part}") for name in gradients]

        adam(
            [self.trained[name] for name in gradients],
            list(gradients.values()),
            state("mean"),
            state("square"),
            state("peak") if self.amsgrad else [],
            state("steps"),
            fused=True,  # the fused kernel also divides and skips
            grad_scale=excess,
            found_inf=broken.float(),
            capturable=broken.is_cuda,
            lr=self.lr,
            eps=self.eps,
            weight_decay=self.decay / self.lr,
            decoupled_weight_decay=True,
            beta1=0.9,
            beta2=0.999,
            amsgrad=self.amsgrad,
            maximize=False,
        )


class RMSprop(Optimizer):
    """Epsilon is added outside the root."""

    def __init__(
        self, trained: nn.Module, lr: float, clip: float, smoothing: float, eps: float, momentum: float = 0.0
    ) -> None:
        super().__init__(trained, lr, clip, ["square", "velocity"] if momentum else ["square"])
        self.smoothing, self.eps, self.momentum = smoothing, eps, momentum

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        sound, gain = (~broken).float(), torch.where(broken, 0, 1 / excess)
        for name, gradient in gradients.items():
            gradient.nan_to_num_().mul_(gain)
            square = getattr(self, f"{name}:square").lerp_(gradient.square(), sound * (1 - self.smoothing))
            change = gradient.div_(square.sqrt().add_(self.eps))
            if self.momentum:
                velocity = getattr(self, f"{name}:velocity")
                change = sound * velocity.mul_(1 - sound * (1 - self.momentum)).add_(change)
            self.trained[name].sub_(change, alpha=self.lr)
