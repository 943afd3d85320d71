import copy

import pytest
import torch
import torch.nn.functional as F
from updates import learner_and_batch, model_loss, notes_for, paths

from actors.envs.task import find_task
from actors.networks.distributions import Bernoulli, Categorical, Normal
from actors.policies.base import Steps
from configs.load import load
from learner.dreamer.actor_critic import lambda_returns
from learner.fast.check import Check
from tanken.algorithms import make_learner


def make(preset="explore-paper", **changes):
    learner, batch = learner_and_batch(preset, train__length=7, **changes)
    return learner, Steps.of(batch.rows)


def replayed(learner, steps):
    torch.manual_seed(1)
    return model_loss(learner.world, steps, learner.world.observe(steps, torch.rand(7, 3, 4)))[1]


def test_the_parameter_counts_are_the_originals():
    settings = load("dreamer", {"device": "cpu"})
    optimizers = make_learner(settings, find_task(settings)).optimizers
    counts = {name: sum(p.numel() for p in optimizer.trained.values()) for name, optimizer in optimizers.items()}
    assert counts == {"model": 19_975_379, "task_actor": 1_138_418, "task_critic": 1_131_601}


def test_the_distributions_are_torchs():
    logits, other, value = torch.randn(3, 6, 5)
    ours, theirs = Categorical(logits), torch.distributions.OneHotCategorical(logits=logits)
    action = theirs.sample()
    kl = torch.distributions.kl_divergence(theirs, torch.distributions.OneHotCategorical(logits=other))
    torch.testing.assert_close(
        (ours.log_prob(action), ours.entropy(), ours.mode(), ours.kl(Categorical(other))),
        (theirs.log_prob(action), theirs.entropy(), theirs.mode, kl),
    )
    normal = torch.distributions.Normal(logits, 1)
    torch.testing.assert_close(Normal(logits).log_prob(value), normal.log_prob(value) - normal.log_prob(logits))
    torch.testing.assert_close(
        Bernoulli(logits).log_prob(action), torch.distributions.Bernoulli(logits=logits).log_prob(action)
    )


def test_samples_follow_their_probabilities():
    probs = torch.tensor([0.0, 0.1, 0.0, 0.6, 0.3])
    samples = Categorical(probs.log().expand(20_000, -1)).sample(torch.rand(20_000))
    torch.testing.assert_close(samples.mean(0), probs, atol=0, rtol=0.06)


def papers_filter(rssm, action, embed, first, noise):
    """The paper's equations, with its layers on concatenated inputs."""
    (z, h), latents = rssm.initial(3), []
    for t in range(len(first)):
        z, h, a = (x * ~first[t, :, None] for x in (z, h, action[t]))
        weight = torch.cat([rssm.img_in.weight, rssm.action_in.weight], 1)
        x = F.elu(F.linear(torch.cat([z, a], 1), weight, rssm.img_in.bias))
        parts = F.layer_norm(rssm.gru.linear(torch.cat([x, h], 1)), [48], *rssm.gru.norm.parameters(), eps=1e-3)
        reset, candidate, update = parts.chunk(3, 1)
        update = torch.sigmoid(update - 1)
        h = update * torch.tanh(torch.sigmoid(reset) * candidate) + (1 - update) * h
        weight = torch.cat([rssm.obs_out.weight, rssm.embed_in.weight], 1)
        logits = rssm.posterior.network(F.elu(F.linear(torch.cat([h, embed[t]], 1), weight, rssm.obs_out.bias)))
        probs = logits.view(3, 4, 4).softmax(-1)
        drawn = torch.searchsorted(probs.cumsum(-1), noise[t, ..., None])[..., 0]
        z = (F.one_hot(drawn, 4) + probs - probs.detach()).flatten(1)
        latents.append(torch.cat([z, h], 1))
    return torch.stack(latents)


def test_the_filter_and_its_gradients_match_the_papers_equations():
    learner, steps = make()
    rssm, embed, weights = learner.policy.rssm, torch.randn(7, 3, 64, requires_grad=True), torch.randn(7, 3, 32)
    trained = [torch.nn.init.normal_(p, std=0.5) for name, p in rssm.named_parameters() if "prior" not in name]
    inputs = rssm.previous_action(steps.action, steps.first), embed, steps.first, torch.rand(7, 3, 4)
    both = torch.cat(rssm.observe(rssm.initial(3), *inputs)[:2], -1), papers_filter(rssm, *inputs)
    results = [(latents, torch.autograd.grad(latents, [embed, *trained], weights)) for latents in both]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_no_state_leaks_over_a_reset():
    learner, steps = make()
    assert steps.first[4, 0]
    changed = Steps(*(field.clone() for field in steps))
    changed.image[:4, 0], changed.action[:5, 0] = 200, 3
    results = [torch.cat(replayed(learner, own).steps, 1).unflatten(0, (7, 3))[:, 0] for own in (steps, changed)]
    assert torch.equal(results[0][4:], results[1][4:])
    assert not torch.equal(results[0][3], results[1][3])


