"""The parts of the world model that acting does not need: the prior, the decoder, the reward and the discount."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.policies.base import Steps
from actors.policies.dreamer import centre
from actors.policies.layers import MLP, Dense, glorot_convolutions
from actors.policies.rssm import head
from configs.dreamer import DreamerSettings
from learner.base import Metrics


class Decoder(nn.Module):
    """Four transposed convolutions. The first and the last are computed in equal forms that run much faster."""

    def __init__(self, features: int, depth: int, channels: int) -> None:
        super().__init__()
        self.dense = Dense(features, 32 * depth)
        shapes = [(32 * depth, 4 * depth, 5), (4 * depth, 2 * depth, 5), (2 * depth, depth, 6), (depth, channels, 6)]
        self.convolutions = glorot_convolutions(*(nn.ConvTranspose2d(*shape, stride=2) for shape in shapes))

    def forward(self, latent: Tensor) -> Tensor:
        """Pixels [N, 64, 64, channels] from latents [N, features]."""
        first, second, third, last = self.convolutions
        x = F.elu(_from_one_pixel(self.dense(latent), first))
        return _by_subpixels(F.elu_(third(F.elu_(second(x)))), last).float()


def _from_one_pixel(x: Tensor, layer: nn.Module) -> Tensor:
    """On a 1x1 image a transposed convolution is a matrix product."""
    weight = layer.get_parameter("weight").permute(0, 2, 3, 1)
    x = F.linear(x, weight.flatten(1).T, layer.get_parameter("bias").repeat(25))
    return x.unflatten(1, weight.shape[1:]).permute(0, 3, 1, 2)


def _by_subpixels(x: Tensor, layer: nn.Module) -> Tensor:
    """Kernel 6 at stride 2 is a plain 3x3 convolution to the 2x2 pixels that each position stands for."""
    weight: Tensor = layer.get_parameter("weight")
    inputs, channels = weight.shape[:2]
    weight = weight.reshape(inputs, channels, 3, 2, 3, 2).flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
    padded = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, -len(weight) % 8))  # kernels want channels in eights
    x = F.conv2d(x, padded, padding=2).permute(0, 2, 3, 1)[..., : len(weight)]
    return x.unflatten(3, (2, 2, channels)).transpose(2, 3).reshape(-1, 64, 64, channels) + layer.get_parameter("bias")


def kl_divergence(q: Tensor, p: Tensor) -> Tensor:
    """KL(q, p) [N] of log-probabilities [N, groups, classes]."""
    return (q.exp() * (q - p)).sum((-1, -2))


class Heads(nn.Module):
    def __init__(self, settings: DreamerSettings, channels: int) -> None:
        super().__init__()
        self.size, self.weights, self.gamma = settings.model, settings.train, settings.gamma
        self.prior = MLP(self.size.deter, [self.size.deter], self.size.stoch)
        self.decoder = Decoder(self.size.features, self.size.depth, channels)
        self.reward = head(self.size, 1)
        self.discount = head(self.size, 1)

    def stored_discount(self, terminal: Tensor) -> Tensor:
        return self.gamma * (1 - terminal.float())

    def loss(self, latent: Tensor, logits: Tensor, steps: Steps) -> tuple[Tensor, Tensor, Metrics]:
        """The world model's loss on N rows with their posterior latents and logits, and each row's KL."""
        posterior = logits.log_softmax(-1)
        prior = self.prior(latent[:, self.size.stoch :]).view_as(logits).log_softmax(-1)
        kl = kl_divergence(posterior, prior.detach())
        balanced = torch.lerp(kl, kl_divergence(posterior.detach(), prior), self.weights.kl_balance).mean()
        image = 0.5 * (self.decoder(latent) - centre(steps.image)).square().sum((1, 2, 3)).mean()
        reward = 0.5 * (self.reward(latent)[:, 0] - steps.reward).square().mean()
        discount = F.binary_cross_entropy_with_logits(self.discount(latent)[:, 0], self.stored_discount(steps.terminal))
        w = self.weights
        loss = image + w.reward_scale * reward + w.discount_scale * discount + w.kl_scale * balanced
        parts = {"image": image, "reward": reward, "discount": discount, "kl": balanced}
        return loss, kl.detach(), {f"loss/{name}": part.detach() for name, part in parts.items()}
