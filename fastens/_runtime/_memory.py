"""The guard against allocations that would fail, or have the process killed later."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ALWAYS_AVAILABLE = 2**26


def require_memory(size: float, what: str) -> None:
    """Refuse `size` bytes if the machine, the container or the process's limits do not allow them."""
    if size > _ALWAYS_AVAILABLE and size > (available := memory_limit()):
        raise ValueError(f"{what} needs {size / 1e9:.3g} GB of memory, but the limit is {available / 1e9:.3g} GB")


def memory_limit() -> int:
    import psutil

    limits = [psutil.virtual_memory().total, *cgroup_limits(Path("/"))]
    if sys.platform == "linux":  # Windows has no such limit, and macOS counts vast reserved ranges as in use
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(cap - psutil.Process().memory_info().vms)
    return min(limits)


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and their ancestors, in versions 1 and 2."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # absent inside a container, or "max"
                yield int((root / "sys/fs/cgroup" / mount / folder / file).read_text())
