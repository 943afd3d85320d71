"""The settings that every algorithm has."""

import json
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_serializer, field_validator, model_validator

from configs.errors import BadInput

MAX_WORKERS = 4096
AUTO = -1  # what "auto" reads as in a number's place, until the learner starts and chooses


def setting(default: Any, meaning: str, *, adjustable: bool = False, **limits: Any) -> Any:
    """Defines a setting. An adjustable one may be changed when a run is resumed."""
    return Field(default, description=meaning, json_schema_extra={"adjustable": adjustable}, **limits)


class Entry(NamedTuple):
    name: str
    value: Any
    meaning: str
    adjustable: bool


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_other_types(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[str(info.field_name)].annotation
        if wanted in (int, float) and isinstance(value, bool):
            raise ValueError("it must be a number")
        if wanted is str and not isinstance(value, str):
            raise ValueError("it must be text. Put it in quotes")
        return value

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        """Every setting below this section, under its dotted name."""
        dumped = self.model_dump()
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Section):
                yield from value.entries(f"{prefix}{name}.")
            else:
                adjustable = field.json_schema_extra == {"adjustable": True}
                yield Entry(prefix + name, dumped[name], str(field.description), adjustable)
        for name, value in (self.model_extra or {}).items():
            yield Entry(prefix + name, value, "The user's own", adjustable=False)


class EnvSettings(Section):
    noisy_action: bool = setting(False, "Add an action that shows one of 10 noise images")
    fresh_noise: bool = setting(False, "The noisy action shows new noise every time")
    reward_noise_variance: float = setting(0.0, "Variance of the Gaussian noise on every learning reward", ge=0, le=1e6)
    reward: Literal["tanh", "clip", "raw", "auto"] = setting(
        "tanh",
        "What the learner sees of a reward; auto is raw for Gymnasium, else tanh for Dreamer and clip for others",
    )
    size: int = setting(0, "Resize any game's images to this many pixels a side; 0 for no such wish", ge=0, le=256)
    grey: bool = setting(False, "Gymnasium: turn colours grey (Atari is always grey)")
    as_bytes: bool = setting(False, "Gymnasium: scale one picture from its bounds to bytes, and treat it as Atari's")
    kwargs: dict[str, Any] = setting({}, "Gymnasium: arguments for the environment, such as env.kwargs.g=9.8")
    wrappers: list[str | dict[str, Any]] = setting(
        [], "Gymnasium: names of wrappers, or tables of a name and arguments"
    )
    max_episode_frames: int = setting(108_000, "Truncate an episode here; this is not a death", ge=1)
    atari_size: int = setting(64, "Atari, KeyMaze and Catch: pixels a side, unless env.size is set", ge=8, le=256)
    mode: int = setting(-1, "Atari: the game's mode; -1 is its usual one", ge=-1)
    difficulty: int = setting(-1, "Atari: the game's difficulty; -1 is its usual one", ge=-1)
    sticky: float = setting(0.25, "Atari: the chance that a frame repeats the last frame's action", ge=0, lt=1)
    noops: int = setting(30, "Atari: start with 1 to this many idle frames; 0 for none", ge=0, le=1000)
    all_actions: bool = setting(True, "Atari: all 18 actions, not the game's minimal set")
    life_is_episode: bool = setting(False, "Atari: a lost life is terminal for learning; scores stay whole games'")
    fire: bool = setting(False, "Atari: press FIRE at each start, in games that have it")
    crop: bool = setting(False, "Breakout and Pong: keep only the playing field, rows 34-193")

    @property
    def screen_size(self) -> int:
        return self.size or self.atari_size

    @model_validator(mode="after")
    def _have_the_noisy_action(self) -> Self:
        if self.fresh_noise and not self.noisy_action:
            raise ValueError("env.fresh_noise changes what the noisy action shows. Set env.noisy_action=true too")
        return self

    @field_validator("size")
    @classmethod
    def _leave_some_pixels(cls, size: int) -> int:
        if 0 < size < 8:
            raise ValueError("it must be 8 or more, or 0")
        return size

    @field_validator("kwargs", "wrappers")
    @classmethod
    def _as_stored(cls, value: Any) -> Any:
        """As a resumed run will read it, with lists for tuples."""
        try:
            stored = tomllib.loads(tomli_w.dumps({"value": value}))["value"]
            json.dumps(stored)
        except TypeError:
            raise ValueError(
                "it may hold numbers, text, lists and tables. For more, make the game in a function"
            ) from None
        return stored


