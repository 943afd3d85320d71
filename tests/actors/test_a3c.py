import math

import numpy as np
import pytest
import torch
from helpers import tiny

from actors.envs.environment import random_play
from actors.envs.task import find_task
from actors.networks.a3c import attend
from actors.networks.distributions import Categorical
from actors.policies.a3c import A3CPolicy, Gradient, gaussian_loss, n_step_returns
from actors.policies.base import Steps, flatten
from configs.load import adjust
from replay.gradients import Gradients
from tanken.algorithms import make_learner


def make(preset, **changes):
    settings = tiny(preset, game="toys:Cue-v0", **changes)
    task = find_task(settings)
    policy, steps = A3CPolicy(settings, task), Steps.of(random_play(settings, task, 40).reshape(4, 10).T)
    policy.network.standardise_like(steps.image.flatten(0, 1))
    return policy, steps


def test_the_likelihood_is_a_normal_distributions():
    error, variance = torch.randn(9), torch.rand(9) + 0.1
    expected = -2 * torch.distributions.Normal(0, variance.sqrt()).log_prob(error) - math.log(2 * math.pi)
    torch.testing.assert_close(gaussian_loss(error, variance), expected)


def test_attention_by_hand():
    policy_map = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    maps = torch.tensor([[[[0.5, 1.0], [-1.0, 3.0]]]])
    assert attend(policy_map, maps[..., :0]).tolist() == [[[[1, 2], [3, 4]]]]
    assert attend(policy_map, maps[..., :1]).tolist() == [[[[1.5, 3], [0, 0]]]]
    assert attend(policy_map, maps).tolist() == [[[[3, 6], [0, 0]]]]


def test_value_and_variance_are_their_maps_maxima():
    policy, steps = make("a3c-variance-paper")
    encoded = policy.network.encode(steps.image[0], steps.vector[0])
    torch.testing.assert_close(encoded.value, encoded.maps[..., 0].flatten(1).max(1).values)
    torch.testing.assert_close(encoded.variance, encoded.maps[..., 1].flatten(1).max(1).values.exp() + 0.1)
    assert ((encoded.variance - 1).abs() < 0.3).all()


@pytest.mark.parametrize(("attention", "reached"), [("none", []), ("value", [0]), ("both", [0, 1])])
def test_the_policys_gradient_flows_through_the_maps_that_gate_it(attention, reached):
    policy, steps = make("a3c-variance", model__attention=attention)
    policy.network.encode(steps.image[0], steps.vector[0]).lstm_input.sum().backward()
    assert [
        i for i, head in enumerate(policy.network.local_heads) if head.bias.grad is not None and head.bias.grad
    ] == reached


def test_returns_match_a_plain_loop():
    length, envs = 9, 4
    first, value, reward = torch.rand(length, envs) < 0.3, torch.randn(length, envs), torch.randn(length, envs)
    terminal = first.roll(-1, 0) & ~first & (torch.rand(length, envs) < 0.5)
    returns = n_step_returns(Steps(None, None, None, reward, first, terminal), value, 0.9)
    assert terminal.any()
    for env in range(envs):
        for start in range(length - 1):
            total, t = 0.0, start
            while t + 1 < length and not first[t + 1, env]:
                total, t = total + 0.9 ** (t - start) * reward[t + 1, env], t + 1
            if t > start:
                total += 0.9 ** (t - start) * value[t, env] * (not terminal[t, env])
                assert returns[start, env] == pytest.approx(float(total), abs=1e-5)


def test_with_the_variance_fixed_at_1_the_gradient_is_the_baselines():
    (full, steps), (baseline, _) = make("a3c-variance-paper"), make("a3c-attention-paper")
    with torch.no_grad():
        full.network.local_heads[1].weight.zero_()
        full.network.local_heads[1].bias.fill_(math.log(0.9))
        shared = dict(full.named_parameters())
        for name, parameter in baseline.named_parameters():
            parameter.copy_(shared[name][: len(parameter)])
    for policy in (full, baseline):
        policy.loss(policy.initial(4), steps)[0].backward()
    for name, parameter in baseline.named_parameters():
        torch.testing.assert_close(parameter.grad, shared[name].grad[: len(parameter)], atol=1e-5, rtol=1e-4)


def test_the_batched_loss_is_that_of_acting_step_by_step():
    policy, steps = make("a3c-attention-paper")
    with torch.no_grad():
        policy.network.actor.network.weight.normal_()
    state = opening = tuple(torch.randn_like(part) for part in policy.initial(4))
    returns = n_step_returns(
        steps, torch.stack([policy.network.encode(*seen).value for seen in zip(*steps[:2], strict=True)]), 0.99
    )
    expected = 0
    for t in range(9):
        _, state = policy.act(state, Steps(*(field[t] for field in steps)), evaluating=False)
        choice = torch.distributions.Categorical(logits=policy.network.actor.network(state[0]))
        error = returns[t] - policy.network.encode(steps.image[t], steps.vector[t]).value
        terms = 0.25 * error**2 - choice.log_prob(steps.action[t + 1]) * error - 0.01 * choice.entropy()
        expected += terms[~steps.first[t + 1]].sum()
    torch.testing.assert_close(policy.loss(opening, steps)[0], expected)


