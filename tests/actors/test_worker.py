import numpy as np
import pytest
import torch
import toys
from helpers import tiny

from actors import worker
from actors.envs.task import find_task
from actors.worker import Assignment, Collector, Evaluator
from replay.channel import Writer
from tanken.algorithms import ALGORITHMS


def make(kind=Collector, worker_id=0, preset="explore", **changes):
    settings = tiny(preset, **changes)
    return kind(Assignment(settings, find_task(settings), ALGORITHMS[settings.algorithm].policy, Writer()), worker_id)


def forcing(policy, version, **actions):
    with torch.no_grad():
        for role, action in actions.items():
            policy.actor.network[role][-1].bias.copy_(1e3 * (torch.arange(4) == action))
    return policy.export(version)


def test_all_streams_differ():
    players = [make(seed=seed, worker_id=worker_id) for seed in (1, 2) for worker_id in (0, 1)]
    weights = players[0].policy.export(0)
    rounds = [player.play(weights).payload for player in players]
    evaluator = make(Evaluator, seed=1, eval__episodes=2)
    evaluator.play(weights)
    identities = [i for rows in rounds for i in toys.stamps(rows[0])["identity"]]
    assert len({*identities, *(env.game.env.unwrapped.identity for env in evaluator.envs)}) == 10
    assert len({rows["action"].tobytes() for rows in rounds}) == 4


@pytest.mark.parametrize("preset", ["explore", "rainbow-noisy"])
def test_slices_and_other_users_of_torch_change_nothing(monkeypatch, preset):
    whole, sliced = make(preset=preset), make(preset=preset)
    weights = whole.policy.export(1)
    expected = whole.play(weights).payload
    monkeypatch.setattr(worker, "SLICE_SECONDS", 0)
    done, slices = sliced.begin(weights), 1
    while done is None:
        torch.rand(5)
        done, slices = sliced.proceed(), slices + 1
    assert slices > 8
    assert (done.result.payload == expected).all()


@pytest.mark.parametrize("kind", [Collector, Evaluator])
def test_a_worker_can_answer_after_every_call_to_an_environment(monkeypatch, kind):
    monkeypatch.setattr(worker, "SLICE_SECONDS", 0)
    player = make(kind, eval__episodes=2)
    done, calls = player.begin(player.policy.export(1)), [0]
    while done is None:
        calls.append(sum(1 + env.game.env.unwrapped.count for env in player.envs))
        done = player.proceed()
    assert set(np.diff(calls)) == {1}


def test_the_explorer_collects_and_the_task_policy_is_evaluated():
    collector, evaluator = make(), make(Evaluator, eval__episodes=3)
    weights = forcing(make().policy, 1, explore=1, task=3)
    rows = collector.play(weights).payload
    assert set(rows["action"][~rows["first"]]) == {1}
    assert [episode.score for episode in evaluator.play(weights).episodes] == [44] * 3


def test_evaluation_of_a_policy_that_never_fires_ends_at_the_cap():
    evaluator = make(Evaluator, game="Breakout", env__all_actions=False, env__max_episode_frames=400, eval__episodes=2)
    episodes = evaluator.play(forcing(evaluator.policy, 1, task=0)).episodes
    assert [(episode.score, episode.truncated) for episode in episodes] == [(0, True)] * 2


@pytest.mark.parametrize("preset", ["explore", "a3c-variance", "rainbow-noisy"])
def test_a_worker_plays_in_bfloat16(preset):
    weights = make(preset=preset).policy.export(1)
    half = make(preset=preset, precision="bfloat16")
    assert half.play(weights).stats.steps == 14
    np.testing.assert_allclose(half.policy.export(1).values, weights.values, rtol=1e-2)
    assert {p.dtype for p in half.policy.parameters()} == {torch.bfloat16}
