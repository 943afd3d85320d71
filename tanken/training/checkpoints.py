"""A run's checkpoints: saving every stateful part, keeping the newest few, and falling back past a damaged one."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import torch

from configs.errors import BadInput, RunFailed, last_line
from configs.load import flatten
from configs.migrations import upgrade_settings
from configs.settings import Settings
from learner import checkpoint
from learner.checkpoint import Snapshot, State
from replay.channel import Channel
from tanken.folder import RunFolder

log = logging.getLogger("tanken")


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class TorchRandom:
    """torch's generators, so that a resumed run does not draw the first run's numbers again."""

    def state_dict(self) -> dict[str, Any]:
        return {"cpu": torch.get_rng_state()} | ({"cuda": torch.cuda.get_rng_state()} if _uses_cuda() else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        torch.set_rng_state(state["cpu"])
        if _uses_cuda() and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"])


def _uses_cuda() -> bool:
    return torch.cuda.is_initialized()


def kept(folder: RunFolder) -> list[Path]:
    """Oldest first."""
    return sorted(folder.checkpoints.glob("[0-9]*-[0-9]*.safetensors"))


class Saver:
    """Training pauses only for a copy of the state. A thread writes it, and then deletes what is no longer needed."""

    def __init__(self, folder: RunFolder, channel: Channel) -> None:
        self.folder, self.channel = folder, channel
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None

    def begin(self, settings: Settings, parts: Mapping[str, Stateful], frames: int, updates: int) -> None:
        self.finish()
        state = {"settings": settings.model_dump()} | {name: part.state_dict() for name, part in parts.items()}
        path = self.folder.checkpoints / f"{frames:012}-{updates:010}.safetensors"
        needs = [self.folder.metrics, self.folder.episodes, self.folder.changes, *self.channel.files()]
        self._writing = self._thread.submit(self._write, Snapshot(state), path, needs, settings.checkpoint.keep)

    @property
    def is_writing(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def finish(self) -> None:
        """Waits for the write, and raises its error."""
        if self._writing:
            writing, self._writing = self._writing, None
            writing.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, snapshot: Snapshot, path: Path, needs: list[Path], keep: int) -> None:
        snapshot.write(path, needs)
        for old in kept(self.folder)[:-keep]:
            old.unlink()
        _, oldest, _ = first_whole(kept(self.folder), "channel")
        self.channel.forget_before(oldest["channel"])


def first_whole(paths: Iterable[Path], *parts: str) -> tuple[Path, State, dict[Path, ValueError]]:
    """The first checkpoint whose parts can be read, those parts, and what is wrong with each one that was passed."""
    damaged: dict[Path, ValueError] = {}
    for path in paths:
        try:
            return path, checkpoint.load(path, *parts), damaged
        except BadInput:  # a later format is no damage
            raise
        except ValueError as error:
            damaged[path] = error
    reasons = "".join(f" {path} is damaged: {reason}." for path, reason in damaged.items())
    raise BadInput(f"There is no whole checkpoint to load.{reasons} Restore one from a copy, or train anew.")


def load_newest(paths: list[Path], *parts: str) -> tuple[Path, State]:
    """Falls back past damaged checkpoints, and says so."""
    path, state, damaged = first_whole(reversed(paths), *parts)
    for other, reason in damaged.items():
        log.warning("Checkpoint %s is damaged: %s. Falling back to %s.", other.name, reason, path.name)
    return path, state


def restore(folder: RunFolder, settings: Settings, parts: Mapping[str, Stateful]) -> dict[str, Any]:
    """Loads the parts, in their order, from the newest checkpoint that is whole, if the run has begun.

    Returns the settings, by dotted name, that the run had there.
    """
    paths = kept(folder)
    if not paths and not (folder.metrics.exists() and folder.metrics.stat().st_size):
        return folder.first_settings()
    path, state = load_newest(paths, "settings", *parts)
    settings.check_unchanged(before := upgrade_settings(flatten(state["settings"])))
    try:
        for name, part in parts.items():
            part.load_state_dict(state[name])
    except RuntimeError as error:
        raise error if isinstance(error, RunFailed) else misfit(path, error) from None
    for damaged in paths[paths.index(path) + 1 :]:
        damaged.replace(damaged.with_suffix(".damaged"))
    return before


def misfit(path: Path, error: RuntimeError) -> BadInput:
    """For torch's refusal of a state whose names or shapes are not the network's."""
    cause = last_line(error)
    return BadInput(f"{path} does not fit the networks: {cause} Undo the change to your bonus or game, or train anew.")
