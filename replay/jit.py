"""Compiles loops with numba, which is slow to import: import this late."""

from collections.abc import Callable
from typing import Any

import numba


def jit(loop: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    try:
        return numba.njit(loop, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's home can be written
        return numba.njit(loop, **options)
