"""Dreamer's world model and its loss."""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.autoencoder import Encoder, make_decoders, outline
from actors.networks.distributions import Bernoulli, Normal, Scalar, TwoHot
from actors.networks.dreamer import RSSM, head_network
from actors.networks.layers import Branches
from actors.policies.base import Steps
from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.latent import Transitions
from replay.notes import IS_DENSE

FEWEST_PIXELS, FEWEST_NUMBERS = 1024, 256  # a smaller image or vector counts as if it had so many


class Filtered(NamedTuple):
    """Windows [T, B] as they went into the RSSM, and as they came out."""

    action: Tensor
    first: Tensor
    z: Tensor
    h: Tensor
    logits: Tensor  # of the posterior


class Replayed(NamedTuple):
    """N replayed steps as the model sees them, without gradients. Imagination starts here, and bonuses learn here."""

    steps: Transitions
    first: Tensor  # [time, B], whose product is N
    reward: Tensor  # [N]
    discount: Tensor  # [N]: 0 at a death, and otherwise gamma
    kl: Tensor  # [N]: KL(posterior, prior)
    latent: Tensor  # [N, features]: `steps.after`, but with its gradient if train.value_gradient is set
    raw: dict[str, Tensor]  # the parts of the observation [N, ...], as they are stored
    seen: dict[str, Tensor]  # the same, scaled
    drawn: dict[str, Tensor]  # the same, as the decoders reconstruct them
    foreseen: dict[str, Tensor]  # the same, as they are drawn from the prior; empty unless a bonus reads it
    notes: Tensor  # [N, columns]: the return that followed, each frame model's bonus, and 1 if rewards were dense
    weight: Tensor  # [N], adding up to 1: for means over the replay, of which a hard window is not typical

    def dense_share(self) -> Tensor:
        return (self.weight * self.notes[:, IS_DENSE]).sum()

    def priorities(self, bonus: Tensor | None) -> Tensor:
        """Of each window [B], by how badly it is drawn and by its normalised bonus [N], if it has one.

        A new level moves the median of its errors, and some noise does not.
        """
        errors = [(self.drawn[name] - x).flatten(1).square().sum(1) for name, x in self.seen.items()]
        error = reduce(torch.add, errors).view_as(self.first).median(0).values
        rarity = 1 if bonus is None else (1 + bonus).clamp(min=0.1).square().view_as(self.first).mean(0)
        return (error * rarity).square()


class WorldModel(nn.Module):
    """It shares its encoder and RSSM with the policy that acts."""

    def __init__(self, settings: DreamerSettings, task: Task, encoder: Encoder, rssm: RSSM) -> None:
        super().__init__()
        size, self.train_settings, self.gamma = settings.model, settings.train, settings.gamma
        self.encoder, self.rssm = encoder, rssm
        self.foresees = "obs_novelty" in settings.bonus.formula.names
        self.decoder = make_decoders(size, task)
        # With few numbers, reconstructing them would gain less than its KL costs.
        pixels = FEWEST_PIXELS if task.is_screen else max(1, math.prod(task.image_shape))
        self.scales = {
            "image": settings.train.image_scale * max(1, FEWEST_PIXELS / pixels),
            "outline": 1,
            "vector": max(1, FEWEST_NUMBERS / max(1, task.vector_size)),
            "reward": settings.train.reward_scale,
            "discount": settings.train.discount_scale,
            "kl": settings.train.kl_scale,
        }
        outputs = {"reward": settings.bins(task.reward), "discount": None}
        self.heads = Branches({name: head_network(size, own, size.head_layers) for name, own in outputs.items()})
        self.reward_distribution = TwoHot if size.two_hot else Normal

    def predict(self, latent: Tensor) -> tuple[Scalar, Bernoulli]:
        """The reward for arriving in a latent, and the discount of what follows it."""
        reward, discount = self.heads(latent)
        return self.reward_distribution(reward), Bernoulli(discount)

    def encode(self, windows: Steps) -> tuple[Tensor, Tensor, Tensor]:
        """The RSSM's inputs: actions, embeddings and first rows. A window begins as an episode does."""
        first = windows.first.clone()
        first[0] = True
        embed = self.encoder(windows.flat()).unflatten(0, first.shape)
        return self.rssm.previous_action(windows.action, first), embed, first

    def observe(self, windows: Steps, noise: Tensor) -> Filtered:
        """`noise` [T, B, groups] is uniform, and decides the samples of z."""
        action, embed, first = self.encode(windows)
        state = self.rssm.initial(first.shape[1])
        return Filtered(action, first, *self.rssm.observe(state, action, embed, first, noise))

    def loss(
        self, windows: Steps, filtered: Filtered, notes: Tensor, weights: Tensor
    ) -> tuple[Tensor, Replayed, Metrics]:
        train, rows = self.train_settings, windows.flat()
        latent = torch.cat([filtered.z, filtered.h], -1).flatten(0, 1)
        discount = self.gamma * (1 - rows.terminal.float())

        # KL balancing: the prior moves towards the posterior faster than the posterior towards the prior.
        posterior, prior = self.rssm.distribution(filtered.logits), self.rssm.prior(filtered.h)
        kl, prior_kl = prior.detach().kl_from(posterior), prior.kl_from(posterior.detach())
        reward_head, discount_head = self.predict(latent)
        seen = self.encoder.scaled(rows)
        if "outline" in self.decoder:
            seen["outline"] = outline(seen["image"])
        decoded = {name: self.decoder[name](latent) for name in seen}
        losses = {name: -decoded[name].log_prob(x).flatten(1).sum(1).mean() for name, x in seen.items()}
        losses |= {
            "reward": -reward_head.log_prob(rows.reward).mean(),
            "discount": -discount_head.log_prob(discount).mean(),
            "kl": torch.lerp(
                kl.clamp(min=train.free_nats), prior_kl.clamp(min=train.free_nats), train.kl_balance
            ).mean(),
        }
        loss = reduce(torch.add, (self.scales[name] * part for name, part in losses.items()))
        metrics = {f"loss/{name}": part.detach() for name, part in losses.items()} | {"model/kl": kl.detach().mean()}

        # A window's first steps have no past to go on, so imagination may leave them out.
        length, count = filtered.first.shape
        context = min(int(train.context * length), length - 2)
        after, skipped = latent.detach(), context * count
        before = after.roll(count, 0) * ~filtered.first.flatten()[:, None]
        steps = Transitions(*(part[skipped:] for part in (before, filtered.action.flatten(0, 1), after)))
        valued = latent if train.value_gradient else after
        own = (rows.reward[skipped:], discount[skipped:], kl.detach().flatten()[skipped:], valued[skipped:])
        drawn = {name: decoded[name].mean.detach()[skipped:] for name in self.encoder}
        raw = {name: getattr(rows, name)[skipped:] for name in self.encoder}
        foreseen = self.foresee(prior.probs().flatten(0, 1)[skipped:], after[skipped:]) if self.foresees else {}
        pictures = raw, {name: seen[name][skipped:] for name in self.encoder}, drawn, foreseen
        given = notes[context:].flatten(0, 1), (weights / weights.sum() / (length - context)).repeat(length - context)
        return loss, Replayed(steps, filtered.first[context:], *own, *pictures, *given), metrics

    @torch.no_grad()
    def foresee(self, prior: Tensor, latent: Tensor) -> dict[str, Tensor]:
        """What the decoders draw with the prior's probabilities in the place of z."""
        z = prior.flatten(1).type_as(latent)
        expected = torch.cat([z, latent[:, z.shape[1] :]], 1)
        return {name: self.decoder[name](expected).mean for name in self.encoder}
