"""Adam with clipping, whose whole state is buffers: fixed in memory, as a CUDA graph needs, and saved like weights."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam(nn.Module):
    """A step whose gradient is not finite changes nothing, and is counted in `skipped`."""

    skipped: Tensor

    def __init__(self, trained: nn.Module, lr: float, clip: float, decay: float = 0.0, eps: float = 1e-5) -> None:
        """`decay` is the share by which weights shrink each step, whatever the rate."""
        super().__init__()
        self.lr, self.clip, self.decay, self.eps = lr, clip, decay, eps
        self.trained = {name.replace(".", "/"): p for name, p in trained.named_parameters() if p.requires_grad}
        self.register_buffer("skipped", torch.zeros((), dtype=torch.long))
        for name, parameter in self.trained.items():
            self.register_buffer(f"{name}:mean", torch.zeros_like(parameter))
            self.register_buffer(f"{name}:square", torch.zeros_like(parameter))
            self.register_buffer(f"{name}:steps", torch.zeros(()))

    @torch.no_grad()
    def step(self) -> Tensor:
        """Applies the gradients and clears them. Returns their norm before clipping."""
        gradients = {name: p.grad for name, p in self.trained.items() if p.grad is not None}
        if not gradients:
            return self.skipped.new_zeros((), dtype=torch.float32)
        norm = nn.utils.get_total_norm(gradients.values())
        broken = ~norm.isfinite()
        self.skipped += broken
        means, squares, steps = (
            [self.get_buffer(f"{name}:{part}") for name in gradients] for part in ("mean", "square", "steps")
        )
        adam(
            [self.trained[name] for name in gradients],
            list(gradients.values()),
            means,
            squares,
            [],
            steps,
            fused=True,  # the fused kernel also clips and skips, on the device
            grad_scale=(norm / self.clip).clamp(min=1),
            found_inf=broken.float(),
            capturable=norm.is_cuda,
            lr=self.lr,
            eps=self.eps,
            weight_decay=self.decay / self.lr,
            decoupled_weight_decay=True,
            beta1=0.9,
            beta2=0.999,
            amsgrad=False,
            maximize=False,
        )
        for parameter in self.trained.values():
            parameter.grad = None
        return norm
