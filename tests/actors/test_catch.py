import numpy as np
import pytest

from actors.envs.catch import BALLS
from actors.envs.environment import Environment
from actors.envs.task import find_task
from configs.load import load
from replay.record import RolloutStats


def scores(choose):
    settings = load("a3c", {"game": "catch", "env.atari_size": 24})
    task, stats, action = find_task(settings), RolloutStats(), 0
    env = Environment(settings, task, np.random.default_rng(0))
    while len(stats.episodes) < 200:
        action = choose(np.array(env.step(action, stats), task.row)["image"][::4, ::4, 0])
    return [episode.score for episode in stats.episodes]


def test_the_screen_is_enough_to_catch_every_ball():
    assert set(scores(lambda cells: [0, 2, 1][np.sign(cells[:-1].sum(0).argmax() - cells[-1].argmax())])) == {BALLS}


def test_a_still_paddle_catches_one_ball_in_six():
    assert np.mean(scores(lambda cells: 0)) == pytest.approx(1 / 5, abs=0.08)
