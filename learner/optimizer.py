"""Optimisers that clip, and whose whole state is buffers: fixed in memory for a CUDA graph, and saved like weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

BETA1 = 0.9
WARM_UP = 1000  # LaProp's steps until its full rate


class Optimizer(nn.Module, ABC):
    """A step whose gradient is not finite changes nothing, and is counted in `skipped`. The host reads nothing."""

    skipped: Tensor
    clip: Tensor

    def __init__(self, trained: nn.Module, lr: float, clip: float, moments: list[str]) -> None:
        super().__init__()
        self.lr = lr
        self.trained = {name.replace(".", "/"): p for name, p in trained.named_parameters() if p.requires_grad}
        self.register_buffer("skipped", torch.zeros((), dtype=torch.long))
        self.register_buffer("clip", torch.tensor(float(clip)), persistent=False)
        for name, parameter in self.trained.items():
            for moment in moments:
                self.register_buffer(f"{name}:{moment}", torch.zeros_like(parameter))

    def step(self) -> Tensor:
        """Applies the gradients and clears them. Returns their norm before clipping."""
        return step_together([self])[0]

    def _state(self, part: str, names: Iterable[str]) -> list[Tensor]:
        return [getattr(self, f"{name}:{part}") for name in names]

    def _step_counts(self, names: Iterable[str]) -> list[Tensor]:
        """The counters of these parameters, which rise before each step that is taken."""
        return []

    @abstractmethod
    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        """Takes a step along the gradients divided by `excess`, unless `broken` is 1."""


@torch.no_grad()
def step_together(optimizers: Sequence[Optimizer]) -> Tensor:
    """One step of each, clipped on its own. Returns their gradients' norms. Together they need fewer GPU kernels."""
    gradients = [{name: p.grad for name, p in each.trained.items() if p.grad is not None} for each in optimizers]
    if not any(gradients):
        return optimizers[0].clip.new_zeros(len(optimizers))
    by_tensor = torch.stack(torch._foreach_norm([gradient for own in gradients for gradient in own.values()]))
    norms = torch.stack(torch._foreach_norm(by_tensor.split([len(own) for own in gradients])))
    excess = (norms / torch.stack([each.clip for each in optimizers])).clamp_(min=1)
    sound = (norms < math.inf).float()
    broken = 1 - sound
    torch._foreach_add_([each.skipped for each in optimizers], broken.long().unbind())
    counts = [
        (x, add) for each, own, add in zip(optimizers, gradients, sound, strict=True) for x in each._step_counts(own)
    ]
    if counts:
        torch._foreach_add_(*zip(*counts, strict=True))
    for optimizer, own, own_excess, own_broken in zip(optimizers, gradients, excess, broken, strict=True):
        if own:
            optimizer._descend(own, own_excess, own_broken)
        for parameter in optimizer.trained.values():
            parameter.grad = None
    return norms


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
        self.decay, self.eps, self.amsgrad, self.beta1 = decay, eps, amsgrad, BETA1
        for name in self.trained:
            self.register_buffer(f"{name}:steps", torch.zeros(()))

    def means(self) -> dict[str, Tensor]:
        """The running mean of each parameter's gradient."""
        return {name: getattr(self, f"{name}:mean") for name in self.trained}

    def _step_counts(self, names: Iterable[str]) -> list[Tensor]:
        return self._state("steps", names)

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        values = [self.trained[name] for name in gradients]
        self._adam(values, gradients, excess, broken, self.lr, self.beta1, self.decay)

    def _adam(
        self,
        values: Sequence[Tensor],
        gradients: dict[str, Tensor],
        excess: Tensor,
        broken: Tensor,
        lr: float,
        beta1: float,
        decay: float,
    ) -> None:
        mean, square, steps = (self._state(part, gradients) for part in ("mean", "square", "steps"))
        moments = mean, square, self._state("peak", gradients) if self.amsgrad else [], steps
        _fused_adam(values, list(gradients.values()), moments, excess, broken, lr, (beta1, 0.999), self.eps, decay)