def test_no_state_leaks_over_a_reset():
    policy, steps = make("a3c")
    row = Steps(*(field[0] for field in steps))._replace(first=torch.ones(4, dtype=torch.bool))
    used = tuple(torch.randn_like(part) for part in policy.initial(4))
    torch.testing.assert_close(policy.act(used, row, False)[1], policy.act(policy.initial(4), row, False)[1])


def test_the_gradient_in_bfloat16_agrees_with_float32():
    policy, _ = make("a3c-variance")
    rows = random_play(policy.settings, find_task(policy.settings), 40).reshape(4, 10).T
    exact = policy.payload(policy.initial(4), rows).values
    policy.use_precision(torch.bfloat16)
    rough = policy.payload(policy.initial(4), rows).values
    assert np.linalg.norm(rough - exact) < 0.1 * np.linalg.norm(exact)


def test_a_continuous_policy_is_drawn_back_from_where_tanh_is_flat():
    task = find_task(settings := tiny("a3c", game="Pendulum-v1", env__size=0))
    policy, steps = A3CPolicy(settings, task), Steps.of(random_play(settings, task, 10)[:, None])
    bias = policy.network.actor.network.bias
    bias.data[0] = -20
    policy.loss(policy.initial(1), steps)[0].backward()
    assert bias.grad[0] < -1


@pytest.mark.parametrize(("local", "reach"), [(True, 44), (False, 80)])
def test_a_local_maps_corner_sees_only_its_surroundings(local, reach):
    policy, steps = make("a3c-attention", env__size=80, env__as_bytes=True, model__local=local)
    image = (255 * torch.rand(16, 80, 80, 1)).requires_grad_()
    policy.network.encode(image, steps.vector.flatten(0, 1)[:16]).maps[:, 0, 0].sum().backward()
    assert image.grad.abs().sum((0, 2, 3)).nonzero().max() + 1 == pytest.approx(reach, abs=2)


@pytest.mark.parametrize(
    ("changes", "value_weight", "policy_weight"),
    [
        ({}, 1 / 4, 1),
        ({"train__beta": 0.5}, 1 / 2, 1),
        ({"train__beta": 1}, 1, 1),
        ({"train__weight_policy": True}, 1 / 4, 1 / 4),
    ],
)
def test_what_a_variance_of_4_does_to_each_gradient(changes, value_weight, policy_weight):
    policy, steps = make("a3c-variance-paper", train__entropy=0, **changes)
    logits, value = torch.randn(9, 4, 2, requires_grad=True), torch.randn(10, 4, requires_grad=True)
    plain, noisy = (
        torch.autograd.grad(
            policy.loss_of(Categorical(logits), value, torch.full((9, 4), size), steps)[0], [value, logits]
        )
        for size in (1.0, 4.0)
    )
    torch.testing.assert_close(noisy, (value_weight * plain[0], policy_weight * plain[1]))


def test_the_gates_cost_is_its_mean_square_at_each_step():
    policy, steps = make("a3c-local", env__as_bytes=True)
    free = A3CPolicy(adjust(policy.settings, {"train.gate_cost": 0}), find_task(policy.settings))
    policy.network.local_heads[0].weight.data.zero_()
    policy.network.local_heads[0].bias.data.fill_(2)
    free.load_state_dict(policy.state_dict())
    paid, unpaid = (each.loss(each.initial(4), steps)[0].item() for each in (policy, free))
    assert paid - unpaid == pytest.approx(0.01 * 3**2 * 9 * 4, rel=1e-3)


@pytest.mark.parametrize(
    ("preset", "staleness", "share"), [("a3c", 0, 1), ("a3c", 15, 1 / 4), ("a3c-variance-paper", 15, 1)]
)
def test_a_stale_gradient_takes_a_shorter_step(preset, staleness, share):
    settings = tiny(preset, train__optimizer="adam", train__lr=1e-3)
    learner = make_learner(settings, task := find_task(settings))
    before = flatten(learner.policy.parameters())
    gradient = learner.policy.payload(learner.policy.initial(1), random_play(settings, task, 9)[:, None])
    learner.update(Gradients([gradient], staleness))
    assert (flatten(learner.policy.parameters()) - before).abs().max() == pytest.approx(1e-3 * share, rel=0.01)
    assert learner.optimizer.beta1 == pytest.approx(0.9 * share**2)


def test_merged_gradients_are_added_and_divided_by_the_root_of_their_count():
    settings = tiny("a3c", train__clip=1e9)
    learner = make_learner(settings, find_task(settings))
    values = np.random.default_rng(0).normal(size=(4, len(flatten(learner.policy.parameters())))).astype("f4")
    values.flags.writeable = False  # as in Ray's object store
    returns = [{"a3c/return": mean, "a3c/return_deviation": 1} for mean in (1, 2, 3, 6)]
    learner.update(Gradients([Gradient(*each) for each in zip(values, returns, strict=True)], 0))
    np.testing.assert_allclose(flatten(learner.optimizer.means().values()), 0.1 * values.sum(0) / 2, atol=1e-6)
    assert learner.metrics()["a3c/return"] == 3
