import pytest
import torch
from helpers import tiny

from actors.policies.layers import one_hot
from configs.dreamer import DEFAULT_SCALES
from learner.bonuses.latent import Transitions
from learner.bonuses.product import KINDS, Product
from learner.optimizer import Adam


def steps(count=8):
    def latent():
        return torch.cat(
            [one_hot(torch.randint(4, (count, 4)), 4, torch.float32).flatten(1), torch.randn(count, 16)], 1
        )

    return Transitions(latent(), one_hot(torch.randint(3, (count,)), 3, torch.float32), latent())


def train(bonus, seen, kl, updates=400):
    optimizer = Adam(bonus, 3e-3, 100, decay=1e-6)
    for _ in range(updates):
        sum(bonus.losses(seen, kl).values()).backward()
        optimizer.step()


def test_every_kind_has_a_scale():
    assert KINDS.keys() == DEFAULT_SCALES.keys()


def test_the_product_multiplies_its_factors():
    bonus, batch = Product(tiny(bonus__scale=0.3), 3), steps()
    curiosity, novelty = (factor.reward(batch) for factor in bonus.factors.values())
    reward, metrics = bonus.reward(batch)
    torch.testing.assert_close(reward, 0.3 * curiosity * novelty)
    assert metrics == {
        "bonus/curiosity": curiosity.mean(),
        "bonus/novelty": novelty.mean(),
        "bonus/reward": reward.mean(),
    }


def test_curiosity_learns_the_kl():
    bonus, seen, kl = Product(tiny(bonus__kind="curiosity", bonus__scale=1), 3), steps(), 3 * torch.rand(8)
    train(bonus, seen, kl)
    torch.testing.assert_close(bonus.reward(seen)[0], kl, atol=0.1, rtol=0)


@pytest.mark.parametrize("kind", ["novelty", "plan2explore"])
def test_the_bonus_falls_on_repeats_and_stays_high_on_new_states(kind):
    bonus, seen, new = Product(tiny(bonus__kind=kind), 3), steps(), steps()
    frozen = {name: p.clone() for name, p in bonus.named_parameters() if not p.requires_grad}
    before = bonus.reward(seen)[0].mean()
    train(bonus, seen, torch.zeros(8))
    assert bonus.reward(seen)[0].mean() < 0.05 * before
    assert bonus.reward(new)[0].mean() > 0.3 * before
    assert len(frozen) == (4 if kind == "novelty" else 0)
    assert all(torch.equal(bonus.get_parameter(name), value) for name, value in frozen.items())
