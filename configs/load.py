"""Turns a preset or a TOML file, with overrides, into checked settings."""

import inspect
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from configs.a3c import A3CSettings
from configs.bonus import is_users_kind, users_classes
from configs.dreamer import DreamerSettings
from configs.errors import BadInput, suggest
from configs.migrations import upgrade_settings
from configs.paths import absolute
from configs.rainbow import RainbowSettings
from configs.settings import Settings

ALGORITHMS: dict[str, type[Settings]] = {"dreamer": DreamerSettings, "a3c": A3CSettings, "rainbow": RainbowSettings}
PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"), key=lambda p: p.stem)}
KWARGS = "env.kwargs"
SCALING = {"bonus.scale", "explorer.centre_bonus", "explorer.normalise_bonus"}

Values = dict[str, Any]  # by dotted name


@dataclass(frozen=True)
class Word:
    """A value on the command line that TOML reads as something other than text, such as 0.10 or a date."""

    text: str  # as typed, for a setting that is text
    value: Any  # for any other setting

    def __str__(self) -> str:
        return self.text


def load(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """The settings of a preset or a file."""
    return check(_layer(_read(source), flatten(overrides or {})))


def adjust(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """The same settings, but for the overrides."""
    return check(_layer(flatten(settings.model_dump()), flatten(overrides)))


def dump(settings: Settings) -> str:
    """TOML that loads as the same settings."""
    return tomli_w.dumps(settings.model_dump())


def show(value: Any) -> str:
    """A setting's value, as people write it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_overrides(words: Iterable[str]) -> Values:
    """Reads `key=value` words. A value is TOML, or else plain text. `check` decides for a `Word`, by its setting."""
    overrides = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not (name and equals and text):
            raise BadInput(f"'{word}' is not a setting. Write key=value without spaces, such as game=Pong.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        overrides[name] = value if isinstance(value, str | dict) else Word(text, value)
    return overrides


def flatten(table: Mapping[str, Any], prefix: str = "") -> Values:
    """`env.kwargs` stays one table, since its keys are the user's."""
    values: Values = {}
    for key, value in table.items():
        name = prefix + key
        if name.startswith(f"{KWARGS}."):
            for inner in reversed(name.removeprefix(f"{KWARGS}.").split(".")):
                value = {inner: value.value if isinstance(value, Word) else value}
            name = KWARGS
        values = _merged(
            values, flatten(value, f"{name}.") if isinstance(value, Mapping) and name != KWARGS else {name: value}
        )
    return values


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> Values:
    both = {name for name in above if isinstance(above[name], Mapping) and isinstance(below.get(name), Mapping)}
    return {**below, **above} | {name: _merged(below[name], above[name]) for name in both}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f'{path} is not valid TOML: {error}. Write lines such as game = "Pong" and seed = 1.') from None


def _read(source: str | Path) -> Values:
    if str(source) not in PRESETS and not Path(source).suffix and not absolute(source).is_file():
        raise _unknown_preset(source)
    path = PRESETS.get(str(source), absolute(source))
    values = flatten(read_toml(path))
    if "preset" not in values:
        is_stored = path.name == "config.toml" and path.with_name("run.json").exists()
        return upgrade_settings(values) if is_stored else values
    base = str(values.pop("preset"))
    if base not in PRESETS:
        raise _unknown_preset(base)
    return _layer(_read(base), values)


def _unknown_preset(name: str | Path) -> BadInput:
    return BadInput(f"There is no preset '{name}'. " + suggest(str(name), PRESETS, "`tanken presets` lists them."))


def _layer(below: Values, above: Values) -> Values:
    """Lays values over others. A new kind of bonus inherits neither the scaling nor a user's own settings."""
    old, new = (str(values.get("bonus.kind")).replace(" ", "") for values in (below, below | above))
    if old != new:
        shared = {name for algorithm in ALGORITHMS for name in _names(algorithm)}
        own = {name for name in below if name.startswith("bonus.") and name not in shared}
        below = {name: value for name, value in below.items() if name not in own | SCALING}
    return _merged(below, above)


def _names(algorithm: str) -> list[str]:
    return [entry.name for entry in ALGORITHMS[algorithm].model_construct().entries()]


def check(values: Values) -> Settings:
    """The settings that these values make, with the defaults for the rest."""
    algorithm = str(values.get("algorithm"))
    if algorithm not in ALGORITHMS:
        raise BadInput(
            'The settings name no known algorithm. Begin the file with a line such as preset = "explore", '
            f"or set algorithm to one of {', '.join(ALGORITHMS)}."
        )
    known = _names(algorithm)
    if "bonus.kind" in known and is_users_kind(values.get("bonus.kind")):
        known += [name for name in values if name.rpartition(".")[0] == "bonus"]  # checked when the class is loaded
    table: dict[str, Any] = {}
    for name, value in values.items():
        if name not in known:
            raise BadInput(f"{algorithm} has no setting '{name}'. {_suggest_setting(name, known)}")
        if isinstance(value, Word):
            value = value.text if _is_text(name, values) else value.value
        section, _, leaf = name.rpartition(".")
        (table.setdefault(section, {}) if section else table)[leaf] = value
    try:
        return ALGORITHMS[algorithm].model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        message = f"{name}={first['input']!r} is refused: {reason}" if name in known else reason
        raise BadInput(message if message.endswith("?") else f"{message}.") from None


def _is_text(name: str, values: Values) -> bool:
    defaults = {entry.name: entry.value for entry in ALGORITHMS[values["algorithm"]].model_construct().entries()}
    if name in defaults:
        return isinstance(defaults[name], str)
    for kind in users_classes(values["bonus.kind"]):  # so it is an argument of the user's bonus
        with suppress(Exception):
            argument = inspect.signature(kind, eval_str=True).parameters[name.removeprefix("bonus.")]
            return argument.annotation in (str, str | None) or isinstance(argument.default, str)
    return False


def _suggest_setting(name: str, known: list[str]) -> str:
    elsewhere = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    if elsewhere:
        return f"Did you mean {' or '.join(elsewhere)}?"
    return suggest(name, known, "`tanken presets NAME` lists a preset's settings.")
