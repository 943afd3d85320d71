"""A game as an endless stream of rows, with the noisy action, the learning reward and the score."""

import copy
import math
from collections.abc import Callable
from contextlib import closing
from typing import Any, ClassVar

import numpy as np

from actors.envs.base import Game, Observation
from actors.envs.generators import AllGenerators
from actors.envs.task import Task
from configs.settings import Settings
from replay.record import Episode, RolloutStats

REWARDS: dict[str, Callable[[float], float]] = {
    "tanh": math.tanh,
    "clip": lambda reward: max(-1.0, min(1.0, reward)),
    "raw": float,
}

NOISES = 10  # that the noisy action shows

Row = tuple[np.ndarray, np.ndarray, Any, float, bool, bool]  # the fields of replay.record.row_type


class Environment:
    _single: ClassVar["Environment | None"] = None  # the last to open a game of which a process can have only one

    def __init__(self, settings: Settings, task: Task, rng: np.random.Generator, renders: bool = False) -> None:
        self.settings, self.seed, self.task, self.rng, self.renders = settings.env, settings.seed, task, rng, renders
        self._game: Game | None = self._open()
        self._noises: list[Observation] = []
        self.game_ended, self.life_ended = True, False
        self.score, self.length, self.start = 0.0, 0, 0

    @property
    def game(self) -> Game:
        if self._game is None:
            self._game = self._open()
        return self._game

    def close(self) -> None:
        """Drops the episode. A later step opens the game again."""
        game, self._game, self.game_ended = self._game, None, True
        if game is not None:
            game.close()

    def step(self, action: Any, stats: RolloutStats) -> Row:
        """The next row. After an episode's last row comes the next one's first, whatever the action."""
        game = self.game
        frames = game.frames
        row = self._begin(game) if self.game_ended or self.life_ended else self._play(game, action, stats)
        stats.frames += game.frames - frames
        if place := game.place():
            stats.places.add(place)
        return row

    def _open(self) -> Game:
        if self.task.is_single:
            if Environment._single is not None:
                Environment._single.close()
            game, Environment._single = self.task.make_game(self.rng, self.renders), self
            return game
        return self.task.make_game(self.rng, self.renders)

    def _begin(self, game: Game) -> Row:
        if self.game_ended:
            self.start, self.length = game.frames, 0
            self.score = game.reset()
        else:
            self.score += game.next_life()
        self.game_ended = self.life_ended = False
        return *game.observe(), 0, 0.0, True, False

    def _play(self, game: Game, action: Any, stats: RolloutStats) -> Row:
        noisy = self.settings.noisy_action and action == self.task.actions - 1
        outcome = game.step(None if noisy else action)
        self.score += outcome.reward
        self.length += 1
        stats.steps += 1
        stats.noisy_steps += noisy or outcome.noisy

        out_of_time = outcome.truncated or game.frames - self.start >= self.settings.max_episode_frames
        self.game_ended = outcome.over or out_of_time
        self.life_ended = outcome.life_lost and self.settings.life_is_episode
        if self.game_ended:
            episode = Episode(score=self.score, length=self.length, truncated=not outcome.over, info=game.info())
            stats.episodes.append(episode)

        reward = REWARDS[self.task.reward](outcome.reward)
        if self.settings.reward_noise_variance:
            reward += self.rng.normal(scale=math.sqrt(self.settings.reward_noise_variance))
        return *(self._noise(game) if noisy else game.observe()), action, reward, False, outcome.over or self.life_ended

    def _noise(self, game: Game) -> Observation:
        if self.settings.fresh_noise:
            return game.noises(int(self.rng.integers(2**31)), game.observe(), 1)[0]
        self._noises = self._noises or game.noises(self.seed, game.observe(), NOISES)  # the same in every worker
        return self._noises[self.rng.integers(len(self._noises))]


def random_actions(task: Task, count: int, seed: int = 0) -> list[Any]:
    space = copy.deepcopy(task.action_space)
    space.seed(seed)
    return [space.sample().tolist() for _ in range(count)]


def random_play(settings: Settings, task: Task, steps: int, seed: int = 0) -> np.ndarray:
    """Rows [steps] of one environment under random actions."""
    rng, stats = np.random.default_rng([settings.seed, seed]), RolloutStats()
    with (
        AllGenerators(own_seed := int(rng.integers(2**31))).in_place(),
        closing(Environment(settings, task, rng)) as env,
    ):
        return np.array([env.step(action, stats) for action in random_actions(task, steps, own_seed)], task.row)
