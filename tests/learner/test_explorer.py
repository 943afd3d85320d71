"""The parts of the explorer: self-imitation, a target for its entropy, held actions, and novelty at noise."""

import math

import numpy as np
import pytest
import torch
from helpers import tiny
from updates import learner_and_batch, model_loss

from actors.envs.environment import random_play
from actors.envs.task import find_task
from actors.policies.base import Steps
from actors.policies.dreamer import DreamerPolicy
from replay.record import Batch
from tanken.algorithms import make_learner

FAST = {"train__actor_lr": 1e-2, "train__critic_lr": 2e-2, "train__horizon": 2, "train__context": 0}


def after_updates(count, earned=0.0, dense=False, **changes):
    """The last metrics, on one batch in which the action is always 0 and no reward is seen."""
    learner, batch = learner_and_batch("explore-small", game="toys:Endless-v0", env__size=8, **FAST | changes)
    batch.rows["action"] = batch.rows["reward"] = 0
    for _ in range(count):
        learner.metrics()
        learner.update(batch._replace(notes=np.full((*batch.rows.shape, 2), [earned, dense], np.float32)))
    return learner.metrics()


def test_play_that_earned_more_than_expected_is_copied_and_expected_unless_the_game_is_ignored():
    metrics = after_updates(50, earned=3.0, explorer__game_reward=0, explorer__target_entropy=0, bonus__scale=0)
    assert metrics["task/entropy"] < 0.5 * math.log(4)
    assert metrics["task/value"] > 0.5
    assert metrics["explore/imitation_loss"] == 0
    assert metrics["explore/entropy"] > 0.9 * math.log(4)


def test_a_loss_is_not_imitated():
    assert after_updates(2, earned=-1.0)["task/imitation_loss"] == 0


@pytest.mark.parametrize(("entropy", "change"), [(0, 1.0512711), (0.6, 1.0067418), (math.log(4), 0.9512294)])
def test_the_entropys_weight_moves_towards_the_target_and_is_saved(entropy, change):
    behaviour = learner_and_batch("explore-small")[0].actor_critic  # half the largest entropy is 0.69
    behaviour.steer_entropy({"explore/entropy": torch.tensor(entropy)}, dense_share=torch.tensor(0.4))
    assert behaviour.state_dict()["entropy_scale"].flatten().tolist() == pytest.approx([3e-4, 3e-4 * change])


def test_dense_rewards_that_the_explorer_is_paid_end_the_steering_of_its_entropy():
    def weight(**changes):
        return after_updates(3, **changes)["explore/entropy_scale"]

    assert weight(dense=True) == pytest.approx(3e-4)
    assert weight(dense=False) < 2.8e-4
    assert weight(dense=True, explorer__game_reward=0) < 2.8e-4


@pytest.mark.parametrize("game", ["toys:Counter-v0", "Pendulum-v1"])
def test_a_held_action_lasts_n_steps_with_the_chance_1_over_n_and_ends_with_its_episode(game):
    settings = tiny("explore-small", game=game, explorer__hold=0.5, env__size=8 * ("toys" in game))
    task = find_task(settings)
    policy, rows = DreamerPolicy(settings, task), np.zeros(4000, task.row)
    with torch.no_grad():
        action, state = policy.act(policy.initial(4000), Steps.of(rows), evaluating=False)
        left = state[2][:, 0]
        for steps in (1, 2, 10):
            assert (left >= steps - 1).float().mean() == pytest.approx(0.5 / steps, rel=0.25)
        rows["action"], rows["first"][::2] = action.numpy(), True
        again, _ = policy.act(state, Steps.of(rows), evaluating=False)
        evaluated, _ = policy.act(state, Steps.of(rows), evaluating=True)
    same = (again == action).view(4000, -1).all(1)[left > 0]
    first = torch.from_numpy(rows["first"].copy())[left > 0]
    assert same[~first].all()
    assert same[first].float().mean() < 0.4
    assert (evaluated == action)[left > 0].float().mean() < 0.4


def test_static_that_is_new_every_time_is_about_as_novel_as_the_cells_beside_it(seed=0):
    """After learning from random play in the corridor's first cells."""
    sizes = {"model__depth": 4, "model__units": 32, "model__groups": 8, "model__outline": False}
    settings = tiny("explore-small", game="toys:Corridor-v0", seed=seed, train__horizon=2, **sizes)
    task = find_task(settings)
    learner, rows = make_learner(settings, task), random_play(settings, task, 5 * 16 * 200).reshape(200, 16, 5)
    for windows in rows[1:]:
        learner.update(Batch(windows.T, np.ones(16, np.float32)))
    steps = Steps.of(rows[0].T)
    with torch.no_grad():
        filtered = learner.world.observe(steps, torch.rand(5, 16, 8))
        replayed = model_loss(learner.world, steps, filtered)[1]
        novelty = learner.bonus.factors["obs_novelty"](replayed)[0]
    is_static = steps.image[2:].flatten(0, 1).float().mean((1, 2, 3)) > 100
    assert novelty[is_static].mean() < 2 * novelty[~is_static].mean()


def test_a_window_is_hard_if_most_of_it_is_drawn_badly_and_not_for_a_frame_of_noise():
    learner, batch = learner_and_batch("explore-small", game="toys:Sprite-v0", replay__hard=0.25, env__as_bytes=True)
    for _ in range(30):
        learner.update(batch)
    batch.rows["image"][-1, 1] = np.random.default_rng(0).integers(256, size=batch.rows["image"].shape[2:])
    batch.rows["image"][:, 2] += 100
    learner.world.encoder.scaling("image").count.fill_(1000)
    usual, noisy, new = learner.update(batch)()
    assert new > 10 * max(usual, noisy)


def test_a_windows_priority_rises_with_the_fourth_power_of_one_plus_its_bonus():
    learner, batch = learner_and_batch("explore-small")
    steps = Steps.of(batch.rows)
    with torch.no_grad():
        replayed = model_loss(learner.world, steps, learner.world.observe(steps, torch.rand(5, 3, 4)))[1]
    bonus = torch.tensor([0.0, 2, -5]).repeat(len(replayed.first))
    assert (replayed.priorities(bonus) / replayed.priorities(None)).tolist() == pytest.approx([1, 81, 1e-4], rel=1e-4)
