from types import SimpleNamespace

import pytest
import torch
from helpers import tiny

from actors.envs.task import find_task
from actors.networks.distributions import one_hot
from actors.policies.dreamer import DreamerPolicy
from configs.dreamer import DEFAULT_SCALES
from configs.errors import BadInput
from learner.bonuses.latent import Transitions
from learner.dreamer.exploration import make_exploration
from learner.fast.device import Hardware
from learner.optimizer import Adam
from learner.running import Rescale, RunningMean


def make(preset="explore-paper", **changes):
    task = find_task(settings := tiny(preset, **changes))
    hardware = Hardware(torch.device("cpu"), torch.float32, captures=False)
    return make_exploration(settings, task, DreamerPolicy(settings, task), hardware).bonus


def steps(count=8):
    def latent():
        return torch.cat(
            [one_hot(torch.randint(4, (count, 4)), 4, torch.float32).flatten(1), torch.randn(count, 16)], 1
        )

    return Transitions(latent(), one_hot(torch.randint(4, (count,)), 4, torch.float32), latent())


def train(bonus, seen, kl, updates=400):
    optimizer = Adam(bonus, 3e-3, 100, decay=1e-6)
    for _ in range(updates):
        sum(bonus.losses(SimpleNamespace(steps=seen, kl=kl))[0].values()).backward()
        optimizer.step()


@pytest.mark.parametrize("kind", DEFAULT_SCALES)
def test_every_kind_can_be_made(kind):
    assert len(make(bonus__kind=kind).factors) == {"none": 0, "product": 2}.get(kind, 1)


def test_the_product_multiplies_its_factors():
    bonus, batch = make(bonus__scale=0.3), steps()
    curiosity, novelty = (factor.reward(batch) for factor in bonus.factors.values())
    reward, metrics = bonus.reward(batch)
    torch.testing.assert_close(reward, 0.3 * curiosity * novelty)
    assert metrics == {
        "bonus/curiosity": curiosity.mean(),
        "bonus/novelty": novelty.mean(),
        "bonus/reward": reward.mean(),
    }


def test_a_formula_is_a_sum_of_products():
    bonus, batch = make(bonus__kind="product * 2 + 0.5*plan2explore + novelty", bonus__scale=1), steps()
    curiosity, novelty, disagreement = (factor.reward(batch) for factor in bonus.factors.values())
    torch.testing.assert_close(bonus.reward(batch)[0], 2 * curiosity * novelty + 0.5 * disagreement + novelty)


@pytest.mark.parametrize("kind", ["rnd*", "+", "2", "rnd*none", "rnd*rdn", "rnd-icm", "(rnd+icm)*e3b", "1e999*rnd", ""])
def test_a_broken_formula_is_refused(kind):
    with pytest.raises(BadInput, match=r"bonus\.kind"):
        tiny(bonus__kind=kind)


def test_the_head_learns_the_normalised_bonus_of_real_steps():
    bonus = make("explore-small", bonus__kind="capped_kl", bonus__scale=0.04)
    kl, weight = torch.tensor([0, 0.25, 1, 30, 1]), torch.tensor([0.25, 0.25, 0.25, 0.25, 0])
    replayed = SimpleNamespace(steps=steps(5), kl=kl, notes=torch.zeros(5, 1), weight=weight)
    optimizer = Adam(bonus, 3e-3)
    for _ in range(400):
        sum(bonus.losses(replayed)[0].values()).backward()
        optimizer.step()
    roots = torch.tensor([0, 2 / 3, 4 / 3, 4 / 3, 4 / 3])  # of the capped KL over its weighted mean, which is 9 / 16
    torch.testing.assert_close(bonus.reward(replayed.steps)[0], 0.04 * (roots - 5 / 6), atol=1e-3, rtol=0)


def novelty_after_40_updates(seen, foresee=lambda seen: seen, weight=None, dtype=torch.float32):
    novelty = make("explore-small").factors["obs_novelty"]
    weight = torch.ones(len(seen)) / len(seen) if weight is None else weight
    for updates in range(41):
        novelty.before_update(updates)
        views = {"raw": {"image": 0 * seen}, "seen": {"image": seen}, "foreseen": {"image": foresee(seen).to(dtype)}}
        replayed = SimpleNamespace(first=torch.zeros(1, len(seen)), weight=weight, **views)  # all in one level
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            bonus = novelty(replayed)[0]
    return bonus


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_novelty_of_the_observation_is_one_over_a_places_share_of_the_usual_windows(dtype):
    counts = [1, 3, 12, 4]  # the last place is only in hard windows
    images = torch.randn(4, 32, 32, 1).repeat_interleave(torch.tensor(counts), 0)
    bonus = novelty_after_40_updates(images, weight=(torch.arange(20) < 16) / 16, dtype=dtype)
    assert (3 * bonus[[0, 1, 4]]).tolist() == pytest.approx([16, 16 / 3, 16 / 12], rel=0.01)  # its mean is 1
    assert bonus[-1] > 1000