class EvalSettings(Section):
    every: int = setting(100_000, "Frames between evaluations; one more ends the run", adjustable=True, ge=1)
    episodes: int = setting(4, "Episodes in an evaluation; 0 for no evaluation", adjustable=True, ge=0, le=1000)


class CheckpointSettings(Section):
    seconds: float = setting(300.0, "Time between checkpoints", adjustable=True, gt=0)
    keep: int = setting(2, "Checkpoints to keep", adjustable=True, ge=2)


class Settings(Section):
    algorithm: str = setting("", "The algorithm; it decides which other settings exist")
    game: str = setting("MontezumaRevenge", "An Atari game, a Gymnasium id such as my_module:Maze-v0, or a function")
    label: str = setting("", "The method's name in reports; by default its algorithm and bonus", adjustable=True)
    seed: int = setting(0, "Seeds the weights, the environments and the sampling", ge=0, lt=2**63)
    frames: int = setting(
        10_000_000, "Emulator frames to play (steps, outside Atari)", adjustable=True, ge=1, le=10**15
    )
    workers: int = setting(
        4, "Ray actors that collect; auto suits the device; 0 plays in the learner", adjustable=True, le=MAX_WORKERS
    )
    envs_per_worker: int = setting(8, "Environments that a worker steps as one batch", adjustable=True, ge=1, le=1024)
    chunk: int = setting(64, "Steps that a worker plays in each environment before it sends them", ge=1, le=4096)
    publish_every: int = setting(100, "Updates between broadcasts of the weights", adjustable=True, ge=1)
    device: str = setting("auto", "The learner's: auto, cpu, cuda or cuda:N", adjustable=True)
    precision: Literal["auto", "bfloat16", "float32"] = setting(
        "auto", "auto is bfloat16 wherever the processor has it", adjustable=True
    )
    capture: bool = setting(True, "On a GPU, compile the update and replay it as one CUDA graph", adjustable=True)
    threads: int = setting(0, "The learner's CPU threads; 0 chooses", adjustable=True, ge=0, le=1024)
    worker_cpus: float = setting(1.0, "CPUs that each worker asks of a cluster", adjustable=True, ge=0, le=1)
    worker_patience: float = setting(
        15.0, "Seconds of silence after which a worker is replaced; more for a slow game", adjustable=True, ge=3
    )
    dashboard: bool = setting(True, "Start the Ray dashboard with a local run", adjustable=True)
    log_seconds: float = setting(10.0, "Time between rows of metrics", adjustable=True, gt=0)
    on_metrics: str = setting("", "A function, as my_module:name, that gets each row of metrics", adjustable=True)
    wandb: str = setting("", "The W&B project to log to, as PROJECT or ENTITY/PROJECT", adjustable=True)
    mlflow: str = setting("", "The MLflow experiment to log to", adjustable=True)
    env: EnvSettings = EnvSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @field_validator("workers", mode="wrap")
    @classmethod
    def _read_auto(cls, value: Any, validate: Callable[[Any], int]) -> int:
        if value == "auto":
            return AUTO
        if (workers := validate(value)) < 0:
            raise ValueError("it must be 0 or more, or auto")
        return workers

    @field_serializer("workers")
    def _write_auto(self, workers: int) -> int | str:
        return "auto" if workers == AUTO else workers

    @property
    def round_steps(self) -> int:
        """The steps of one rollout."""
        return self.envs_per_worker * self.chunk

    @property
    def publish_interval(self) -> int:
        """The updates between broadcasts of the weights."""
        return self.publish_every

    def check_unchanged(self, before: Mapping[str, Any]) -> None:
        """Refuses to go on with a run that had other settings, by dotted name, unless they are adjustable."""
        entries = {entry.name: entry for entry in self.entries()}
        fixed = {name: entry.value for name, entry in entries.items() if not entry.adjustable}
        dropped = {name: "its default" for name in before if name.startswith("bonus.") and name not in entries}
        for name, value in (fixed | dropped).items():
            if before.get(name) != value:
                raise BadInput(
                    f"{name} cannot change from {before.get(name)} to {value} within a run. Go on by `tanken resume` "
                    "without it, or train in a new folder. `tanken presets NAME` marks the settings that can change."
                )
