"""The Ray side of a worker. It imports nothing heavy before `start`, so it answers as soon as Ray has placed it."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray


class Actor:
    def __init__(self, name: str, folder: Path, home: Path) -> None:
        """Where this node has them, the user's folder and home are those of the user's environments too."""
        self.name = name
        if folder.is_dir():
            os.chdir(folder)
            sys.path.append(str(folder))  # last, so that a user's replay.py cannot hide ours
        if home.is_dir():
            os.environ["HOME"] = str(home)

    def __repr__(self) -> str:
        return self.name

    def locate(self) -> tuple[str, str, int]:
        return self.name, ray.get_runtime_context().get_node_id(), os.getpid()

    def start(self, make_worker: Callable[[int], Any], life: int) -> None:
        from actors import cpu

        cpu.tune(threads=1)
        self.worker = make_worker(life)

    def begin(self, weights: Any) -> Any:
        return self.worker.begin(weights)

    def proceed(self) -> Any:
        return self.worker.proceed()
