"""A trained policy from a run folder. It needs neither Ray, Redis nor a GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from actors.envs.task import find_task
from actors.policies.base import Steps
from configs.changes import changes_between
from configs.errors import BadInput
from configs.load import adjust, flatten, load
from tanken.algorithms import ALGORITHMS
from tanken.evaluation.as_gymnasium import AsGymnasium, observation_space
from tanken.folder import RunFolder
from tanken.redaction import redact
from tanken.training import checkpoints


class Agent:
    """`task` is the policy that is evaluated, and `explore` the one that collects, acting as it does then."""

    def __init__(
        self,
        run: str | Path,
        policy: str = "task",
        checkpoint: str | None = None,
        mode: bool | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        if policy not in ("task", "explore"):
            raise BadInput(f"There is no policy '{policy}'. Choose task or explore.")
        folder = RunFolder(run)
        folder.check_is_run()
        candidates, self.evaluating = _candidates(folder, checkpoint), policy == "task"
        self.settings = adjust(load(folder.config), {"device": "cpu", "precision": "float32", "threads": 0})
        if mode is not None:
            self.settings = adjust(self.settings, {"eval.mode": mode})
        self.task = find_task(self.settings)
        self.changed = self._change_environment(overrides) if overrides else {}
        self.checkpoint, saved = checkpoints.load_newest(candidates, "learner", "progress")
        self._saved, self.frames = saved["learner"], saved["progress"]["frames"]
        with torch.random.fork_rng(devices=[]):
            self.policy = ALGORITHMS[self.settings.algorithm].policy(self.settings, self.task)
        self.load_into(self.policy, "policy.")
        self.policy.version = self._saved["_extra_state"]
        self.reset()

    def _change_environment(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings that now differ from the run's."""
        if others := [name for name in overrides if not name.startswith("env.")]:
            raise BadInput(f"{others[0]} cannot change in an evaluation. Only env. settings can, such as env.sticky=0.")
        trained, before = self.task, flatten(self.settings.model_dump())
        self.settings = adjust(self.settings, overrides)
        self.task = find_task(self.settings)
        if (self.task.row, self.task.action_space) != (trained.row, trained.action_space):
            names = " and ".join(overrides)
            raise BadInput(f"With {names}, the observations or actions are not those that the policy was trained on.")
        changes = changes_between(before, flatten(self.settings.model_dump()))
        return redact({change.setting: change.after for change in changes})

    def load_into(self, module: torch.nn.Module, prefix: str = "") -> None:
        """Gives the learner, or its part under `prefix`, the checkpoint's state."""
        try:
            module.load_state_dict({k.removeprefix(prefix): v for k, v in self._saved.items() if k.startswith(prefix)})
        except RuntimeError as error:
            raise checkpoints.misfit(self.checkpoint, error) from None

    def environment(self) -> gymnasium.Env:
        """The run's game, with observations and actions as the policy has them, and the game's own rewards."""
        return AsGymnasium(self.settings, self.task)

    def reset(self) -> None:
        """Forgets the episode so far."""
        self._state, self._row = self.policy.initial(1), np.zeros(1, self.task.row)
        self._row["first"] = True

    @torch.no_grad()
    def act(self, observation: Any, last_action: Any = None) -> Any:
        """The action for the episode's next observation. Give `last_action` if you took another than it chose."""
        space = observation_space(self.task)
        given = observation if isinstance(observation, Mapping) else dict.fromkeys(list(space)[:1], observation)
        if {name: np.shape(part) for name, part in given.items()} != {name: own.shape for name, own in space.items()}:
            shapes = " and ".join(f"{name}s of the shape {own.shape}" for name, own in space.items())
            raise BadInput(f"The policy takes {shapes}, as `environment()` gives.")
        for name, part in given.items():
            self._row[name] = part
        if last_action is not None:
            self._row["action"] = last_action
        (action,), self._state = self.policy.act(self._state, Steps.of(self._row), self.evaluating)
        self._row["action"], self._row["first"] = action.numpy(), False
        if action.is_floating_point():
            return action.clamp(-1, 1).numpy()
        return action.numpy() if action.ndim else int(action)


def _candidates(folder: RunFolder, name: str | None) -> list[Path]:
    """The checkpoints with this file name or these frames, or without a name all. Oldest first."""
    kept = checkpoints.kept(folder)
    frames = [str(int(path.name.partition("-")[0])) for path in kept]
    pairs = zip(kept, frames, strict=True)
    if found := [path for path, count in pairs if name is None or Path(name).name in (path.name, path.stem, count)]:
        return found
    mend = f"Those kept are at {', '.join(frames)} frames." if kept else "Wait for the first, or stop the run."
    raise BadInput(f"{folder.path} has no checkpoint{'' if name is None else f' {name}'}. {mend}")
