"""Control groups that make this machine act as a smaller one. They need root."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Throttle:
    """A limit on the reads, and another on the writes, of the disks that hold `folders`."""

    mib_per_second: int
    folders: tuple[Path, ...]


@contextmanager
def confinement(mib: int | None, throttle: Throttle | None) -> Iterator[list[Path]]:
    """The groups that a process must join to be held to these limits. Page cache counts."""
    with ExitStack() as stack:
        groups: list[Path] = []

        def group_for(controller: str) -> Path:
            group = parent(controller) / f"tightfit-bench-{os.getpid()}"
            if group not in groups:
                groups.append(stack.enter_context(temporary_group(group)))
            return group

        try:
            if mib:
                limit_memory(group_for("memory"), mib)
            if throttle:
                limit_disks(group_for("blkio"), throttle)
        except OSError as error:
            raise SystemExit(
                f"cannot set up a cgroup: {error}. Run as root; with cgroup v2, "
                f"{ROOT}/cgroup.subtree_control must list memory and io."
            ) from error
        yield groups


def unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def parent(controller: str) -> Path:
    """This process's own group, or the root in v2, where no other can hold both it and limits."""
    if unified():
        return ROOT
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controller in controllers.split(","):
            return ROOT / f"{controller}{own}"
    raise SystemExit(f"this kernel has no {controller} cgroup")


@contextmanager
def temporary_group(group: Path) -> Iterator[Path]:
    group.mkdir()
    try:
        yield group
    finally:
        # A killed process stays until its transfers end.
        while (group / "cgroup.procs").read_text():
            time.sleep(0.05)
        group.rmdir()


def limit_memory(group: Path, mib: int) -> None:
    (group / ("memory.max" if unified() else "memory.limit_in_bytes")).write_text(str(mib << 20))
    swap = group / ("memory.swap.max" if unified() else "memory.swappiness")
    if swap.exists():
        swap.write_text("0")


def limit_disks(group: Path, throttle: Throttle) -> None:
    rate = throttle.mib_per_second << 20
    for disk in set(map(disk_of, throttle.folders)):
        if unified():
            (group / "io.max").write_text(f"{disk} rbps={rate} wbps={rate}")
        else:
            for direction in ["read", "write"]:
                (group / f"blkio.throttle.{direction}_bps_device").write_text(f"{disk} {rate}")


def disk_of(folder: Path) -> str:
    """MAJOR:MINOR of the whole disk, since a partition takes no limit."""
    number = folder.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if not device.exists():
        raise SystemExit(f"{folder} has no block device to throttle; use a folder on ext4 or XFS")
    disk = device.parent if (device / "partition").exists() else device
    return (disk / "dev").read_text().strip()
