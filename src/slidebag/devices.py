"""Taking a share of the machine: some cores, some memory, and a GPU that no other job holds."""

import ctypes
import logging
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import torch
from filelock import FileLock, Timeout
from torch.nn.attention import SDPBackend, sdpa_kernel

from slidebag.concurrency import allocated_cores
from slidebag.errors import SlidebagError, briefly
from slidebag.position import at

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
REMINDER_SECONDS = 600


@contextmanager
def lease(threads: int | None, gpu: bool) -> Iterator[torch.device]:
    """With `gpu`, waits for a free one. Snakemake only counts GPUs, so local jobs settle which by file lock."""
    torch.set_num_threads(min(threads or allocated_cores(), allocated_cores()))
    torch.set_flush_denormal(True)  # weight decay drives unused weights into denormals, which are many times slower
    _keep_freed_memory()
    if not gpu:
        yield torch.device("cpu")
        return
    if not torch.cuda.is_available():
        raise _unusable("torch finds none that it can start")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    with _free_gpu() as index, torch.cuda.device(index), exact_float32():
        yield _proven(torch.device("cuda", index))


@contextmanager
def _free_gpu() -> Iterator[int]:
    names = (
        f"{os.getuid()}-{torch.cuda.get_device_properties(index).uuid}" for index in range(torch.cuda.device_count())
    )
    locks = [FileLock(Path(tempfile.gettempdir(), f"slidebag-{name}.lock")) for name in names]
    for seconds in count():
        for index, lock in enumerate(locks):
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield index
            return
        if seconds % REMINDER_SECONDS == 0:
            message = (
                f"Waiting for a GPU, since other slidebag jobs hold all {len(locks)} ({seconds // 60} min so far)."
            )
            logging.getLogger(__name__).info(message)
            print(message, file=sys.__stderr__, flush=True)
        with at("waiting for a GPU"):
            time.sleep(1)


def _proven(device: torch.device) -> torch.device:
    """torch starts on a GPU that it has no code for, and fails only at the first kernel."""
    try:
        if device.type == "cuda":
            torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        raise _unusable(briefly(error)) from error
    return device


def _unusable(cause: str) -> SlidebagError:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return SlidebagError(
        f"A GPU was asked for, but torch {torch.__version__} (with {build}) cannot use it: {cause}. Builds for CUDA 13 "
        "need driver 580 and a T4 or newer; for an older driver or a V100, install torch and torchvision for CUDA 12.6 "
        "as pytorch.org describes. To use the CPU, pass --resources=gpu=0 to a run, or --cpu to `encode` and `predict`."
    )


def chosen_device(device: str | torch.device | None) -> torch.device:
    """For a caller in Python, whose process is its own to set up. By default, the GPU if there is one."""
    return _proven(torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")))


@contextmanager
def exact_float32() -> Iterator[None]:
    """By default a GPU's convolutions round float32 to TF32, so that the precision `fp32` would not be."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [each.fp32_precision for each in backends]
    for each in backends:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        for each, precision in zip(backends, before, strict=True):
            each.fp32_precision = precision


def repeatable_attention(device: torch.device) -> AbstractContextManager:
    """On a GPU, the fused kernels add up their gradients in any order."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()


def to_host(tensor: torch.Tensor) -> Callable[[], np.ndarray]:
    """Start the copy, and return what waits for it."""
    if not tensor.is_cuda:
        return tensor.numpy
    copy, arrival = tensor.to("cpu", non_blocking=True), torch.cuda.current_stream(tensor.device).record_event()

    def arrived() -> np.ndarray:
        arrival.synchronize()
        return copy.numpy().copy()  # which frees the pinned memory

    return arrived


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for that. Others would emulate it, slowly."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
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
