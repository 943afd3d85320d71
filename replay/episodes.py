"""Joins the chunks of a replay into episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from replay.chunks import LOST, Chunk, assemble, decode


@dataclass
class Stream:
    """One environment's rows since its episode began. They stay compressed, since many long episodes may be open."""

    number: int  # of the rollout that must come next
    skip: int  # the rows of the first chunk that came before the episode
    length: int = 0
    chunks: list[bytes] = field(default_factory=list)

    def rows(self, row: np.dtype) -> np.ndarray:
        return assemble([self.chunks], np.array([self.skip]), self.length, row)[:, 0]


def whole_episodes(chunks: Iterable[Chunk], row: np.dtype) -> Iterator[np.ndarray]:
    """The rows of each, as it ends. One whose start was evicted, that has a gap or that goes on is passed over."""
    streams: dict[tuple[int, int], Stream] = {}
    for chunk in chunks:
        if chunk == LOST:
            continue
        stream, rows = streams.pop((chunk.worker, chunk.env), None), decode(chunk.data, row)
        if stream and stream.number == chunk.number:
            stream.chunks.append(chunk.data)
        else:
            stream = None
        for place, (first, terminal) in enumerate(rows[["first", "terminal"]].tolist()):
            if first:
                if stream:  # a time limit has ended it
                    yield stream.rows(row)
                stream = Stream(chunk.number, place, chunks=[chunk.data])
            if stream:
                stream.length += 1
                if terminal:
                    yield stream.rows(row)
                    stream = None
        if stream:
            stream.number += 1
            streams[chunk.worker, chunk.env] = stream
