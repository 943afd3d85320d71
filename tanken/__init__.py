"""tanken: a distributed actor-learner system for exploration research on Atari."""

from importlib.util import find_spec
from pathlib import Path


def _refuse_hidden_packages() -> None:
    """tanken's other packages have everyday names, and a file beside the user's script is found before them."""
    for package in ("learner", "actors", "replay", "configs"):
        spec = find_spec(package)
        if spec and spec.origin and Path(spec.origin).parent != Path(__file__).parent.with_name(package):
            raise ImportError(f"{spec.origin} hides tanken's package '{package}'. Rename it, or move your script.")


_refuse_hidden_packages()
