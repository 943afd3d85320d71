"""Finds the game that a name means."""

import sys
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from importlib import import_module

import cloudpickle
import gymnasium

from actors.envs.atari import AtariGame
from actors.envs.base import Game
from actors.envs.catch import Catch
from actors.envs.gym import GymGame
from actors.envs.making import Recipe, find_wrappers
from actors.envs.maze import KeyMaze, make_layout
from configs.errors import BadInput, suggest
from configs.games import ROMS, find_layout, find_rom
from configs.settings import Settings

MakeGame = Callable[..., Game]  # takes a random generator, and whether it will be asked for its screen
MakeEnv = Callable[..., gymnasium.Env]

PASSED = "passed"  # stands for the module of a function that has no name to be imported by
_passed: dict[str, MakeEnv] = {}


def name_function(make: MakeEnv, stored_name: str | None = None) -> str:
    """The `game` that stands for a function in this process. Other processes know it too if they can import it."""
    module, name = getattr(make, "__module__", ""), getattr(make, "__name__", type(make).__name__)
    if stored_name:
        if ":" not in stored_name:
            raise BadInput(f"This run plays {stored_name}, which no function of yours made. Leave game out.")
        game = stored_name
    elif getattr(sys.modules.get(module), name, None) is make:
        game = f"{module}:{name}"
    else:
        try:
            game = f"{PASSED}:{name.strip('<>')}_{sha256(cloudpickle.dumps(make)).hexdigest()[:8]}"
        except Exception as error:
            raise BadInput(f"The function {name} cannot be sent to a worker: {error}.") from None
    _passed[game] = make
    return game


def find_game(settings: Settings) -> MakeGame:
    """A registered id comes before an Atari game of a like name."""
    game, env = settings.game, settings.env
    module, _, name = game.rpartition(":")
    if game in _passed:
        return partial(GymGame, Recipe(name, "", _passed[game], find_wrappers(env)), env)
    if rom := None if module == "" and _is_registered(name) else find_rom(game):
        return partial(AtariGame, rom, env)
    if (layout := find_layout(game, settings.seed)) is not None:
        return partial(KeyMaze, make_layout(layout), env)
    if game.lower() == "catch" and not _is_registered(game):
        return partial(Catch, env)
    members = vars(import_module(module)) if module not in ("", PASSED) else {}
    if source := gymnasium.registry.get(name) or (members.get(name) if callable(members.get(name)) else None):
        return partial(GymGame, Recipe(name, module, source, find_wrappers(env)), env)
    if module in (PASSED, "__main__"):
        raise BadInput(f"The game {game} was a function in a Python script. Pass it again, as game=FUNCTION.")
    known = [*([] if module else [*ROMS, "KeyMaze", "Catch"]), *filter(_is_registered, gymnasium.registry)]
    mend = suggest(name, known, "Name an Atari game, such as Pong, or a Gymnasium id, such as my_module:Maze-v0.")
    raise BadInput(f"There is no game '{game}'. {mend}")


def _is_registered(name: str) -> bool:
    """By anyone but the ALE."""
    return name in gymnasium.registry and not str(gymnasium.registry[name].entry_point).startswith("ale_py.")
