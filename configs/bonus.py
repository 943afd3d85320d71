"""The settings of an exploration bonus, ours or the user's, and the formula that combines several."""

import re
from collections.abc import Iterator, Mapping
from contextlib import chdir
from functools import reduce
from operator import add, mul
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from pydantic import ConfigDict, model_validator

from configs.errors import suggest
from configs.settings import Section, setting

FRAME_KINDS = "cts", "pixelcnn", "rnd", "icm", "e3b"
NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e-?\d{1,2})?")


def is_users_kind(kind: object) -> bool:
    """Does it name a class of the user's, alone or in a formula?"""
    return any(re.fullmatch(r"[\w.]+:\w+", name) for name in Formula(str(kind)).names)


def users_classes(kind: object) -> Iterator[Any]:
    """Those that it names. If one cannot be loaded, making the learner says why."""
    for name in filter(is_users_kind, Formula(str(kind)).names):
        try:
            with chdir(Path.cwd()):  # an import may change directory
                found = resolve_name(name)
        except Exception:  # the user's own code
            continue
        yield found


class Formula:
    """A `bonus.kind` as a sum of products, such as `e3b * rnd + 0.5 * icm`."""

    def __init__(self, kind: str) -> None:
        text = re.sub(r"(?<![^+*])product(?![^+*])", "curiosity*novelty", kind.replace(" ", ""))
        self.terms = [] if text == "none" else [term.split("*") for term in text.split("+")]
        self.names = list(dict.fromkeys(name for term in self.terms for name in term if not NUMBER.fullmatch(name)))

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Its value, from those of the bonuses that it names."""
        terms = ([values[name] if name in values else float(name) for name in term] for term in self.terms)
        return reduce(add, (reduce(mul, term) for term in terms))


class BonusSettings(Section):
    """A user's kind may have more settings, which go to its constructor."""

    model_config = ConfigDict(extra="allow")
    default_scales: ClassVar[dict[str, float]]

    kind: str
    scale: float = setting(0.0, "Multiplies the bonus; each kind has its own default", ge=0)
    lr: float
    batch: int = setting(0, "New frames in each learning step of a frame bonus; 0 is the kind's own", ge=0, le=4096)
    size: int = setting(42, "CTS, PixelCNN, ICM and E3B see frames of this many pixels a side", ge=4, le=84)

    @property
    def formula(self) -> Formula:
        return Formula(self.kind)

    @classmethod
    def default_scale(cls, kind: str) -> float:
        """A formula has the smallest of its parts'. A user's class has 1."""
        scales = cls.default_scales
        return scales[kind] if kind in scales else min(scales.get(name, 1.0) for name in Formula(kind).names)

    @model_validator(mode="before")
    @classmethod
    def _scale_by_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("kind", ""), str):
            return given
        kind, scales = given.get("kind", "none").replace(" ", ""), cls.default_scales
        for name in Formula(kind).names or [kind] * (kind != "none"):
            if name == "none" or not (name in scales or is_users_kind(name)):
                choose = f"Choose from {', '.join(scales)}, or name your own as my_module:MyBonus"
                what = f"bonus.kind={kind} is unknown" if name == kind else f"bonus.kind={kind} cannot hold '{name}'"
                if kind and re.search(r"[-/(),^]|^$", name):
                    raise ValueError(f"{what}. A formula has only bonuses and numbers, with * or + between them")
                raise ValueError(f"{what}. {suggest(name, scales.keys() - {'none'}, choose)}")
        if kind == "none" and given.get("scale"):
            raise ValueError("bonus.scale has no bonus to multiply. Set bonus.kind too, or drop it")
        return given | {"kind": kind} | ({} if "scale" in given else {"scale": cls.default_scale(kind)})


def kind_setting(scales: dict[str, float]) -> Any:
    return setting("none", f"The bonus: {', '.join(scales)} or my_module:MyBonus; join several with * and +")


def lr_setting(default: float) -> Any:
    return setting(default, "The learning rate of the bonus's networks", adjustable=True, gt=0, le=1)
