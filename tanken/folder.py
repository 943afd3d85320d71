"""The run folder: its files, its lock, and the notes by which other commands speak to a run.

It holds no absolute path, so it may be moved. This module stays light, so that `status` answers at once.
"""

import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from configs.changes import Change
from configs.errors import BadInput
from configs.migrations import FORMAT, upgrade_settings
from configs.paths import absolute, write_whole


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = absolute(path)
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes.jsonl"
        self.changes = self.path / "changes.jsonl"
        self.provenance = self.path / "provenance.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.replay = self.path / "replay"
        self.places = self.path / "places.json"
        self.tensorboard = self.path / "tensorboard"
        self._identity, self._status, self._lock = (self.path / name for name in ("run.json", "status.json", "lock"))

    @property
    def holds_run(self) -> bool:
        return self._identity.exists()

    @property
    def identity(self) -> str:
        return self._read(self._identity)["id"]

    @property
    def name(self) -> str:
        """Unique to this run in this place: a copy has another."""
        return hashlib.sha256(f"{self.identity}{self.path.resolve()}".encode()).hexdigest()[:16]

    def first_settings(self) -> dict[str, Any]:
        """Those with which the run began, by dotted name."""
        return upgrade_settings(self._read(self._identity)["settings"])

    def read_changes(self) -> list[Change]:
        return [Change(**row) for row in read_rows(self.changes)]

    def check_unused(self) -> None:
        if re.search("[\udc80-\udcff]", str(self.path.resolve())):  # Python's stand-ins for bytes that it cannot decode
            raise BadInput(f"{str(self.path)!r} is not UTF-8, as a checkpoint's path must be. Choose another --out.")
        if "runtime_resources" in self.path.resolve().parts:
            raise BadInput(f"{self.path} is in the job's temporary directory, which Ray deletes. Use a lasting volume.")
        if self.holds_run:
            raise BadInput(f"{self.path} holds a run. Go on with it by `tanken resume`, or choose another --out.")
        if self.path.exists() and (not self.path.is_dir() or set(self.path.iterdir()) - {self._lock}):
            raise BadInput(f"{self.path} is not an empty folder. Choose another --out.")

    def check_is_run(self) -> None:
        if not self.holds_run:
            raise BadInput(f"{self.path} is not a run folder. Give the folder that was `tanken train`'s --out.")
        if (found := self._read(self._identity).get("format")) not in range(1, FORMAT + 1):
            raise BadInput(f"{self.path} has format {found}, and this tanken reads up to {FORMAT}. Upgrade tanken.")

    def mark_current_format(self) -> None:
        """Before anything is added, so that an older tanken refuses the folder and does not misread it."""
        if (identity := self._read(self._identity))["format"] != FORMAT:
            write_whole(self._identity, json.dumps(identity | {"format": FORMAT}))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder this process's alone. The system frees the lock however the process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = self._lock.open("a")
        except OSError as error:
            raise BadInput(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from None
        with lock:
            deadline = time.monotonic() + 0.5  # `status` holds it for an instant
            while not _try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise BadInput(f"Another process is training in {self.path}. End it first with `tanken stop`.")
                time.sleep(0.05)
            for request in self.path.glob("*.request"):  # meant for an earlier process
                request.unlink()
            yield

    def create(self, config: str, settings: dict[str, Any]) -> None:
        self.check_unused()
        write_whole(self._identity, json.dumps({"format": FORMAT, "id": secrets.token_hex(8), "settings": settings}))
        write_whole(self.config, config)

    @property
    def is_running(self) -> bool:
        if not self._lock.exists():
            return False
        with self._lock.open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    def write_status(self, status: dict[str, Any]) -> None:
        write_whole(self._status, json.dumps(status))

    def status(self) -> dict[str, Any]:
        self.check_is_run()
        running = self.is_running
        status = {"state": "running", "frames": 0, "updates": 0, "replay_steps": 0, "workers_wanted": 0, "workers": []}
        status["unit"] = "frames"
        status |= self._read(self._status) if self._status.exists() else {}
        if running:
            return {name: value for name, value in status.items() if name != "error"} | {"state": "running"}
        if status["state"] == "running":
            status |= {"state": "failed", "error": "Its process ended without a word."}
        return status | {"workers": []}

    def request(self, what: str, value: Any = True) -> None:
        write_whole(self.path / f"{what}.request", json.dumps(value))

    def take_request(self, what: str) -> Any:
        """The value of a waiting request, or None."""
        try:
            taken = (self.path / f"{what}.request").replace(self.path / ".taken")
        except FileNotFoundError:
            return None
        value = self._read(taken)
        taken.unlink()
        return value

    def _read(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise BadInput(f"{path} is damaged ({error}). Restore it from a copy.") from None


def find_runs(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Every run in or below the folders, each once."""
    runs: dict[Path, RunFolder] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise BadInput(f"A folder is a path, not a {type(path).__name__}. Give each as an argument of its own.")
        if not (found := list(_runs_below(absolute(path)))):
            raise BadInput(f"There is no run in {path}. Give a run folder, or a folder that holds some.")
        for folder in found:
            runs.setdefault(folder.path.resolve(), folder)
    if not runs:
        raise BadInput("Give a run folder, or a folder that holds some.")
    return list(runs.values())


def _runs_below(root: Path) -> Iterator[RunFolder]:
    for place, subfolders, _ in os.walk(root, followlinks=True):
        subfolders.sort()
        if (folder := RunFolder(place)).holds_run:
            subfolders.clear()
            yield folder


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The rows of a file of JSON lines, without a last one that is still being written."""
    from pydantic_core import from_json  # three times as fast as json, which counts in a large report

    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return from_json(b"[" + b",".join(line for line in lines if line.strip()) + b"]")
    except ValueError:
        raise BadInput(f"{path} is damaged: each line must be one JSON object. Restore it from a copy.") from None


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
