"""The settings of an exploration bonus, ours or the user's."""

import re
from typing import Any, ClassVar

from pydantic import ConfigDict, model_validator

from configs.errors import suggest
from configs.settings import Section, setting


def is_users_kind(kind: object) -> bool:
    return bool(re.fullmatch(r"[\w.]+:\w+", str(kind)))


class BonusSettings(Section):
    """A user's kind may have more settings, which go to its constructor."""

    model_config = ConfigDict(extra="allow")
    default_scales: ClassVar[dict[str, float]]

    kind: str
    scale: float = setting(0.0, "Multiplies the bonus; each kind has its own default", ge=0)

    @model_validator(mode="before")
    @classmethod
    def _scale_by_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        kind, scales = str(given.get("kind", "none")), cls.default_scales
        if kind not in scales and not is_users_kind(kind):
            mend = suggest(kind, scales, f"Choose from {', '.join(scales)}, or name your own as my_module:MyBonus")
            raise ValueError(f"bonus.kind={kind} is unknown. {mend}")
        if kind == "none" and given.get("scale"):
            raise ValueError("bonus.scale has no bonus to multiply. Set bonus.kind too, or drop it")
        return {"scale": scales.get(kind, 1.0)} | given


def kind_setting(scales: dict[str, float]) -> Any:
    return setting("none", f"The exploration bonus: {', '.join(scales)}, or my_module:MyBonus")
