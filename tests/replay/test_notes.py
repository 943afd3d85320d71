"""The returns that self-imitation is given."""

import numpy as np
import pytest
from updates import learner_and_batch

from replay.notes import Notes


def noted(rewards):
    """The returns and the marks of density, for rewards [steps, environments] of one episode, 16 steps at a time."""
    notes, memory = Notes(learner_and_batch("explore-small")[0].noting, rewards.size), {}
    rows = np.zeros((1 + len(rewards), rewards.shape[1]), [("reward", "f4"), ("first", "?")])
    rows["reward"][1:], numbers = rewards, np.arange(rewards.size).reshape(rewards.shape)
    for start in range(0, len(rewards), 16):
        notes.add(numbers[start : start + 16], rows[start : start + 17], memory)
    return np.moveaxis(notes[numbers], -1, 0)


@pytest.mark.parametrize("environments", [1, 8])
def test_sparse_rewards_are_noted_and_dense_ones_only_at_first(environments):
    rewards = np.zeros((1600, environments))
    rewards[200:800:150] = rewards[800::30] = 1
    returns, dense = noted(rewards)
    assert (returns[199:799:150] >= 1).all()
    assert not returns[900:].any()
    assert not dense[:800].any()
    assert dense[900:].all()


def test_a_first_reward_is_noted_however_few_steps_came_before_it():
    assert noted(np.eye(16)[:, 5:6])[0, 3:6, 0].tolist() == pytest.approx([0.99, 1, 0])
