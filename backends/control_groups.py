"""The limits that Linux puts on this process's container or job, and on those around it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")


def memory_limits(root: Path = ROOT) -> Iterator[int]:
    """In bytes."""
    for folder, version in _folders(root, "memory"):
        name = "memory.max" if version == 2 else "memory.limit_in_bytes"
        with suppress(OSError, ValueError):  # it has no limit, or that is "max"
            yield int((folder / name).read_text())


def cpu_quotas(root: Path = ROOT) -> Iterator[float]:
    """In cores."""
    for folder, version in _folders(root, "cpu"):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):
            quota, period = (int(x) for name in names for x in (folder / name).read_text().split())
            if quota > 0:  # version 1 writes -1 for "max"
                yield quota / period


def _folders(root: Path, controller: str) -> Iterator[tuple[Path, int]]:
    """Those of the groups that this process is in, each with the version of its hierarchy."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, version = (controller, 1) if controllers else ("", 2)
            group = Path(path.lstrip("/"))
            for folder in group, *group.parents:
                yield root / "sys/fs/cgroup" / mount / folder, version
