"""Any Gymnasium environment as a game."""

import copy
import logging
import math
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from actors.envs.base import Game, Observation, Outcome
from actors.envs.making import AsBytes, Recipe
from actors.envs.spaces import Actions, Observations
from configs.errors import BadInput, RunFailed, summarise
from configs.settings import EnvSettings

log = logging.getLogger("tanken")

RETURNS = {
    2: "reset must return two values, (observation, info), of which info is a dictionary",
    5: "step must return five values, (observation, reward, terminated, truncated, info)",
}


class Breach(RunFailed):
    """The environment has broken Gymnasium's contract."""


class GymGame(Game):
    def __init__(self, recipe: Recipe, settings: EnvSettings, rng: np.random.Generator, renders: bool = False) -> None:
        self.name, self.is_screen = recipe.name, settings.as_bytes
        with self._users_code():
            self.env = recipe.make(settings, renders)
        self.seed: int | None = int(rng.integers(2**31))
        try:
            self.observations = Observations(self.env.observation_space, settings)
            self.own_actions = Actions(self.env.action_space)
        except BadInput:
            self.close()
            raise
        self.action_space, self._renders = self.own_actions.space, self.env.render_mode == "rgb_array"

    def reset(self) -> float:
        with self._users_code():
            result = self.env.reset(seed=self.seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise self._breach(RETURNS[2])
        (self._observation, self._info), self.seed = result, None
        return 0.0

    def step(self, action: Any) -> Outcome:
        own = self.own_actions.to_own(0 if action is None else action)
        with self._users_code():
            result = self.env.step(own)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._breach(RETURNS[5])
        self._observation, reward, terminated, truncated, self._info = result
        self.frames += 1
        if (number := _number(reward)) is None:
            raise Breach(f"{self.name} gave the reward {reward}, which is not one finite number.")
        with self._users_code():
            return Outcome(number, bool(terminated), bool(truncated))

    def observe(self) -> Observation:
        try:
            return self.observations.read(self._observation)
        except ValueError as error:
            raise self._breach(str(error)) from None

    def check(self) -> None:
        if isinstance(self.env, AsBytes) and self.env.has_clipped:
            log.warning("%s gives values outside its space, and env.as_bytes clips them.", self.name)
        try:
            self.observations.check_bounds(self._observation)
        except ValueError as error:
            raise self._breach(str(error)) from None

    def noises(self, seed: int, like: Observation, count: int) -> list[Observation]:
        if self.is_screen:
            return super().noises(seed, like, count)
        space = copy.deepcopy(self.env.observation_space)
        space.seed(seed)
        return [self.observations.read(space.sample()) for _ in range(count)]

    def info(self) -> dict[str, float]:
        return dict(_numbers_in(self._info))

    def describe(self) -> list[str]:
        return [*self.observations.describe(), f"action: {self.env.action_space}"]

    @property
    def left_out(self) -> list[str]:
        return self.observations.left_out

    def screen(self) -> np.ndarray | None:
        try:
            with self._users_code():
                picture = self.env.render() if self._renders else None
                return None if picture is None else np.asarray(picture, np.uint8)
        except RunFailed as error:
            log.warning("Going on without its rendering: %s", error)
            self._renders = False
            return None

    def close(self) -> None:
        """An error here must neither fail a finished run nor hide why another one failed."""
        try:
            with self._users_code():
                self.env.close()
        except RunFailed as error:
            log.warning("While closing, %s", error)

    def _breach(self, cause: str) -> Breach:
        return Breach(f"{self.name} breaks Gymnasium's contract: {cause}.")

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            in_wrapper = "gymnasium" in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts
            if in_wrapper and (count := re.search(r"to unpack \(expected ([25])\b", str(error))):
                raise self._breach(RETURNS[int(count[1])]) from error
            raise RunFailed(f"{self.name} failed with {summarise(error)}.") from error


def _number(value: Any) -> float | None:
    """Of a finite number, or of an array or tensor that holds just one."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _numbers_in(info: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        yield from _numbers_in(value, f"{prefix}{key}/")
        if (number := _number(value)) is not None:
            yield f"{prefix}{key}", number
