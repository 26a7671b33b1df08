"""How much memory a run may hold."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from dkselect.errors import OptionError

BASELINE = 320 * 2**20
"""What the interpreter, the libraries and the compiled kernels take before any row is read."""


def parse_limit(limit: str | int) -> int:
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if not isinstance(limit, bool) and (size := parse_bytes(limit)) > 0:
            return size
    raise OptionError(f'memory_limit must be a size such as "2GB", not {limit!r}.')


def machine_limit() -> int:
    """What is free on this machine, within the limits of this process's control groups."""
    return min([psutil.virtual_memory().available + BASELINE, *_group_limits()])


@cache
def _group_limits() -> list[int]:
    """A container's limit is at the root of its hierarchy; a SLURM job's is on a group above the process."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", controllers, folder, file).read_text()))
    return limits
