"""The episodes in a run's replay, read from its folder."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from actors.envs.task import find_task
from configs.errors import BadInput
from configs.load import load
from configs.replay import ReplayedSettings
from replay.archive import Archive
from replay.chunks import LOST, Chunk
from replay.episodes import whole_episodes
from tanken.folder import RunFolder
from tanken.training import checkpoints

log = logging.getLogger("tanken")


def stored_episodes(folder: RunFolder) -> Iterator[dict[str, np.ndarray]]:
    """Those of the newest checkpoint's replay. Bad input is refused at once, and the episodes are read one by one."""
    folder.check_is_run()
    if not isinstance(settings := load(folder.config), ReplayedSettings):
        raise BadInput(f"{folder.path} stores no episodes: {settings.algorithm} has no replay.")
    row, held = find_task(settings).row, checkpoints.load_newest(checkpoints.kept(folder), "channel")[1]["channel"]
    chunks = _counting_damage(Archive(folder.replay).read(held["oldest"], held["next"]), folder)
    names = [name for name in row.names or () if row[name].itemsize]
    return ({name: rows[name].copy() for name in names} for rows in whole_episodes(chunks, row))


def _counting_damage(chunks: Iterable[Chunk], folder: RunFolder) -> Iterator[Chunk]:
    lost = 0
    for chunk in chunks:
        lost += chunk == LOST
        yield chunk
    if lost:
        log.warning("%d chunks are damaged or missing in %s. Their episodes were passed over.", lost, folder.replay)
