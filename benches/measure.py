"""Runs a command as on a device with little memory, and measures it."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CGROUPS = Path("/sys/fs/cgroup")


@contextmanager
def memory_group(mib: int) -> Iterator[Path]:
    """A control group with no swap, where page cache counts. Needs root."""
    if (CGROUPS / "memory").is_dir():
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = next(line.split(":", 2)[2] for line in lines if ":memory:" in line)
        parent, knobs = CGROUPS / f"memory{own}", ("memory.limit_in_bytes", "memory.swappiness")
    else:
        parent, knobs = CGROUPS, ("memory.max", "memory.swap.max")
    group = parent / f"tightfit-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / knobs[0]).write_text(str(mib << 20))
        if (group / knobs[1]).exists():
            (group / knobs[1]).write_text("0")
        yield group
    finally:
        group.rmdir()


def evict(path: Path) -> None:
    """Drops a file, or all the files in a folder, from the page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_json(command: Sequence[object], mib: int | None = None) -> dict[str, Any]:
    """The JSON that a command prints. With `mib`, it runs in that much, with cold files."""
    words = [str(word) for word in command]
    if mib is None:
        return checked(words)
    os.sync()
    for word in command:
        if isinstance(word, Path):
            evict(word)
    with memory_group(mib) as group:
        result = checked(
            ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(group), *words]
        )
    if result["peak_rss_bytes"] > mib << 20:
        raise SystemExit(f"{words} peaked at {result['peak_rss_bytes']} bytes, over {mib} MiB")
    return result


def checked(words: list[str]) -> dict[str, Any]:
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{words} exited with {done.returncode}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout)
    return result
