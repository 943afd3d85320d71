"""The small world model must see a faint sprite, remember a cue, and imagine an unlikely event."""

import numpy as np
import torch
from helpers import tiny
from toys import Trapdoor

from actors.envs.environment import Environment
from actors.envs.task import find_task
from actors.policies.base import Steps
from replay.record import Batch, RolloutStats
from tanken.algorithms import make_learner

SIZES = {"model__depth": 4, "model__deter": 32, "model__rssm_units": 32, "model__units": 32, "model__classes": 8}


def trained(game, length, updates, seed=0, **changes):
    """A world model after training on play that always takes the first action, and its latents on windows of that."""
    fast = {"train__length": length, "train__horizon": 2, "train__model_lr": 3e-3, "seed": seed, "env__as_bytes": True}
    settings = tiny("dreamer-small", game=game, **SIZES | fast | changes)
    task, rng = find_task(settings), np.random.default_rng(seed)
    env, learner = Environment(settings, task, rng), make_learner(settings, task)
    rows = np.array([env.step(0, RolloutStats()) for _ in range(1200)], task.row)
    for _ in range(updates):
        learner.update(Batch(rows[np.arange(length)[:, None] + rng.integers(1000, size=16)], np.ones(16, "f4")))
    windows = Steps.of(rows.reshape(-1, length).T)
    filtered = learner.world.observe(windows, torch.rand(*windows.first.shape, settings.model.groups))
    return learner.world, windows, torch.cat([filtered.z, filtered.h], -1)


def share_of_sprites_drawn(**changes):
    world, windows, latent = trained("toys:Sprite-v0", length=2, updates=300, **changes)
    drawn, shown = world.decoder.image(latent[-1]).mean, windows.image[-1].float()
    drawn, shown = ((x - x.mean(0))[:, 15].unflatten(1, (8, 4)).sum((2, 3)).argmax(1) for x in (drawn, shown))
    return (drawn == shown).float().mean()


def error_of_the_late_reward(**changes):
    world, windows, latent = trained("toys:LateCue-v0", length=12, updates=400, **changes)
    return (world.predict(latent[-1])[0].mean - windows.reward[-1]).abs().mean()


def share_of_imagined_falls(mixture, seed=0):
    """Of dreams of three steps, those that end in a clear picture of the next room."""
    world, _, latent = trained("toys:Trapdoor-v0", 4, 200, seed, model__groups=16, model__mixture=mixture)
    rooms = world.encoder.scaling("image")(torch.from_numpy(Trapdoor.ROOMS)[:, ::2, ::2, None]).flatten(1)
    start = end = latent[-1].detach().repeat(5, 1)
    with torch.no_grad():
        for noise in torch.rand(3, len(start), world.rssm.size.draws):
            end = world.rssm.img_step(end, torch.eye(2)[[0] * len(start)], noise)
        before, after = (torch.cdist(world.decoder.image(x).mean.flatten(1), rooms).min(1) for x in (start, end))
    is_clear = after.values < 0.3 * torch.pdist(rooms).min()
    return (is_clear & (after.indices == (before.indices + 1) % 4)).float().mean()


def test_a_sprite_of_four_faint_pixels_is_seen_and_only_with_standardised_pixels():
    assert share_of_sprites_drawn() > 0.8 > 0.4 > share_of_sprites_drawn(model__standardise=False)


def test_a_cue_is_remembered_over_four_blank_steps():
    assert error_of_the_late_reward() < 0.1  # 0.5 without memory


def test_a_fall_into_another_room_is_imagined_and_only_with_a_mixture():
    assert 0.5 > share_of_imagined_falls(4) > 0.18 > 0.1 > share_of_imagined_falls(1)  # 0.24 in the game
