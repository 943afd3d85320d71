"""A run's checkpoints: saving every stateful part, keeping the newest few, and falling back past a damaged one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from configs.errors import BadInput, RunFailed
from configs.load import flatten
from configs.settings import Settings
from learner import checkpoint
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


def save(folder: RunFolder, settings: Settings, parts: Mapping[str, Stateful], frames: int, updates: int) -> None:
    folder.checkpoints.mkdir(exist_ok=True)
    state = {"settings": settings.model_dump()} | {name: part.state_dict() for name, part in parts.items()}
    checkpoint.save(state, folder.checkpoints / f"{frames:012}-{updates:010}.safetensors")
    for path in kept(folder)[: -settings.checkpoint.keep]:
        path.unlink()


def oldest(folder: RunFolder, part: str) -> dict[str, Any]:
    """One part's state in the oldest checkpoint that can be read."""
    *older, newest = kept(folder)
    for path in older:
        try:
            return checkpoint.load(path, part)[part]
        except ValueError:
            continue
    return checkpoint.load(newest, part)[part]


def restore(folder: RunFolder, settings: Settings, parts: Mapping[str, Stateful]) -> None:
    """Loads the parts, in their order, from the newest checkpoint that is whole."""
    damaged: dict[Path, ValueError] = {}
    for path in reversed(kept(folder)):
        try:
            state = checkpoint.load(path, "settings", *parts)
            # Validated anew, so that settings added since it was written have their defaults.
            settings.check_unchanged(flatten(type(settings).model_validate(state["settings"]).model_dump()))
            for name, part in parts.items():
                part.load_state_dict(state[name])
        except BadInput:
            raise
        except RuntimeError as error:
            raise error if isinstance(error, RunFailed) else misfit(path, error) from None
        except ValueError as error:
            damaged[path] = error
            continue
        for other, reason in damaged.items():
            log.warning("Checkpoint %s is damaged: %s. Falling back to %s.", other.name, reason, path.name)
            other.replace(other.with_suffix(".damaged"))
        return
    if damaged or (folder.metrics.exists() and folder.metrics.stat().st_size):
        reasons = "".join(f" {path.name}: {reason}." for path, reason in damaged.items())
        raise BadInput(f"{folder.checkpoints} has no whole checkpoint.{reasons} Restore one, or train anew.")


def misfit(path: Path, error: RuntimeError) -> BadInput:
    """For torch's refusal of a state whose names or shapes are not the network's."""
    cause = str(error).strip().splitlines()[-1].strip()
    return BadInput(f"{path} does not fit the networks: {cause} Undo the change to your bonus or game, or train anew.")