def test_returns_match_a_plain_loop():
    reward, value, discount = torch.randn(6, 4), torch.randn(6, 4), torch.full((6, 4), 0.9)
    discount[2, 1] = 0
    _, returns = lambda_returns(*(torch.stack([x.flip(0), x]) for x in (reward[:5], discount[:5], value)), 0.8)
    for n in range(4):
        expected = value[5, n]
        for t in reversed(range(5)):
            expected = reward[t, n] + discount[t, n] * (0.2 * value[t + 1, n] + 0.8 * expected)
            assert returns[t, n] == pytest.approx(float(expected), abs=1e-6)


@pytest.mark.parametrize(("balance", "trained"), [(1.0, "prior"), (0.0, "posterior")])
def test_the_kl_balance_decides_who_learns(balance, trained):
    learner, steps = make(train__kl_balance=balance)
    with torch.no_grad():
        filtered = learner.world.observe(steps, torch.rand(7, 3, 4))
    logits, prior = filtered.logits.requires_grad_(), learner.world.rssm.prior
    loss, start, _ = model_loss(learner.world, steps, filtered)
    loss.backward()
    gradients = {"prior": prior.network[0].weight.grad, "posterior": logits.grad}
    assert [name for name, gradient in gradients.items() if gradient.any()] == [trained]
    pair = (torch.distributions.Categorical(logits=x.view(21, 4, 4)) for x in (logits, prior(filtered.h).logits))
    torch.testing.assert_close(start.kl, torch.distributions.kl_divergence(*pair).sum(-1))


def test_only_the_explorer_is_paid_the_bonus():
    results = []
    for scale in (0.5, 50):
        learner, steps = make(bonus__scale=scale)
        results.append(learner.accelerator(*steps, notes_for(steps.first), torch.ones(3)))
    small, large = results
    assert large["bonus/reward"] == pytest.approx(100 * small["bonus/reward"].item(), rel=1e-4)
    assert small["task/critic_loss"] == large["task/critic_loss"]
    assert small["explore/critic_loss"] != large["explore/critic_loss"]


def test_each_actor_is_imagined_with_its_own_actions():
    learner, steps = make()
    start = replayed(learner, steps).steps
    for action, actor in enumerate(learner.policy.actor.network.values()):
        actor[-1].bias.data[action + 1] = 100
    dream = learner.actor_critic.imagine(
        learner.world.rssm, start, torch.rand(4, 2, 21, 1 + learner.world.rssm.size.draws)
    )
    assert [own[1:].argmax(-1).unique().tolist() for own in dream.action] == [[1], [2]]
    assert not torch.allclose(*dream.latent[:, 1, :, 16:])
    before, action, after = (part.unflatten(0, (5, -1)) for part in dream.transitions())
    torch.testing.assert_close((before[0], action[0], after[0]), tuple(start))
    torch.testing.assert_close((before[1:], action, after), (after[:-1], dream.action[1], dream.latent[1]))


def test_the_explorers_normalised_advantage_ignores_the_size_of_its_returns():
    normalisers, advantage = make(explorer__normalise_advantage=True)[0].actor_critic.normalisers, torch.randn(4, 50)
    for role, alike in {"explore": True, "task": False}.items():
        small, large = (copy.deepcopy(normalisers[role])(k * advantage + k) for k in (1e-3, 50))
        assert torch.allclose(small, large, atol=1e-4) == alike


def test_gradients_in_bfloat16_agree_with_float32():
    learner, steps = make(precision="bfloat16")
    check = Check(paths(learner, for_gpu=False)[0], [*steps, notes_for(steps.first), torch.ones(3)])
    pairs = [(name, x, check.rounded[network][name]) for network, own in check.exact.items() for name, x in own.items()]
    assert len(pairs) > 50
    for name, exact, rough in pairs:
        assert 0 < (rough - exact).norm() <= 0.1 * exact.norm() + 1e-5 or not exact.any(), name
