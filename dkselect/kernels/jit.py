"""The one place for numba's options."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.extending import register_jitable

# Dask supplies the threads. Kernels allocate nothing, so they need no reference counts (`_nrt`).
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the machine code on disk if there is anywhere to write it."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A part of a kernel, inlined into it. Unlike `njit`, this compiles no copy for each literal argument."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
