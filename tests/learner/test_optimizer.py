import copy

import numpy as np
import pytest
import torch
from updates import learner_and_batch

from learner.optimizer import Adam, LaProp, MomentumRMSprop, RMSprop, step_together


@pytest.mark.parametrize("preset", ["dreamer", "dreamer-v3", "rainbow"])
def test_a_non_finite_step_is_skipped_counted_and_never_published(preset):
    learner, batch = learner_and_batch(preset)
    before = [parameter.clone() for parameter in learner.policy.parameters()]
    poisoned = batch.rows.copy()
    poisoned["reward"] = np.nan
    learner.update(batch._replace(rows=poisoned))
    assert learner.metrics()["learner/skipped_steps"] == 1 + (preset == "dreamer-v3")  # its critic learns rewards too
    assert all(value.isfinite().all() for value in [*learner.parameters(), *learner.buffers()] if value.ndim)
    assert torch.equal(next(learner.policy.parameters()), before[0])
    learner.update(batch)
    assert np.isfinite(list(learner.metrics().values())).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda m: Adam(m, 0.01, 2, decay=1e-3), lambda p: torch.optim.AdamW(p, 0.01, eps=1e-5, weight_decay=0.1)),
        (lambda m: Adam(m, 0.01, 2, amsgrad=True), lambda p: torch.optim.Adam(p, 0.01, eps=1e-5, amsgrad=True)),
        (lambda m: RMSprop(m, 0.01, 2, 0.99, 0.1), lambda p: torch.optim.RMSprop(p, 0.01, 0.99, 0.1)),
    ],
)
def test_the_optimisers_match_torchs_with_clipping_and_skip_a_broken_step(ours, theirs):
    network = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(network)
    optimizer, reference = ours(network), theirs(twin.parameters())
    for size in (0.01, 10, float("inf"), 0.1, float("nan"), 3):
        x = torch.randn(2, 3, 4, 4)
        (size * network(x).square().sum()).backward()
        optimizer.step()
        if np.isfinite(size):
            (size * twin(x).square().sum()).backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters(), 2)
            reference.step()
            reference.zero_grad()
    torch.testing.assert_close(network.state_dict(), twin.state_dict())
    assert optimizer.skipped == 2


def test_pixelcnns_rmsprop_is_tensorflows_and_skips_a_broken_step():
    network = torch.nn.Linear(3, 2, bias=False)
    optimizer = MomentumRMSprop(network, 0.1, smoothing=0.9, eps=1e-4, momentum=0.8)
    expected, square, velocity = network.weight.detach().clone(), 1, 0
    for size in (10, float("nan"), 0.1, float("inf"), *[1e-3] * 150):
        network.weight.grad = gradient = size * torch.randn(2, 3)
        if np.isfinite(size):
            square = 0.9 * square + 0.1 * gradient**2
            velocity = 0.8 * velocity + 0.1 * gradient / (square + 1e-4).sqrt()
            expected -= velocity
        optimizer.step()
    torch.testing.assert_close(network.weight, expected)
    assert optimizer.skipped == 2


def test_laprop_matches_a_plain_loop_and_skips_a_broken_step(monkeypatch):
    monkeypatch.setattr("learner.optimizer.WARM_UP", 3)
    network = torch.nn.Linear(3, 2)
    torch.nn.init.zeros_(network.bias)  # whose gradient is clipped to a share of 1e-3
    optimizer, step = LaProp(network, 0.1, clip=0.3, decay=0.01, eps=1e-20), 0
    states = [(p, p.detach().clone(), torch.zeros_like(p), torch.zeros_like(p)) for p in network.parameters()]
    for size in (0.01, 10, float("nan"), 0.1, float("inf"), 3, 0.001, 1):
        step += bool(np.isfinite(size))
        for parameter, expected, square, velocity in states:
            parameter.grad = size * torch.randn_like(parameter)
            if np.isfinite(size):
                gradient = parameter.grad / max(1, parameter.grad.norm() / (0.3 * max(1e-3, expected.norm())))
                square.lerp_(gradient.square(), 0.001)
                velocity.lerp_(gradient / (square / (1 - 0.999**step)).sqrt(), 0.1)
                expected.mul_(0.99).sub_(0.1 * min(1, (step - 1) / 3) * velocity / (1 - 0.9**step))
        optimizer.step()
    for parameter, expected, *_ in states:
        torch.testing.assert_close(parameter, expected)
    assert optimizer.skipped == 2


def test_optimisers_that_step_together_clip_and_skip_on_their_own():
    layers = [torch.nn.Linear(2, 2) for _ in range(4)]
    twins, sizes = copy.deepcopy(layers), [0.1, float("nan"), 100, None]
    together, apart = ([Adam(layer, 0.1, clip=1 + i, eps=1) for i, layer in enumerate(own)] for own in (layers, twins))
    for layer, size in zip(layers + twins, sizes * 2, strict=True):
        if size:
            (size * layer.weight.sum()).backward()
    norms = step_together(together)
    torch.testing.assert_close(norms, torch.tensor([0.2, float("nan"), 200, 0]), equal_nan=True)
    torch.testing.assert_close(torch.stack([optimizer.step() for optimizer in apart]), norms, equal_nan=True)
    torch.testing.assert_close(*([module.state_dict() for module in own] for own in (layers + together, twins + apart)))
    assert [int(optimizer.skipped) for optimizer in together] == [0, 1, 0, 0]
