"""The user's functions that get each row of a run's metrics."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from configs.errors import BadInput
from configs.settings import Settings

Row = dict[str, float]
Hook = Callable[[Row, Path], Any]  # a row, and the run folder


def users_hooks(settings: Settings, given: Hook | None = None) -> list[Hook]:
    """The function that the settings name, and one that a script gives."""
    hooks = [given] if given else []
    try:
        hooks += [resolve_name(settings.on_metrics)] if settings.on_metrics else []
    except Exception as error:  # the user's own code
        mend = "Name a function as my_module:my_function, in a module that is installed or in this folder."
        raise BadInput(
            f"Cannot load on_metrics={settings.on_metrics}: {type(error).__name__}: {error}. {mend}"
        ) from error
    for hook in hooks:
        try:
            with suppress(ValueError):  # a built-in function may have no signature
                inspect.signature(hook).bind({}, Path())
        except TypeError:
            raise BadInput("on_metrics must be a function of two arguments: the row and the run folder.") from None
    return hooks
