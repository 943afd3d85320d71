"""Writes a run's logs as JSON lines, and passes its metrics and episodes on to TensorBoard and the hooks."""

import json
import math
import os
import time
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard.summary import image

from configs.changes import Change
from replay.record import Episode
from tanken.evaluation.panels import in_colour
from tanken.folder import RunFolder
from tanken.training.hooks import Hook, Row


class Journal:
    """It writes TensorBoard's events itself: SummaryWriter's thread dies with a traceback on a full disk."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.hooks: list[Hook] = []
        self._files = [folder.metrics, folder.episodes, folder.changes]
        self._events = folder.tensorboard / f"events.out.tfevents.{time.time():.6f}"
        self._frames = 0  # the most that any row has
        self._collected: list[Row] = []  # the episodes since the last row of metrics

    def write_metrics(self, row: Row) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}  # JSON has no NaN
        _append_rows(self.folder.metrics, [row])
        self._plot(row, int(row["frames"]))
        collected, self._collected = self._collected, []
        self._call_hooks(row | _means(collected, "explore"))

    def write_episodes(self, episodes: list[Episode], policy: str, frames: int) -> None:
        if episodes:
            rows = [e.model_dump(exclude={"info"}) | {f"info/{k}": v for k, v in e.info.items()} for e in episodes]
            _append_rows(self.folder.episodes, [{"frames": frames, "policy": policy} | row for row in rows])
            self._plot(means := _means(rows, policy), frames)
            if policy == "task":
                self._call_hooks({"frames": frames} | means)
            else:
                self._collected += rows

    def write_changes(self, changes: list[Change]) -> None:
        _append_rows(self.folder.changes, [change._asdict() for change in changes])

    def write_provenance(self, provenance: dict[str, Any], frames: int) -> None:
        _append_rows(self.folder.provenance, [{"frames": frames} | provenance])

    def write_pictures(self, pictures: dict[str, Tensor], frames: int) -> None:
        """Of bytes [height, width, channels]. They go to TensorBoard alone."""
        for name, picture in pictures.items():
            self._write_event(image(name, in_colour(picture.numpy()), dataformats="HWC"), frames)

    def state_dict(self) -> dict[str, Any]:
        for path in self._files:
            path.touch()
        return {"frames": self._frames} | {path.name: path.stat().st_size for path in self._files}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Drops the rows of training that was lost, so that no frame is in the files twice."""
        self._frames = state["frames"]
        for path in self._files:
            if path.exists() and path.stat().st_size > (size := state.get(path.name, 0)):
                os.truncate(path, size)

    def _call_hooks(self, row: Row) -> None:
        for hook in self.hooks:
            hook(dict(row), self.folder.path)

    def _plot(self, values: Row, frames: int) -> None:
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._write_event(Summary(value=scalars), frames)

    def _write_event(self, summary: Summary, frames: int) -> None:
        events = [Event(step=frames, summary=summary)]
        if not self._events.exists():
            self._events.parent.mkdir(exist_ok=True)
            # A start hides whatever an earlier process logged beyond the checkpoint from which this one goes on.
            start = Event(step=self._frames + 1, session_log=SessionLog(status=SessionLog.START))
            events = [Event(file_version="brain.Event:2"), start, *events]
        records = BytesIO()
        for event in events:
            event.wall_time = time.time()
            RecordWriter(records).write(event.SerializeToString())
        _append(self._events, records.getvalue())
        self._frames = max(self._frames, frames)


def _means(episodes: list[Row], policy: str) -> Row:
    columns = defaultdict(list)
    for episode in episodes:
        for name in episode.keys() - {"truncated"}:
            columns[f"{policy}/{name}"].append(episode[name])
    return {name: fmean(columns[name]) for name in sorted(columns)}


def _append_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    _append(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def _append(path: Path, data: bytes) -> None:
    """All of it or none, so that a full disk leaves no half row for the next one to follow."""
    path.touch()
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError:
        os.truncate(path, size)
        raise