class LaProp(Adam):
    """DreamerV3's. It divides gradients by their running size before it averages them, and its rate warms up.

    Each tensor's gradient is clipped on its own, to the share `clip` of that tensor's norm.
    """

    steps: Tensor

    def __init__(self, trained: nn.Module, lr: float, clip: float, decay: float, eps: float) -> None:
        super().__init__(trained, lr, decay=decay, eps=eps)
        self.share = clip
        self.register_buffer("steps", torch.zeros(()))
        for name, parameter in self.trained.items():
            self.register_buffer(f"{name}:velocity", torch.zeros_like(parameter))

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        parameters: list[Tensor] = [self.trained[name] for name in gradients]
        velocities = self._state("velocity", gradients)
        sizes, norms = (torch.stack(torch._foreach_norm(own)) for own in (parameters, list(gradients.values())))
        excesses = (norms / (self.share * sizes.clamp(min=1e-3))).clamp(min=1)
        torch._foreach_div_(list(gradients.values()), excesses.unbind())
        # With no momentum of its own, and a rate and a decay of 1 - beta, Adam keeps a running mean of its own steps.
        self._adam(velocities, gradients, excess, broken, lr=1 - BETA1, beta1=0, decay=1 - BETA1)
        sound = 1 - broken
        rate = self.lr * (self.steps / WARM_UP).clamp(max=1) / (1 - BETA1 ** (self.steps + 1))
        if self.decay:
            torch._foreach_mul_(parameters, 1 - sound * self.decay)
        torch._foreach_add_(parameters, list(torch._foreach_mul(velocities, sound * rate)))
        self.steps += sound


class RMSprop(Optimizer):
    """A3C's, which adds epsilon outside the root. It is Adam after many steps, with each gradient as its own mean."""

    forever: Tensor

    def __init__(self, trained: nn.Module, lr: float, clip: float, smoothing: float, eps: float) -> None:
        super().__init__(trained, lr, clip, ["square"])
        self.smoothing, self.eps = smoothing, eps
        self.register_buffer("forever", torch.tensor(1e9), persistent=False)

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        values, own = [self.trained[name] for name in gradients], list(gradients.values())
        moments: tuple[list[Tensor], ...] = own, self._state("square", gradients), [], [self.forever] * len(own)
        _fused_adam(values, own, moments, excess, broken, self.lr, (0, self.smoothing), self.eps, decay=0)


class MomentumRMSprop(Optimizer):
    """TensorFlow's, which adds epsilon inside the root and starts the mean square at 1. Its steps are far smaller."""

    def __init__(self, trained: nn.Module, lr: float, smoothing: float, eps: float, momentum: float) -> None:
        super().__init__(trained, lr, math.inf, ["square", "velocity"])
        self.smoothing, self.eps, self.momentum = smoothing, eps, momentum
        torch._foreach_add_(self._state("square", self.trained), 1)

    def _descend(self, gradients: dict[str, Tensor], excess: Tensor, broken: Tensor) -> None:
        sound, own = 1 - broken, [gradient.nan_to_num_() for gradient in gradients.values()]
        squares, velocities = self._state("square", gradients), self._state("velocity", gradients)
        torch._foreach_mul_(own, sound)
        torch._foreach_mul_(squares, 1 - sound * (1 - self.smoothing))
        torch._foreach_addcmul_(squares, own, own, 1 - self.smoothing)
        torch._foreach_mul_(velocities, 1 - sound * (1 - self.momentum))
        torch._foreach_addcdiv_(velocities, own, torch._foreach_sqrt(torch._foreach_add(squares, self.eps)))
        values: list[Tensor] = [self.trained[name] for name in gradients]
        torch._foreach_sub_(values, list(torch._foreach_mul(velocities, sound * self.lr)))


def _fused_adam(
    values: Sequence[Tensor],
    gradients: list[Tensor],
    moments: tuple[list[Tensor], ...],
    excess: Tensor,
    broken: Tensor,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    decay: float,
) -> None:
    """The kernel of torch's fused Adam, which also divides and skips. Moments are means, squares, peaks and steps."""
    means, squares, peaks, steps = moments
    torch._fused_adamw_(
        list(values),
        gradients,
        means,
        squares,
        peaks,
        steps,
        lr=lr,
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=decay / lr,
        eps=eps,
        amsgrad=bool(peaks),
        maximize=False,
        grad_scale=excess,
        found_inf=broken,
    )
