"""Makes a bonus from its name, `my_module:MyBonus`, and its own settings."""

import inspect
import pkgutil
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from configs.bonus import BonusSettings
from configs.errors import BadInput, suggest

T = TypeVar("T")


def make_bonus(name: str, contract: type[T] | Any, settings: BonusSettings, *arguments: Any) -> T:
    """The class gets `arguments`, and then its own settings by keyword."""
    try:
        kind = pkgutil.resolve_name(name)
    except Exception as error:  # the user's own code
        raise BadInput(
            f"Cannot load bonus.kind={name}: {type(error).__name__}: {error}. "
            "Its module must be installed or in this folder."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, contract)):
        raise BadInput(f"{name} must be a subclass of tanken.{contract.__name__} to serve this algorithm.")
    try:
        return kind(*arguments, **_options(kind, settings.model_extra or {}, len(arguments)))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"Cannot make {name}: {type(error).__name__}: {error}. See docs/extending.md.") from error


def _options(kind: type, given: dict[str, Any], skipped: int) -> dict[str, Any]:
    """Checks the given settings against the names and annotations of the constructor."""
    own = dict(list(inspect.signature(kind, eval_str=True).parameters.items())[skipped:])
    options = {}
    for name, value in given.items():
        if name not in own:
            mend = suggest(f"bonus.{name}", (f"bonus.{n}" for n in own), "Add it to the constructor, or drop it.")
            raise BadInput(f"{kind.__name__} has no setting 'bonus.{name}'. {mend}")
        annotation = Any if own[name].annotation is inspect.Parameter.empty else own[name].annotation
        try:
            options[name] = TypeAdapter(annotation).validate_python(value)
        except ValidationError as error:
            raise BadInput(f"bonus.{name}={value!r} is refused: {error.errors()[0]['msg']}.") from None
    return options