def test_novelty_is_not_raised_by_a_prediction_that_wavers():
    places, wavers = torch.randn(2, 32, 32, 1).repeat_interleave(8, 0), (torch.arange(16) < 8).view(-1, 1, 1, 1)
    bonus = novelty_after_40_updates(places, lambda seen: seen + 0.3 * torch.randn_like(seen) * wavers)
    assert float(bonus[:8].mean() / bonus[8:].mean()) == pytest.approx(1, abs=0.1)


def test_a_rare_position_stands_out_though_other_things_make_every_screen_different():
    """The player is at one of 16 positions, and only once at the last. Four other sprites have 16 positions each."""
    images, positions = torch.zeros(512, 32, 32, 1), torch.randint(16, (5, 512))
    positions[0] = torch.arange(512) % 15
    positions[0, 0] = 15
    for sprite, position in enumerate(positions):
        for image, place in zip(images, position.tolist(), strict=True):
            top, left = 6 * sprite + 3 * (place // 8), 4 * (place % 8)
            image[top : top + 2, left : left + 2] = 2
    bonus = novelty_after_40_updates(images)
    assert bonus[0] > 2 * bonus[1:].max()


def test_a_centred_product_centres_the_novelty_and_has_its_scale_as_its_deviation():
    bonus, batch = make(bonus__scale=0.3, explorer__centre_bonus=True, explorer__normalise_bonus=True), steps(100)
    curiosity, novelty = (factor.reward(batch) for factor in bonus.factors.values())
    product = curiosity * (novelty - novelty.mean())
    torch.testing.assert_close(bonus.reward(batch)[0], 0.3 * product / product.std())


def test_a_sum_is_centred_as_a_whole():
    bonus, batch = make(bonus__scale=1, bonus__kind="curiosity + novelty", explorer__centre_bonus=True), steps()
    total = sum(factor.reward(batch) for factor in bonus.factors.values())
    torch.testing.assert_close(bonus.reward(batch)[0], total - total.mean())


def test_novelty_of_the_prior_ignores_the_sample_and_leaves_the_prior_alone():
    bonus, batch = make(explorer__novelty_of_prior=True), steps()
    prior = bonus.factors["novelty"].prior.func
    resampled = batch._replace(after=torch.cat([steps().after[:, :16], batch.after[:, 16:]], 1))
    assert torch.equal(*(bonus.factors["novelty"].reward(x) for x in (batch, resampled)))
    bonus.losses(SimpleNamespace(steps=batch, kl=torch.zeros(8)))[0]["bonus/novelty_loss"].backward()
    assert all(p.grad is None for p in prior.parameters())
    assert not set(bonus.parameters()) & set(prior.parameters())


def test_a_running_mean_starts_unbiased_forgets_and_survives_a_broken_value():
    mean = RunningMean()
    assert [mean(torch.tensor(x)).item() for x in (float("nan"), 4.0, float("inf"), 2.0)] == [0, 4, 4, 3]
    assert [mean(torch.tensor(1.0)) for _ in range(400)][-1] == pytest.approx(1, abs=1e-3)


def test_a_flat_bonus_is_not_blown_up():
    torch.testing.assert_close(Rescale()(torch.full((5,), 3.0)), torch.full((5,), 10.0))
    assert not Rescale()(torch.zeros(5)).any()


def test_curiosity_learns_the_kl():
    bonus, seen, kl = make(bonus__kind="curiosity", bonus__scale=1), steps(), 3 * torch.rand(8)
    train(bonus, seen, kl)
    torch.testing.assert_close(bonus.reward(seen)[0], kl, atol=0.1, rtol=0)


@pytest.mark.parametrize("kind", ["novelty", "plan2explore"])
def test_the_bonus_falls_on_repeats_and_stays_high_on_new_states(kind):
    bonus, seen, new = make(bonus__kind=kind), steps(), steps()
    frozen = {name: p.clone() for name, p in bonus.named_parameters() if not p.requires_grad}
    before = bonus.reward(seen)[0].mean()
    train(bonus, seen, torch.zeros(8))
    assert bonus.reward(seen)[0].mean() < 0.05 * before
    assert bonus.reward(new)[0].mean() > 0.3 * before
    assert len(frozen) == (4 if kind == "novelty" else 0)
    assert all(torch.equal(bonus.get_parameter(name), value) for name, value in frozen.items())
