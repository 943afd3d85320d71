"""The parts of the world model that acting does not need: the prior, the decoder, the reward and the discount."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.policies.base import Steps
from actors.policies.convolutions import deconvolve, glorot_convolutions, in_slices, to_pixels
from actors.policies.dreamer import centre
from actors.policies.layers import MLP, Dense
from actors.policies.rssm import head
from configs.dreamer import DreamerSettings
from learner.base import Metrics


class Decoder(nn.Module):
    def __init__(self, features: int, depth: int, channels: int) -> None:
        super().__init__()
        self.depth = depth
        self.dense = Dense(features, 32 * depth)
        shapes = [(32 * depth, 4 * depth, 5), (4 * depth, 2 * depth, 5), (2 * depth, depth, 6), (depth, channels, 6)]
        self.convolutions = glorot_convolutions(*(nn.ConvTranspose2d(*shape, stride=2) for shape in shapes))

    def forward(self, latent: Tensor) -> Tensor:
        """Pixels [N, 64, 64, channels] from latents [N, features]."""
        first, second, *_ = self.convolutions
        x = deconvolve(deconvolve(self.dense(latent)[:, None, None], first), second)
        return in_slices(self._enlarge, x, self.depth).unflatten(2, (64, -1))

    def _enlarge(self, x: Tensor) -> Tensor:
        *_, third, last = self.convolutions
        return to_pixels(deconvolve(x, third), last).float()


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
