"""Compiled loops for a CPU in float32. numba is slow to import, so import this late.

Those that take `start` and `stop` work on those items alone, so that threads can share them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32 as f32
from numpy import ndarray
from torch import Tensor

from replay.jit import jit

_helpers = ThreadPoolExecutor(thread_name_prefix="kernel")
_compiled = partial(jit, nogil=True, fastmath={"contract"})


def share_out(kernel: Callable[..., None], items: int, *arguments: Any) -> None:
    """Among as many threads as torch has, this one included."""
    threads = min(items, torch.get_num_threads())
    own, *others = pairwise(items * i // threads for i in range(threads + 1))
    calls = [_helpers.submit(kernel, *share, *arguments) for share in others]
    kernel(*own, *arguments)
    for call in calls:
        call.result()


class Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        order = y.dim_order()
        share_out(_elu, x.numel(), x.detach().permute(order).reshape(-1).numpy(), y.permute(order).view(-1).numpy())
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *ctx.saved_tensors)


@_compiled
def _elu(start: int, stop: int, values: ndarray, results: ndarray) -> None:
    """exp(x) - 1 from its series at x / 16, doubled four times: exact to float32, and a third of torch's time."""
    values, results = values[start:stop], results[start:stop]
    for i in range(len(values)):
        x = values[i]
        s = (f32(-17) if x < f32(-17) else x) * f32(1 / 16)
        e = s * (f32(1) + s * (f32(1 / 2) + s * (f32(1 / 6) + s * (f32(1 / 24) + s * f32(1 / 120)))))
        for _ in range(4):
            e *= e + f32(2)
        results[i] = x if x > 0 else e


@_compiled
def sparse_columns(rows: ndarray) -> int:
    """How many leading columns hold only 0 and 1, and seldom 1, in a sample of the rows."""
    sample, columns = rows[:: max(1, len(rows) // 8)], rows.shape[1]
    for row in sample:
        for column in range(columns):
            if row[column] != 0 and row[column] != 1:
                columns = column
                break
    return columns if 8 * sample[:, :columns].sum() <= len(sample) * columns else 0


@_compiled
def nonzeros(rows: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """The columns of the entries other than 0, where in that list each row begins, and their values."""
    columns, values = np.empty(rows.size + 1, np.int32), np.empty(rows.size + 1, f32)
    offsets, count = np.empty(len(rows), np.int32), 0
    for i in range(len(rows)):
        offsets[i] = count
        for column in range(rows.shape[1]):
            columns[count], values[count] = column, rows[i, column]
            count += rows[i, column] != 0
    return columns[:count].copy(), offsets, values[:count].copy()


@_compiled
def transform(
    start: int, stop: int, image: ndarray, values: ndarray, matrix: ndarray, across: int, step: int, block: int
) -> None:
    """See `winograd.Transform.apply`."""
    (points, size), width = matrix.shape, values.shape[2]
    patch, half = np.empty((size * size, 1, width), f32), np.empty((points * size, 1, width), f32)
    for number in range(start * across**2, stop * across**2):
        _move(patch, image, number, across, step, block, False)
        _along_both_sides(matrix, patch, 0, half, values, number)


@_compiled
def transform_back(
    start: int, stop: int, image: ndarray, values: ndarray, matrix: ndarray, across: int, step: int, block: int
) -> None:
    """The transpose of `transform`: where patches overlap, they add up."""
    (points, size), width = matrix.shape, values.shape[2]
    patch, half = np.empty((size * size, 1, width), f32), np.empty((points * size, 1, width), f32)
    transposed = matrix.T.copy()
    for number in range(start * across**2, stop * across**2):
        if number % across**2 == 0:
            image[number // across**2].reshape(-1)[:] = 0
        _along_both_sides(transposed, values, number, half, patch, 0)
        _move(patch, image, number, across, step, block, True)


@_compiled
def _move(patch: ndarray, image: ndarray, number: int, across: int, step: int, block: int, back: bool) -> None:
    """Copies a patch out of the image, or adds it back."""
    n, top, left = number // across**2, number // across % across * step * block, number % across * step * block
    size, side, channels = round(len(patch) ** 0.5), image.shape[1], image.shape[3]
    blocks = patch.reshape(size, size, block, block, channels)
    for i in range(size):
        for a in range(block):
            for j in range(size):
                for b in range(block):
                    y, x = top + i * block + a, left + j * block + b
                    if y < side and x < side and back:
                        for c in range(channels):
                            image[n, y, x, c] += blocks[i, j, a, b, c]
                    elif y < side and x < side:
                        for c in range(channels):
                            blocks[i, j, a, b, c] = image[n, y, x, c]
                    else:
                        for c in range(channels):
                            blocks[i, j, a, b, c] = 0


@_compiled
def _along_both_sides(matrix: ndarray, source: ndarray, read: int, half: ndarray, target: ndarray, write: int) -> None:
    """target[:, write] = matrix . source[:, read] . matrix^T, on squares whose entries are vectors."""
    outputs, inputs = matrix.shape
    for column in range(inputs):
        for row in range(outputs):
            _mix(matrix, row, source, column, inputs, read, half, row * inputs + column, 0)
    for row in range(outputs):
        for column in range(outputs):
            _mix(matrix, column, half, row * inputs, 1, 0, target, row * outputs + column, write)


@numba.njit(inline="always")
def _mix(
    matrix: ndarray, row: int, source: ndarray, first: int, stride: int, read: int, target: ndarray, to: int, write: int
) -> None:
    """target[to, write] = the sum of matrix[row, i] x source[first + i x stride, read], three terms a pass."""
    last = matrix.shape[1] - 1
    for i in range(0, last + 1, 3):
        j, k = min(i + 1, last), min(i + 2, last)
        u, v, w = matrix[row, i], matrix[row, j] * f32(j > i), matrix[row, k] * f32(k > j)
        x, y, z = first + i * stride, first + j * stride, first + k * stride
        for d in range(source.shape[2]):
            terms = u * source[x, read, d] + v * source[y, read, d] + w * source[z, read, d]
            target[to, write, d] = target[to, write, d] + terms if i else terms
