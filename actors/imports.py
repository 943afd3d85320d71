"""Starts a process of our own sooner. A user's script keeps its garbage collector as it is."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Spares the collector the objects of torch's import, which it would scan for a second, and again at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
