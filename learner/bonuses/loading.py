"""Finds the classes that `bonus.kind` names, and makes each with its own settings."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from configs.bonus import BonusSettings
from configs.errors import BadInput, suggest

KINDS = {  # by name, so that a run imports only its own
    "curiosity": "learner.bonuses.curiosity:Curiosity",
    "novelty": "learner.bonuses.novelty:Novelty",
    "plan2explore": "learner.bonuses.disagreement:Disagreement",
    "capped_kl": "learner.bonuses.real:CappedKL",
    "obs_novelty": "learner.bonuses.elliptical:ObservationNovelty",
    "cts": "learner.bonuses.cts:CTS",
    "pixelcnn": "learner.bonuses.pixelcnn:PixelCNN",
    "rnd": "learner.bonuses.rnd:RND",
    "icm": "learner.bonuses.icm:ICM",
    "e3b": "learner.bonuses.e3b:E3B",
}


def make_bonuses(
    settings: BonusSettings, contracts: Mapping[type, Sequence[Any]], **ours: Mapping[str, Any]
) -> dict[str, Any]:
    """By their names in the formula. A class gets its contract's arguments, and then its own by keyword.

    Those are settings for a user's class, and for one of ours what `ours` has under its name.
    """
    given, made, known = settings.model_extra or {}, {}, set[str]()
    for name in settings.formula.names:
        kind = _find(name)
        arguments = next((own for contract, own in contracts.items() if issubclass(kind, contract)), None)
        if arguments is None:
            allowed = " or ".join(f"tanken.{each.__name__}" for each in contracts if each.__name__ != "RealBonus")
            raise BadInput(f"{name} must be a subclass of {allowed} to serve this algorithm.")
        try:
            own = dict(list(inspect.signature(kind, eval_str=True).parameters.items())[len(arguments) :])
            own = {} if name in KINDS else own
            known |= own.keys()
            options = {key: _checked(own[key], given[key]) for key in own.keys() & given}
            made[name] = kind(*arguments, **ours.get(name, options))
        except BadInput:
            raise
        except Exception as error:  # the user's own code
            raise BadInput(f"Cannot make {name}: {type(error).__name__}: {error}. See docs/extending.md.") from error
    for key in sorted(given.keys() - known):
        mend = suggest(f"bonus.{key}", (f"bonus.{n}" for n in known), "Add it to the constructor, or drop it.")
        raise BadInput(f"{settings.kind} has no setting 'bonus.{key}'. {mend}")
    if len(set(map(label, made.values()))) < len(made):
        raise BadInput(f"Two bonuses of {settings.kind} have classes of one name. Rename yours.")
    return made


def label(bonus: object) -> str:
    """Its name in metrics and checkpoints."""
    return getattr(bonus, "_label", type(bonus).__name__.lower())


def _find(name: str) -> type:
    try:
        kind = pkgutil.resolve_name(KINDS.get(name, name))
    except Exception as error:  # the user's own code
        raise BadInput(
            f"Cannot load bonus.kind={name}: {type(error).__name__}: {error}. "
            "Its module must be installed or in this folder."
        ) from error
    return kind if isinstance(kind, type) else object


def _checked(parameter: inspect.Parameter, value: Any) -> Any:
    annotation = Any if parameter.annotation is inspect.Parameter.empty else parameter.annotation
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise BadInput(f"bonus.{parameter.name}={value!r} is refused: {error.errors()[0]['msg']}.") from None
