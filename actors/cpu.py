"""Sets a process up for numerical work on the CPU."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune(threads: int) -> None:
    """`threads` of 0 leaves torch its own choice."""
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise take the processor's slow path
    if threads:
        torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Faulting every large tensor's pages in anew takes an eighth of an update.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
