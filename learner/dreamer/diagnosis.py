"""Shows what the world model sees, and notices when it or a policy has collapsed."""

import torch
from torch import Tensor

from actors.policies.base import Steps
from learner.base import Diagnosis
from learner.dreamer.actor_critic import ActorCritic
from learner.dreamer.world_model import WorldModel

WINDOWS, SHOWN_WINDOWS, SHOWN_STEPS = 8, 2, 16
SETTLING_UPDATES = 500
BLIND_KL = 0.2  # nats
BLIND_ERROR = 0.5  # as a share of the images' variance
LEAST_ENTROPY = 0.05  # as a share of the largest


@torch.no_grad()
def diagnose(world: WorldModel, actor_critic: ActorCritic, windows: Steps, updates: int) -> Diagnosis:
    windows, rssm = Steps(*(field[:SHOWN_STEPS, :WINDOWS] for field in windows)), world.rssm
    noise = torch.rand(*windows.first.shape, rssm.size.draws, device=windows.first.device)
    filtered = world.observe(windows, noise[..., : rssm.size.groups])
    latent = torch.cat([filtered.z, filtered.h], -1)

    # In the second half of a window the prediction has only the actions to go on.
    predicted = list(latent[: len(latent) // 2])
    for t in range(len(predicted), len(latent)):
        predicted.append(rssm.img_step(predicted[-1], filtered.action[t], noise[t]))
    seen, pictures = world.encoder.scaled(windows), {}
    drawn = {
        name: [world.decoder[name](x.flatten(0, 1)).mean.view_as(own) for x in (latent, torch.stack(predicted))]
        for name, own in seen.items()
    }
    if "image" in seen:
        scaling = world.encoder.scaling("image")
        images = torch.stack([scaling.as_bytes(windows.image), *map(scaling.to_bytes, drawn["image"])])
        pictures["model/observed_reconstructed_predicted"] = _grid(images[:, :, :SHOWN_WINDOWS])

    warnings = []
    kl = rssm.prior(filtered.h).kl_from(rssm.distribution(filtered.logits)).mean()
    variance = sum(own.var((0, 1)).mean() for own in seen.values())
    error = sum((drawn[name][0] - own).square().mean() for name, own in seen.items())
    if kl < BLIND_KL and variance > 1e-9 and error > BLIND_ERROR * variance:
        warnings.append("the posterior has collapsed: the model misses what moves (try model.standardise=true)")
    entropy = actor_critic.actor(latent.expand(len(actor_critic.roles), *latent.shape)).entropy().mean((1, 2))
    for role, own in zip(actor_critic.roles, entropy, strict=True):
        if rssm.actions.choices and own < LEAST_ENTROPY * rssm.actions.largest_entropy:  # a deviation has a floor
            warnings.append(f"the {role} policy's entropy has collapsed: it tries nothing new")
    return Diagnosis(pictures, warnings * (updates >= SETTLING_UPDATES))


def _grid(images: Tensor) -> Tensor:
    """From [kinds, time, windows, height, width, channels]: time runs across, and a window has a row of each kind."""
    return images.permute(2, 0, 3, 1, 4, 5).flatten(3, 4).flatten(0, 2).cpu()
