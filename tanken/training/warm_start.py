"""`init_from`: a new run begins with another's world model, and with its replay if asked."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from actors.pool import Pool
from configs.changes import changes_between
from configs.dreamer import DreamerSettings
from configs.errors import BadInput
from configs.games import find_layout
from configs.load import flatten, load
from configs.study import folder_name
from learner.dreamer.learner import DreamerLearner
from replay.archive import Archive
from replay.chunks import LOST
from replay.record import Rollout, RolloutStats
from tanken.folder import RunFolder
from tanken.training import checkpoints

log = logging.getLogger("tanken")

REWARD_HEAD = "heads.reward."


def find_source(settings: Any, folder: RunFolder) -> RunFolder | None:
    """The run that `init_from` names, if its settings fit. None unless the run in `folder` still needs one."""
    if not getattr(settings, "init_from", "") or checkpoints.kept(folder):
        return None
    path = settings.init_from.replace("{seed}", str(settings.seed)).replace("{game}", folder_name(settings.game))
    if not (source := RunFolder(path)).holds_run:
        raise BadInput(f"init_from names {source.path}, which is not a run folder. Train that run first.")
    source.check_is_run()
    if not isinstance(theirs := load(source.config), DreamerSettings):
        raise BadInput(f"init_from needs a run of Dreamer, and {source.path} is of {theirs.algorithm}.")
    for what, shaping in [("world model", _shaping_the_model)] + [("replay", _shaping_the_rows)] * settings.init_replay:
        for _, name, their, our in changes_between(shaping(theirs), shaping(settings)):
            raise BadInput(
                f"The {what} of {source.path} is for {name}={their}, and this run has {our}. Make them the same."
            )
    if source.status()["state"] != "finished":
        log.warning("init_from names %s, which has not finished. Its newest checkpoint is taken.", source.path)
    return source


class WarmStart:
    """Making one checks that the networks fit, and gives the learner the world model."""

    def __init__(self, source: RunFolder, settings: Any, learner: Any) -> None:
        self.source, self.with_replay = source, settings.init_replay
        self.checkpoint, self.saved = checkpoints.load_newest(
            checkpoints.kept(source), "learner", "channel", "collectors"
        )
        if not self.saved["channel"]["updates"]:
            raise BadInput(f"The newest checkpoint of {source.path} has had no update. Let that run train first.")
        self._load_world(learner, self.saved.pop("learner"))

    @property
    def provenance(self) -> dict[str, Any]:
        """The other run may later move, or train on."""
        return {"init_from": {"id": self.source.identity, "checkpoint": self.checkpoint.name}}

    def fill(self, replay: Any, collectors: Pool) -> None:
        """The other run's steps stand in for the prefill. They count towards neither frames nor updates."""
        if self.with_replay:
            for rollout in self._whole_rollouts():
                replay.take_in([rollout])
            replay.limiter.steps = min(replay.stored_steps, replay.limiter.prefill)
            collectors.started = self.saved["collectors"]["started"]  # so that new workers have ids of their own
        steps = f", and {replay.stored_steps:,} steps of its replay" * self.with_replay
        log.info("Starting with the world model of %s%s.", self.source.path, steps)

    def _load_world(self, learner: DreamerLearner, saved: dict[str, Any]) -> None:
        """The reward's bins depend on the discount and the bonus. If they differ, that head starts anew."""
        ours = learner.world.state_dict()
        theirs = {name.removeprefix("world."): x for name, x in saved.items() if name.startswith("world.")}
        misfits = [name for name in ours | theirs if _shape(ours, name) != _shape(theirs, name)]
        if not all(name.startswith(REWARD_HEAD) for name in misfits):
            raise BadInput(f"The world model of {self.source.path} is for other observations or actions than these.")
        learner.world.load_state_dict(theirs | {n: x for n, x in ours.items() if misfits and n.startswith(REWARD_HEAD)})

    def _whole_rollouts(self) -> Iterator[Rollout]:
        archive, held = Archive(self.source.replay), self.saved["channel"]
        envs = Counter[int]()
        for chunk in archive.read(held["oldest"], held["next"]):
            envs[chunk.worker] = max(envs[chunk.worker], chunk.env + 1)
        chunks = (chunk for chunk in archive.read(held["oldest"], held["next"]) if chunk != LOST)
        for (worker, number), own in groupby(chunks, lambda chunk: chunk[:2]):
            if len(payload := [chunk.data for chunk in own]) == envs[worker]:
                yield Rollout(worker, number, RolloutStats(), payload)


def _shape(state: dict[str, Any], name: str) -> Any:
    return state[name].shape if name in state else None


def _shaping_the_model(settings: DreamerSettings) -> dict[str, Any]:
    return flatten(settings.model.model_dump(exclude={"init"}), "model.")


def _shaping_the_rows(settings: DreamerSettings) -> dict[str, Any]:
    layout = find_layout(settings.game, settings.seed)
    game = settings.game if layout is None else f"KeyMaze-{layout}"
    return {"game": game, "chunk": settings.chunk} | flatten(settings.env.model_dump(), "env.")
