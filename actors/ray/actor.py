"""The Ray side of a worker. It imports nothing heavy before `start`, so it answers as soon as Ray has placed it."""

import os
import signal
from collections.abc import Callable
from typing import Any

import ray

from actors.imports import lasting_imports
from actors.ray.origin import Origin
from actors.signals import JOB_SIGNALS


class Actor:
    def __init__(self, name: str, origin: Origin) -> None:
        self.name = name
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler raises, which would pass for the game's error
        origin.enter()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, JOB_SIGNALS)  # the user's simulator may need them

    def __repr__(self) -> str:
        return self.name

    def locate(self) -> tuple[str, str, int]:
        return self.name, ray.get_runtime_context().get_node_id(), os.getpid()

    def start(self, make_worker: Callable[[int], Any], worker_id: int) -> None:
        with lasting_imports():
            from actors import cpu

        cpu.tune(threads=1)
        self.worker = make_worker(worker_id)

    def begin(self, weights: Any) -> Any:
        return self.worker.begin(weights)

    def proceed(self) -> Any:
        return self.worker.proceed()
