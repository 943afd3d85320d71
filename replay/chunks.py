"""Chunks: consecutive rows of one environment, compressed. They hold bare numbers, so reading one runs no code."""

from typing import NamedTuple

import numpy as np
import zstandard


class Chunk(NamedTuple):
    worker: int
    number: int  # of the worker's parcel
    env: int
    data: bytes

    @property
    def key(self) -> str:
        return chunk_key(self.worker, self.number, self.env)


def chunk_key(worker: int, number: int, env: int) -> str:
    return f"{worker}.{number}.{env}"


def compress(rows: np.ndarray) -> list[bytes]:
    """One chunk's data for each environment of rows [time, environment]."""
    compressor = zstandard.ZstdCompressor(level=1)
    return [compressor.compress(column.tobytes()) for column in rows.T]


def assemble(windows: list[list[bytes]], skips: np.ndarray, length: int, row: np.dtype) -> np.ndarray:
    """Rows [length, window]. Each window begins `skip` rows into the first of its chunks."""
    decompressor = zstandard.ZstdDecompressor()
    batch = np.empty((len(windows), length * row.itemsize), np.uint8)
    for target, chunks, skip in zip(batch, windows, skips.tolist(), strict=True):
        with decompressor.stream_reader(b"".join(chunks), read_across_frames=True) as reader:
            reader.seek(skip * row.itemsize)
            if reader.readinto(target.data) != len(target):
                raise ValueError("a chunk of the replay is cut short")
    return batch.view(row).T
