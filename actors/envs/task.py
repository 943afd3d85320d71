"""A game's shape as an agent meets it, found by trying the game before a run begins."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import cloudpickle
import numpy as np
from gymnasium import Space, spaces

from actors.envs.atari import AtariGame
from actors.envs.base import Game
from actors.envs.finding import MakeGame, find_game
from actors.envs.generators import AllGenerators
from actors.envs.gym import Breach, GymGame
from configs.errors import BadInput, RunFailed, summarise
from configs.settings import EnvSettings, Settings
from replay.record import row_type


@dataclass(frozen=True)
class Task:
    make_game: MakeGame
    image_shape: tuple[int, ...]  # height, width, channels; all 0 without an image
    action_space: Space  # the noisy action, if there is one, is the last
    image_type: str = "u1"
    vector_size: int = 0
    is_screen: bool = True
    reward: str = "tanh"  # env.reward, with auto decided
    repeat: int = 1
    start_seconds: float = 0.0  # that it took to make and reset one game
    is_single: bool = False  # a process can have only one copy open
    left_out: tuple[str, ...] = ()  # the observation's parts that are no numbers

    @property
    def actions(self) -> int:
        """The numbers in an action as networks take it: one-hot, or continuous."""
        return spaces.flatdim(self.action_space)

    @property
    def has_image(self) -> bool:
        return all(self.image_shape)

    @property
    def unit(self) -> str:
        """What a run's `frames` count."""
        return "frames" if self.repeat > 1 else "steps"

    def check_sendable(self) -> None:
        try:
            cloudpickle.dumps(self)
        except Exception as error:
            mend = "Move it to a module, or set workers=0."
            raise BadInput(f"The game cannot be sent to a worker: {error}. {mend}") from None

    def notes(self) -> Iterator[str]:
        """What a user would not expect."""
        if self.left_out:
            yield f"Left out, as they are no numbers: {', '.join(self.left_out)}."
        if self.is_single:
            yield "A process can open only one copy of this game, so each worker plays one."

    @property
    def row(self) -> np.dtype:
        action = "<f4" if isinstance(self.action_space, spaces.Box) else "<i4", self.action_space.shape
        return row_type(self.image_shape, self.image_type, self.vector_size, action)


def find_task(settings: Settings) -> Task:
    """Raises BadInput for a game that cannot be made, or that breaks its contract in its first step."""
    try:
        with AllGenerators(settings.seed).in_place():
            return _try_game(find_game(settings), settings.env, "tanh" if settings.algorithm == "dreamer" else "clip")
    except BadInput:
        raise
    except Breach as breach:
        raise BadInput(str(breach)) from None
    except (Exception, SystemExit) as error:  # the user's own code, or a package that it lacks
        cause = error.__cause__ or error if isinstance(error, RunFailed) else error
        raise BadInput(
            f"Cannot make the game '{settings.game}': {summarise(cause)}. "
            "Its module must be installed or in this folder, and must work with gymnasium.make."
        ) from error


def _try_game(make_game: MakeGame, settings: EnvSettings, screen_reward: str) -> Task:
    began, rng = time.monotonic(), np.random.default_rng(0)
    with closing(make_game(rng)) as game:
        _refuse_idle_settings(game, settings)
        game.reset()
        seconds, (image, vector), space = time.monotonic() - began, game.observe(), game.action_space
        game.check()
        game.step(None)
        game.check()
        if settings.noisy_action:
            if not isinstance(space, spaces.Discrete):
                raise BadInput("env.noisy_action adds to Discrete actions, and this game has others.")
            space = spaces.Discrete(int(space.n) + 1)
        return Task(
            make_game,
            image.shape,
            space,
            image_type=image.dtype.str,
            vector_size=len(vector),
            is_screen=game.is_screen,
            reward=(screen_reward if game.is_screen else "raw") if settings.reward == "auto" else settings.reward,
            repeat=game.repeat,
            start_seconds=seconds,
            is_single=isinstance(game, GymGame) and not _can_open(make_game),
            left_out=tuple(game.left_out),
        )


def _can_open(make_game: MakeGame) -> bool:
    try:
        make_game(np.random.default_rng(0)).close()
    except RunFailed:
        return False
    return True


def _refuse_idle_settings(game: Game, settings: EnvSettings) -> None:
    """These would choose another task, so passing over them would train on the wrong one."""
    if not isinstance(game, GymGame) and (settings.kwargs or settings.wrappers):
        raise BadInput("env.kwargs and env.wrappers are for Gymnasium environments. Atari has env.mode and others.")
    if not isinstance(game, AtariGame) and max(settings.mode, settings.difficulty) >= 0:
        raise BadInput("env.mode and env.difficulty are for Atari. A Gymnasium environment takes env.kwargs.")
