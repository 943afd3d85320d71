"""DreamerV3's safeguards and the standardised pixels, each against a slow transcription or its purpose."""

import numpy as np
import pytest
import torch
from helpers import tiny
from updates import learner_and_batch, model_loss, tensors_of

from actors.envs.task import find_task
from actors.networks.autoencoder import outline
from actors.networks.distributions import Categorical, TwoHot
from actors.networks.scaling import DEVIATION, LARGEST_DEVIATION, StandardisedPixels
from actors.policies.base import Steps
from learner.running import ReturnSpread
from tanken.algorithms import make_learner


@pytest.mark.parametrize("value", [0.0, 0.3, -0.01, -77.7, 3e5])
def test_a_two_hot_target_lies_on_the_two_nearest_bins_and_has_the_value_as_its_mean(value):
    logits = torch.zeros(255, requires_grad=True)
    distribution = TwoHot(logits)
    assert distribution.mean == 0
    (gradient,) = torch.autograd.grad(distribution.log_prob(torch.tensor(value)), logits)
    target = (gradient + 1 / 255).round(decimals=5)
    above = int(torch.searchsorted(distribution.bins, value))
    assert set(target.nonzero()[:, 0].tolist()) <= {above - 1, above}
    assert TwoHot(target.log()).mean.item() == pytest.approx(value, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "reach"), [({"gamma": 0.98}, 50), ({"gamma": 0.999}, 1e3), ({"env__reward": "raw"}, 1e8)]
)
def test_the_bins_reach_every_return(changes, reach):
    assert (
        TwoHot(torch.zeros(tiny("dreamer-small", **changes).bins(changes.get("env__reward", "tanh")))).bins[-1] > reach
    )


def test_no_class_is_ever_impossible():
    certain, other = (Categorical(torch.tensor(logits), unimix=0.01) for logits in ([1e3, 0], [0, 1e3]))
    torch.testing.assert_close(certain.detach().probs(), torch.tensor([0.995, 0.005]))
    assert certain.kl(other).item() == pytest.approx(0.99 * np.log(199), rel=1e-4)


@pytest.mark.parametrize(("free_nats", "trained"), [(0, True), (100, False)])
def test_a_kl_below_the_free_nats_is_not_trained(free_nats, trained):
    learner, batch = learner_and_batch("dreamer-small", train__free_nats=free_nats)
    metrics = learner.accelerator(*tensors_of(learner, batch))
    assert learner.optimizers.model.means()["rssm/prior/network/0/weight"].any() == trained
    assert 0 < metrics["model/kl"] < 100


def test_the_spread_of_returns_ignores_the_outer_twentieths():
    returns = torch.cat([torch.linspace(0, 1, 96), torch.tensor([-1e6, 1e6] * 2)])
    assert ReturnSpread()(returns[torch.randperm(100)]).item() == pytest.approx(0.94, abs=0.01)


def test_v3s_targets_match_plain_loops():
    changes = {"train__length": 16, "env__max_episode_frames": 7, "env__reward": "tanh", "game": "toys:Cue-v0"}
    learner, batch = learner_and_batch("dreamer-small", **changes)
    batch.rows["terminal"][:, 0] = False  # so that this window's episodes end at a time limit
    for parameter in learner.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    steps, world, critics = Steps.of(batch.rows), learner.world, learner.actor_critic
    start = model_loss(world, steps, world.observe(steps, torch.rand(16, 3, 4)))[1]
    dream = critics.imagine(world.rssm, start.steps, torch.rand(4, 1, 24, 5))
    targets, metrics = critics.targets(world, learner.bonus, dream, start)

    (reward, discount), value = (
        (head.mean for head in world.predict(dream.latent[0])),
        critics.critic(dream.latent).mean[0],
    )
    expected = value[4]
    for t in reversed(range(4)):
        expected = reward[t + 1] + discount[t + 1] * (0.05 * value[t + 1] + 0.95 * expected)
        torch.testing.assert_close(targets.returns[0, t], expected)
        torch.testing.assert_close(
            targets.advantage[0, t], (expected - value[t]) / metrics["task/return_spread"].clamp(min=1)
        )
        torch.testing.assert_close(targets.weight[0, t], ~steps.terminal[8:].flatten() * discount[1 : t + 1].prod(0))

    imagined, rows = targets.returns[0, 0].view(8, 3), Steps(*(field[8:] for field in steps))
    for window in range(3):
        expected = imagined[7, window]
        for t in reversed(range(7)):
            later = 0.99 * ~rows.terminal[t + 1, window] * (0.05 * imagined[t + 1, window] + 0.95 * expected)
            is_last = bool(rows.first[t + 1, window])
            expected = imagined[t, window] if is_last else rows.reward[t + 1, window] + later
            assert targets.replay_weight[3 * t + window] == (not is_last)
            torch.testing.assert_close(targets.replay_returns[0, 3 * t + window], expected)


def level(seed):
    """Windows [12, 4] in which a faint dot moves over a background."""
    images = torch.from_numpy(np.random.default_rng(seed).integers(200, size=(64, 64, 1), dtype="u1")).repeat(
        48, 1, 1, 1
    )
    for image, (y, x) in zip(images, torch.randint(60, (48, 2)), strict=True):
        image[y : y + 4, x : x + 4] += 40
    return images.view(12, 4, 64, 64, 1)


