"""Names a run's task: a game under a protocol. Only scores on the same task can be compared."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from configs.games import ROMS, find_layout, find_rom
from configs.load import show
from tanken.reports.published import ATARI_57

# The protocol under which the published agents played.
STICKY, EPISODE_FRAMES = 0.25, 108_000
NOOPS = 30  # Dreamer's papers start with up to this many, and Rainbow's with none
OF_THE_TASK = {
    *("game", "env.kwargs", "env.wrappers", "env.mode", "env.difficulty", "env.sticky", "env.max_episode_frames"),
    *("env.noisy_action", "env.fresh_noise", "env.reward_noise_variance"),
}


class TaskName(NamedTuple):
    game: str  # in one spelling
    protocol: str  # what departs from the usual one
    has_human_score: bool  # it is one of the 57 games, played whole and in its usual mode

    def __str__(self) -> str:
        return f"{self.game}, {self.protocol}" if self.protocol else self.game


def name_task(values: Mapping[str, Any], unit: str) -> TaskName:
    """From settings by dotted name, and what the run says that its `frames` count."""
    game, is_atari = _spelled(values["game"], unit)
    rules = {name: values[f"env.{name}"] for name in ("mode", "difficulty") if values[f"env.{name}"] >= 0}
    if (limit := values["env.max_episode_frames"]) != EPISODE_FRAMES:
        rules["max_episode_frames"] = limit
    starts = {}
    if is_atari and values["env.sticky"] != STICKY:
        starts["sticky"] = f"{values['env.sticky']:g}"
    if is_atari and (noops := values["env.noops"]) != NOOPS and (starts or noops > NOOPS):
        starts["noops"] = noops  # without sticky actions they are all that makes episodes differ
    parts = [f"{name}={show(value)}" for name, value in sorted((rules | starts | values["env.kwargs"]).items())]
    parts += map(str, values["env.wrappers"])
    parts += ["noisy action"] * values["env.noisy_action"] + ["fresh noise"] * values["env.fresh_noise"]
    parts += [f"reward noise {variance:g}"] if (variance := values["env.reward_noise_variance"]) else []
    return TaskName(game, ", ".join(parts), is_atari and game in ATARI_57 and not rules)


def unit_of(game: str, recorded: str) -> str:
    """Runs of format 1 record frames for any game."""
    return recorded if _spelled(game, recorded)[1] else "steps"


@cache
def _spelled(game: str, unit: str) -> tuple[str, bool]:
    """The game's usual name, and whether it is Atari's."""
    if find_layout(game, seed=0) is not None:
        return "KeyMaze" + game.lower().partition("maze")[2], False
    if game.lower() == "catch":
        return "Catch", False
    rom = unit == "frames" and find_rom(game)
    return next((title for title in ROMS if ROMS[title] == rom), game), bool(rom)
