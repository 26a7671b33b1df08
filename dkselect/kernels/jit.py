"""The one place for numba's options."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.extending import register_jitable

# Dask supplies the threads. Kernels allocate nothing, so they need no reference counts (`_nrt`).
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _cpu_features() -> list[str]:
    """Those that numba compiles for, as LLVM names them."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES.split(",")
    with suppress(RuntimeError):  # LLVM can't tell on every system.
        found = binding.get_host_cpu_features().flatten().split(",")
        return [name for name in found if numba.config.ENABLE_AVX or "avx" not in name]
    return []


CPU_FEATURES = _cpu_features()
_SOURCES = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
_TARGET = numba.config.CPU_NAME or binding.get_host_cpu_name(), CPU_FEATURES
_BUILD = hashlib.sha256(repr((_SOURCES, _TARGET)).encode()).hexdigest()[:16]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the machine code on disk if there is anywhere to write it.

    numba watches only the kernel's own file, and keeps the code for all CPUs under one index. It names its
    files after the function, so the name is made to tell both the CPU and every file of this folder.
    """
    function.__qualname__ += f"_{_BUILD}"
    with suppress(RuntimeError):
        return numba.njit(cache=True, **_OPTIONS)(function)
    return numba.njit(**_OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Any:
    """A part of a kernel, inlined into it. Unlike `njit`, this compiles no copy for each literal argument."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