def deviation(pixels, images):
    return pixels(images).square().mean().sqrt().item()


@pytest.mark.parametrize("noisy_share", [0, 0.05, 0.3])
def test_noise_frames_neither_hide_the_sprite_nor_swamp_the_loss(noisy_share):
    pixels, noise = StandardisedPixels((64, 64, 1)), torch.randint(256, (12, 4, 64, 64, 1), dtype=torch.uint8)
    for _ in range(100):
        pixels.update(torch.where(torch.rand(12, 4, 1, 1, 1) < noisy_share, noise, level(0)))
    assert deviation(pixels, level(0)) == pytest.approx(DEVIATION, rel=0.15)
    assert deviation(pixels, noise) == pytest.approx(LARGEST_DEVIATION)
    assert (pixels.to_bytes(pixels(images := level(0))).int() - images).abs().max() <= 1


def test_the_statistics_follow_a_new_level(monkeypatch):
    monkeypatch.setattr("actors.networks.scaling.MEMORY", 10)
    pixels = StandardisedPixels((64, 64, 1))
    for seed in [0] * 20 + [1] * 150:
        pixels.update(level(seed))
    assert deviation(pixels, level(1)) == pytest.approx(DEVIATION, rel=0.15)
    assert (pixels.mean - level(1).float().mean((0, 1))).abs().mean() < 1


def sprites_energy(backgrounds, *phases):
    """In the last level, after statistics of each phase's levels in turn."""
    pixels = StandardisedPixels((64, 64, 1), backgrounds)
    for seeds in phases:
        for _ in range(150):
            pixels.update(torch.stack([level(seed)[:, 0] for seed in seeds], 1))
    images = level(seeds[-1])
    assert (pixels.to_bytes(pixels(images)).int() - images).abs().max() <= 1
    return pixels(images).var((0, 1)).sum().item(), pixels


def test_a_sprite_stays_as_bright_among_several_levels_as_in_one_and_the_levels_still_differ(monkeypatch):
    monkeypatch.setattr("actors.networks.scaling.MEMORY", 20)
    alone, phases = sprites_energy(0, [0] * 4)[0], ([0] * 4, [0, 1, 2, 3])
    among, pixels = sprites_energy(4, *phases)
    assert among > 0.6 * alone > 100 * sprites_energy(0, *phases)[0]
    assert (pixels(level(1)).mean((0, 1)) - pixels(level(2)).mean((0, 1))).square().sum() > 0.2 * among
    assert sprites_energy(4, [0] * 4)[1].backgrounds.kept.min() == 1


@pytest.mark.parametrize("backgrounds", [0, 8])
def test_a_still_screen_gives_finite_pixels(backgrounds):
    pixels, still = StandardisedPixels((64, 64, 1), backgrounds), torch.full((12, 4, 64, 64, 1), 9, dtype=torch.uint8)
    pixels.update(still)
    assert deviation(pixels, still) < 1e-3
    assert deviation(pixels, still + 100) == pytest.approx(LARGEST_DEVIATION)


def test_an_outline_rewards_a_sprite_for_being_near():
    images = torch.zeros(3, 40, 64, 2)
    images[0, 20, 30, 0], images[1, 21, 32, 1], images[2, 5, 5, 0] = 1, -1, 1
    here, near, far = outline(images)
    assert (here - near).square().sum() < here.square().sum() < (here - far).square().sum()


def test_a_collapsed_posterior_and_policy_are_named_and_looking_changes_nothing():
    learner, batch = learner_and_batch("dreamer-small", game="toys:Sprite-v0", env__as_bytes=True, env__size=64)
    learner.update(batch)
    learner.updates, random = 500, torch.get_rng_state()
    (picture,), warnings = (found := learner.diagnose()).pictures.values(), found.warnings
    assert picture.shape == (2 * 3 * 64, 5 * 64, 1)
    assert torch.equal(picture[:64, 64:128], Steps.of(batch.rows).image[1, 0])
    assert torch.equal(random, torch.get_rng_state())
    assert not warnings

    with torch.no_grad():
        for parameter in [*learner.world.rssm.posterior.parameters(), *learner.world.rssm.prior.parameters()]:
            parameter.zero_()
        learner.policy.actor.network.task[-1].bias[0] = 100
    assert [warning.split(":")[0] for warning in learner.diagnose().warnings] == [
        "the posterior has collapsed",
        "the task policy's entropy has collapsed",
    ]


@pytest.mark.parametrize(("changes", "choices"), [({}, 4), ({"eval__mode": True}, 1)])
def test_evaluation_samples_unless_it_is_told_to_take_the_mode(changes, choices):
    learner, batch = learner_and_batch("dreamer-small", windows=100, **changes)
    actions, _ = learner.policy.act(learner.policy.initial(100), Steps.of(batch.rows[0]), evaluating=True)
    assert len(actions.unique()) == choices


@pytest.mark.parametrize(
    ("game", "given", "gamma"), [("Pong", "auto", 0.98), ("CartPole-v1", "auto", 0.99), ("Pong", 0.9, 0.9)]
)
def test_gamma_auto_suits_the_length_of_a_step(game, given, gamma):
    settings = tiny("dreamer-small", game=game, gamma=given)
    assert make_learner(settings, find_task(settings)).world.gamma == gamma
    assert settings.model_dump()["gamma"] == given
