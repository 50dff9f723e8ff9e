"""Taking a share of the machine: some cores, some memory, and a GPU that no other job holds."""

import ctypes
import os
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from filelock import FileLock, Timeout

from slidebag.concurrency import allocated_cores

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@contextmanager
def lease(threads: int | None = None, gpu: bool = True) -> Iterator[torch.device]:
    """Waits for a free GPU if there is any. Snakemake only counts GPUs, so local jobs settle which by file lock."""
    torch.set_num_threads(min(threads or allocated_cores(), allocated_cores()))
    torch.set_flush_denormal(True)  # weight decay drives unused weights into denormals, which are many times slower
    _keep_freed_memory()
    if not (gpu and torch.cuda.is_available()):
        yield torch.device("cpu")
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.allow_tf32 = False  # or `precision: fp32` would not be
    while True:
        for index in range(torch.cuda.device_count()):
            name = f"slidebag-{os.getuid()}-{torch.cuda.get_device_properties(index).uuid}.lock"
            lock = FileLock(Path(tempfile.gettempdir(), name))
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                with torch.cuda.device(index):
                    yield torch.device("cuda", index)
                return
            finally:
                lock.release()
        time.sleep(1)


def chosen_device(device: str | torch.device | None) -> torch.device:
    """For a caller in Python, whose process is its own to set up. By default, the GPU if there is one."""
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a processor with instructions for that. Others would emulate it, slowly."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def spare_bytes(device: torch.device, allowed_mb: int | None = None) -> int:
    """How much a job may fill with bags or activations: half of what is free, and of what it was allotted."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    free = psutil.virtual_memory().available
    return (min(free, allowed_mb << 20) if allowed_mb else free) // 2


def release_freed_memory() -> None:
    """Hand the heap's holes back to the kernel. Small lasting objects between large ones keep holes from reuse."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """By default glibc hands each freed activation back to the kernel, and the next layer faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
