"""The Python API. It does what the command line does, and raises BadInput and RunFailed where that exits 2 and 1.

Settings are keywords, and a section is a dictionary: `train("explore", "runs/a", game="Pong", bonus={"scale": 2})`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from configs.errors import BadInput
from configs.paths import absolute
from tanken.guard import guarded

if TYPE_CHECKING:
    import numpy as np

    from tanken.evaluation.agent import Agent

Methods = Sequence[str] | Mapping[str, str] | None  # those to show, in order; a mapping renames them


@guarded()
def train(
    source: str | Path, out: str | Path, *, ray: str | None = None, redis: str | None = None, **settings: Any
) -> dict[str, Any]:
    """Trains a preset or a TOML file in a new run folder. Returns the run's last status."""
    from configs.load import load
    from tanken.training import launch

    hook = _take_hook(settings)
    return launch.train(load(source, _named(settings)), out, ray, redis, hook=hook)


@guarded()
def resume(run: str | Path, *, ray: str | None = None, redis: str | None = None, **settings: Any) -> dict[str, Any]:
    """Goes on from a run's last checkpoint. Returns its last status."""
    from tanken.training import launch

    if callable(settings.get("game")):
        _bind(run, settings.pop("game"))
    hook = _take_hook(settings)
    return launch.resume(run, _named(settings), ray, redis, hook)


@guarded()
def study(source: str | Path, out: str | Path, *, ray: str | None = None, **overrides: Any) -> None:
    """Carries out what is left of a study."""
    from configs.study import load_study
    from tanken.studies.launch import carry_out

    carry_out(*load_study(source, overrides), absolute(out), ray)


@guarded()
def load(
    run: str | Path,
    policy: str = "task",
    checkpoint: str | int | None = None,
    mode: bool | None = None,
    game: Callable[..., Any] | None = None,
    **settings: Any,
) -> "Agent":
    """A policy to step by hand: `task` or `explore`, from the newest checkpoint or the one at so many frames.

    The settings of `env` may change, as in `env={"sticky": 0}`.
    """
    from tanken.evaluation.agent import Agent

    if game is not None:
        _bind(run, game)
    return Agent(run, policy, None if checkpoint is None else str(checkpoint), mode, _named(settings))


@guarded()
def evaluate(
    run: str | Path,
    episodes: int = 10,
    seed: int = 0,
    policy: str = "task",
    checkpoint: str | int | None = None,
    video: str | Path | None = None,
    mode: bool | None = None,
    game: Callable[..., Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Plays whole episodes. Returns their `scores`, `mean` and its 95% `interval`. A video shows one of them."""
    from tanken.evaluation import scoring

    agent = load(run, policy, checkpoint, mode, game, **settings)
    return scoring.evaluate(agent, episodes, seed, None if video is None else absolute(video))


@guarded()
def evaluate_all(
    *folders: str | Path,
    episodes: int = 10,
    seed: int = 0,
    policy: str = "task",
    checkpoint: str | int | None = None,
    mode: bool | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """What `evaluate` returns, for each run in or below the folders, with its `task`, `method`, `seed` and `run`."""
    from tanken.evaluation.many import evaluate_each

    return list(evaluate_each(folders, lambda run: load(run, policy, checkpoint, mode, **settings), episodes, seed))


@guarded()
def episodes(run: str | Path, game: Callable[..., Any] | None = None) -> Iterator[dict[str, "np.ndarray"]]:
    """The whole episodes in a run's replay. Each is a dictionary of arrays, such as `action` and `reward`."""
    from tanken.evaluation.stored import stored_episodes
    from tanken.folder import RunFolder

    if game is not None:
        _bind(run, game)
    return stored_episodes(RunFolder(run))


@guarded()
def results(*folders: str | Path, at: float | None = None, methods: Methods = None) -> list[dict[str, Any]]:
    """A row of scores for each run in or below the folders, as `pandas.DataFrame` takes them."""
    from tanken.reports.comparison import Comparison

    return Comparison.read(folders, at, methods).run_rows()


@guarded()
def settings(*folders: str | Path, methods: Methods = None) -> list[dict[str, Any]]:
    """A row of settings, by dotted name, for each run in or below the folders."""
    from tanken.reports.comparison import Comparison

    return Comparison.read(folders, methods=methods).settings_rows()


@guarded()
def curves(
    *folders: str | Path,
    at: float | None = None,
    methods: Methods = None,
    metrics: Sequence[str] = (),
    by: str = "frames",
) -> list[dict[str, Any]]:
    """A row for each point of each seed's curves, as a report draws them."""
    from tanken.reports.comparison import Comparison

    return [row for each in Comparison.read(folders, at, methods, metrics, by).curves() for row in each.seed_rows()]


@guarded()
def report(
    *folders: str | Path,
    out: str | Path,
    at: float | None = None,
    methods: Methods = None,
    metrics: Sequence[str] = (),
    by: str = "frames",
    smooth: bool = False,
) -> Path:
    """Writes the HTML report. Returns the folder beside it that holds its data, tables and figures."""
    from tanken.reports.comparison import Comparison
    from tanken.reports.page import write_report

    if (out := absolute(out)).suffix.lower() != ".html":
        raise BadInput(f"A report is an HTML file. Name it {out.stem}.html.")
    return write_report(Comparison.read(folders, at, methods, metrics, by), out, smooth)


def _take_hook(settings: dict[str, Any]) -> Any:
    """A function itself serves this call alone, and is no setting."""
    return settings.pop("on_metrics") if callable(settings.get("on_metrics")) else None


def _named(settings: dict[str, Any]) -> dict[str, Any]:
    """A function that makes the game, and a class as a bonus or a wrapper, stand for their names."""
    from actors.envs.finding import name_function
    from configs.load import flatten

    def named(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [named(part) for part in value]
        if isinstance(value, dict):
            return {key: named(part) for key, part in value.items()}
        return f"{value.__module__}:{value.__name__}" if isinstance(value, type) else value

    values = flatten(settings)
    if callable(values.get("game")):
        values["game"] = name_function(values["game"])
    return {name: value if name == "env.kwargs" else named(value) for name, value in values.items()}


def _bind(run: str | Path, game: Callable[..., Any]) -> None:
    """Lets a function stand for a stored run's game, in this process."""
    from actors.envs.finding import name_function
    from tanken.folder import RunFolder

    (folder := RunFolder(run)).check_is_run()
    name_function(game, stored_name=folder.first_settings()["game"])
