"""tanken: a distributed actor-learner system for exploration research on Atari."""

from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tanken.api import curves, episodes, evaluate, evaluate_all, load, report, results, resume, settings, study, train

if TYPE_CHECKING:
    from configs.errors import BadInput, RunFailed
    from learner.bonuses.frame import EpisodicBonus, FrameBonus, Frames
    from learner.bonuses.latent import LatentBonus, Transitions
    from learner.optimizer import Adam
    from tanken.evaluation.agent import Agent

__all__ = [
    "Adam",
    "Agent",
    "BadInput",
    "EpisodicBonus",
    "FrameBonus",
    "Frames",
    "LatentBonus",
    "RunFailed",
    "Transitions",
    "curves",
    "episodes",
    "evaluate",
    "evaluate_all",
    "load",
    "report",
    "results",
    "resume",
    "settings",
    "study",
    "train",
]

_HOMES = {
    "tanken.evaluation.agent": ["Agent"],
    "learner.optimizer": ["Adam"],
    "configs.errors": ["BadInput", "RunFailed"],
    "learner.bonuses.frame": ["EpisodicBonus", "FrameBonus", "Frames"],
    "learner.bonuses.latent": ["LatentBonus", "Transitions"],
}


def __getattr__(name: str) -> Any:
    """Imports a class when it is first used, so that the command line starts without torch."""
    for module, names in _HOMES.items():
        if name in names:
            return resolve_name(f"{module}:{name}")
    raise AttributeError(f"module 'tanken' has no attribute '{name}'")


def _refuse_hidden_packages() -> None:
    """tanken's other packages have everyday names, and a file beside the user's script is found before them."""
    for package in ("learner", "actors", "replay", "configs"):
        spec = find_spec(package)
        if spec and spec.origin and Path(spec.origin).parent != Path(__file__).parent.with_name(package):
            raise ImportError(f"{spec.origin} hides tanken's package '{package}'. Rename it, or move your script.")


_refuse_hidden_packages()
