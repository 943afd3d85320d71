"""A study: methods x games x seeds, from one TOML file."""

import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from configs.bonus import is_users_kind
from configs.errors import BadInput, suggest
from configs.load import Values, Word, adjust, flatten, load, read_toml, show
from configs.paths import absolute
from configs.rainbow import RainbowSettings
from configs.settings import Settings

STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("studies").glob("*.toml"))}
MAX_RUNS = 10_000
LONGEST_NAME = 120  # of a folder

# What `small=true` lays over each algorithm's settings, besides the sizes and rates of its small preset.
SMALL = {"frames": 100_000, "workers": 1, "envs_per_worker": 4, "eval.every": 25_000, "eval.episodes": 2}
SMALL_REPLAY = {"replay.capacity": 100_000, "replay.max_gb": 0.5, "replay.prefill": 1_000, "publish_every": 20}


class Trial(NamedTuple):
    """One run of a study."""

    path: Path  # within the study's folder
    settings: Settings


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid")

    methods: dict[str, dict[str, Any]] = Field(min_length=1)  # each has a preset, settings and perhaps a sweep
    games: list[str | dict[str, Any]] = Field(min_length=1)  # a table has a game, and settings of its own
    seeds: int = Field(3, ge=1, le=MAX_RUNS)
    settings: dict[str, Any] = {}  # for every method that has them
    small: bool = False
    runs_per_gpu: int = Field(1, ge=1, le=64)
    parallel: int = Field(0, ge=0)  # the most runs at once; 0 is as many as fit

    def trials(self, overrides: Values) -> list[Trial]:
        """Seed by seed, so that an unfinished study already compares every method."""
        sweeps = {name: _sweep(name, method) for name, method in self.methods.items()}
        methods = sum(prod(map(len, sweep.values())) for sweep in sweeps.values())
        if (count := methods * len(self.games) * self.seeds) > MAX_RUNS:
            raise BadInput(f"The study has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
        games = [flatten({"game": game} if isinstance(game, str) else game) for game in self.games]
        shared = flatten(self.settings)
        for name in overrides.keys() - {"game"}:
            if any(name in game for game in games):
                raise BadInput(f"The study varies {name} between its games. To change that, edit a copy of its file.")
        for name, sweep in sweeps.items():
            if fixed := sweep.keys() & {key for table in (overrides, *games) for key, _ in _leaves(table)}:
                raise BadInput(f"The method {name} sweeps {min(fixed)}, so no game or override can set it.")
        cells: dict[Path, Settings] = {}
        taken = set()
        grid = [point for name, method in self.methods.items() for point in _grid(name, method, sweeps[name])]
        for game, (name, method) in product(games, grid):
            path = Path(
                folder_name("_".join(str(v) if k == "game" else f"{k}={v}" for k, v in game.items())),
                _method_folder(name),
            )
            if str(path).lower() in taken:
                raise BadInput(f"Two cells of the study would share the folder {path}. Rename or drop one.")
            taken.add(str(path).lower())
            cells[path] = self._settings(name, method | game, shared, overrides)
        known = {entry.name for settings in cells.values() for entry in settings.entries()}
        for name in shared | overrides:
            if name in ("seed", "game", "label"):
                raise BadInput(f"A study sets each run's {name}. Use seeds=N, games=A,B or methods=A,B.")
            if name not in known:
                mend = suggest(name, [*known, *Study.model_fields], "`tanken presets NAME` lists a preset's.")
                raise BadInput(f"No method of the study has the setting '{name}'. {mend}")
        return [
            Trial(path / f"seed-{seed}", settings.model_copy(update={"seed": seed}))
            for seed in range(self.seeds)
            for path, settings in cells.items()
        ]

    def _settings(self, name: str, own: Values, shared: Values, overrides: Values) -> Settings:
        """From the weakest: the preset, the shared settings, `small`, the method's and game's own, the overrides."""
        if "preset" not in own:
            raise BadInput(f'The method {name} needs a preset, such as preset = "explore".')
        try:
            preset = load(str(own.pop("preset")))
            has = flatten(preset.model_dump())
            kind = (has | shared | own | overrides).get("bonus.kind")

            def applies(name: str) -> bool:
                if name.startswith("bonus.") and is_users_kind(kind):
                    return True
                return name in has and (name, kind) != ("bonus.scale", "none")

            shared, overrides = ({k: v for k, v in values.items() if applies(k)} for values in (shared, overrides))
            return adjust(preset, shared | (_small(preset) if self.small else {}) | own | overrides | {"label": name})
        except BadInput as error:
            raise BadInput(f"Method {name}: {error}") from None


def load_study(source: str | Path, overrides: Mapping[str, Any]) -> tuple[Study, list[Trial]]:
    """Overrides are the study's own keys, where `methods` and `games` are lists with commas, or its runs' settings."""
    if str(source) not in STUDIES and not Path(source).suffix and not absolute(source).is_file():
        raise BadInput(
            f"There is no study '{source}'. " + suggest(str(source), STUDIES, f"Choose from {', '.join(STUDIES)}.")
        )
    values = flatten(overrides)
    own = {name: values.pop(name) for name in Study.model_fields if name in values}
    chosen = _names(own.pop("methods")) if "methods" in own else None
    games = _names(own.pop("games")) if "games" in own else None
    own = {name: value.value if isinstance(value, Word) else value for name, value in own.items()}
    try:
        study = Study.model_validate(read_toml(STUDIES.get(str(source), absolute(source))) | own)
    except ValidationError as error:
        first = error.errors()[0]
        mend = suggest(str(first["loc"][0]), Study.model_fields.keys() - {first["loc"][0]}, "See docs/studies.md.")
        raise BadInput(f"{source}: {'.'.join(map(str, first['loc']))}: {first['msg']}. {mend}") from None
    for name in chosen or []:
        if name not in study.methods:
            raise BadInput(f"The study has no method '{name}'. Choose from {', '.join(study.methods)}.")
    if games:  # each under every condition that the study has
        conditions = {
            str(c): c for c in (game | {"game": ""} if isinstance(game, dict) else {"game": ""} for game in study.games)
        }
        study.games = [condition | {"game": game} for game in games for condition in conditions.values()]
    study.methods = {name: study.methods[name] for name in chosen or study.methods}
    return study, study.trials(values)


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted name. Unlike `flatten`, it goes on into `env.kwargs`."""
    for key, value in table.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


def _sweep(name: str, method: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values of each setting that a method sweeps."""
    own = dict(_leaves(method))
    sweep = {key.removeprefix("sweep."): values for key, values in own.items() if key.partition(".")[0] == "sweep"}
    for key, values in sweep.items():
        if key == "sweep" or not (isinstance(values, list) and values):
            raise BadInput(f"Method {name}: a sweep lists a setting's values, as in sweep.bonus.scale = [0.01, 0.1].")
        if key in ("seed", "game", "label"):
            raise BadInput(f"Method {name}: a study sets each run's {key}, so it cannot be swept.")
        if key in own:
            raise BadInput(f"Method {name} both sets and sweeps {key}. Drop one.")
    return sweep


def _grid(name: str, method: Mapping[str, Any], sweep: dict[str, list[Any]]) -> Iterator[tuple[str, Values]]:
    """A method for each combination of the swept values, such as `mine (bonus.scale=0.1)`."""
    fixed = {key: value for key, value in method.items() if key.partition(".")[0] != "sweep"}
    for values in product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        text = ", ".join(f"{key}={show(value)}" for key, value in point.items())
        yield f"{name} ({text})" if point else name, flatten(fixed | point)


def _names(value: Any) -> list[str]:
    if isinstance(value, Word) and isinstance(value.value, list):
        value = value.value
    return value if isinstance(value, list) else [name.strip() for name in str(value).split(",")]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w=+.-]+", "-", text).strip(".-")[:LONGEST_NAME] or "unnamed"


def _method_folder(name: str) -> str:
    """The names of a large grid differ only beyond the cut, so a checksum tells them apart."""
    folder = folder_name(name)
    return folder if len(folder) < LONGEST_NAME else f"{folder}-{zlib.crc32(name.encode()):08x}"


def _small(settings: Settings) -> Values:
    if settings.algorithm == "a3c":
        ours = load("a3c").model_dump(include={"train": {"optimizer", "lr", "damp_stale", "merge"}})
        return SMALL | {"workers": 2, "envs_per_worker": 8} | flatten(ours)
    small = flatten(load(f"{settings.algorithm}-small").model_dump())
    for name in ("train.imitation", "model.noisy"):  # they are part of the way of exploring
        small.pop(name, None)
    taken = "model.", "train.", "batch", "chunk", "env.atari_size"
    values = SMALL | SMALL_REPLAY | {name: value for name, value in small.items() if name.startswith(taken)}
    if isinstance(settings, RainbowSettings):
        values["epsilon.decay_steps"] = min(settings.epsilon.decay_steps, small["epsilon.decay_steps"])
    return values
