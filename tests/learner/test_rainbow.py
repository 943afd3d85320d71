import math

import numpy as np
import pytest
import torch
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st

from actors.envs.environment import random_play
from actors.envs.task import find_task
from actors.policies.base import Steps
from actors.policies.rainbow import RainbowPolicy
from configs.load import load
from learner.rainbow.targets import project, transitions


def test_the_network_is_dopamines():
    settings = load("rainbow", {"game": "Gravitar"})
    network = RainbowPolicy(settings, find_task(settings)).network
    assert (network.hidden.weight.shape, network.output.weight.shape) == ((512, 7744), (18 * 51, 512))


@given(st.integers(-1200, 1200), st.sampled_from([0, 0.5, 0.97, 1]))
def test_the_projection_matches_the_papers_loop(cents, discount):
    support, probs, reward = torch.linspace(-10, 10, 51), torch.rand(51).softmax(0), cents / 100
    expected = torch.zeros(51)
    for atom, mass in zip(support.tolist(), probs, strict=True):
        place = (min(10, max(-10, reward + discount * atom)) + 10) / 0.4
        below = min(math.floor(place), 49)
        expected[below] += mass * (below + 1 - place)
        expected[below + 1] += mass * (place - below)
    got = project(probs[None], torch.tensor([reward]), torch.tensor([discount]), support)
    torch.testing.assert_close(got[0], expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "changes", [{"game": "toys:Short-v0"}, {"env__max_episode_frames": 5}, {"game": "toys:Cue-v0"}]
)
def test_transitions_match_a_plain_loop_and_what_the_policy_saw(changes):
    settings = tiny("rainbow", env__size=64, env__as_bytes=True, **changes)
    task = find_task(settings)
    rows = random_play(settings, task, 40)
    rows["reward"] = np.random.default_rng(0).normal(size=40) * ~rows["first"]
    policy = RainbowPolicy(settings, task)
    state, seen = policy.initial(1), []
    policy.network.register_forward_pre_hook(lambda _, frames: seen.append(frames[0][:, 0]))
    for t in range(40):
        _, state = policy.act(state, Steps.of(rows[t : t + 1]), evaluating=True)

    got = transitions(Steps.of(np.stack([rows[t - 3 : t + 4] for t in range(3, 37)], 1)), stack=4, gamma=0.9)
    for column, t in enumerate(range(3, 37)):
        reward, end = 0.0, t
        while end < t + 3 and not rows["first"][end + 1]:
            reward, end = reward + 0.9 ** (end - t) * rows["reward"][end + 1], end + 1
        assert got.acted[column] == (end > t)
        if end > t:
            assert got.action[column] == rows["action"][t + 1]
            assert got.reward[column] == pytest.approx(reward, abs=1e-5)
            assert got.discount[column] == pytest.approx(0.9 ** (end - t) * (not rows["terminal"][end]))
            assert torch.equal(got.state[0][:, column], seen[t])
            assert torch.equal(got.next_state[0][:, column], seen[end])


def test_epsilon_follows_the_runs_steps():
    settings = load("rainbow", {"game": "toys:Cue-v0"})
    policy, values = RainbowPolicy(settings, find_task(settings)), []
    for policy.version in (0, 31_250, 62_500, 10**6):
        values.append(policy.epsilon(evaluating=False))
    assert values == pytest.approx([1, 0.505, 0.01, 0.01])
    assert policy.epsilon(evaluating=True) == 0.001


def test_noisy_nets_explore_when_collecting_and_not_when_evaluated():
    settings = tiny("rainbow-noisy")
    task = find_task(settings)
    policy, steps = RainbowPolicy(settings, task), Steps.of(random_play(settings, task, 1).repeat(100))
    policy.version = 10
    distinct = [len(policy.act(policy.initial(100), steps, evaluating)[0].unique()) for evaluating in (False, True)]
    assert distinct == [4, 1]


def test_with_duelling_one_actions_loss_moves_every_actions_values():
    for preset, moves in (("rainbow", False), ("rainbow-small", True)):
        settings = tiny(preset, env__as_bytes=True)
        network = RainbowPolicy(settings, find_task(settings)).network
        state = torch.rand(4, 1, 16, 16, 1), torch.zeros(4, 1, 0)
        before = network(*state)
        before[0, 0, -1].backward()
        network.output.bias.data += network.output.bias.grad
        assert (network(*state)[0, :, -1] > before[0, :, -1] + 1e-4).tolist() == [True, *[moves] * 3]
