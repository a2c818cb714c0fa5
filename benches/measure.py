"""Runs a command as on a small device, and measures it."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cgroups import Throttle, confinement

# A child of Python inherits Python's peak RSS. A child of GNU time starts small.
GNU_TIME = Path("/usr/bin/time")

Result = dict[str, Any]

# The command that each thread is waiting for.
PROCESS_GROUPS: dict[int, int] = {}


def script(name: str) -> list[str]:
    """The command that starts another script of this folder."""
    return [sys.executable, str(Path(__file__).with_name(name))]


def run_json(
    command: Sequence[object], mib: int | None = None, throttle: Throttle | None = None
) -> Result:
    """The JSON that a command prints, with its process's `wall_seconds` and `peak_rss_bytes`.

    The arguments that are a `Path` start cold.
    """
    words = [str(word) for word in command]
    os.sync()
    for word in command:
        if isinstance(word, Path):
            evict(word)
    with confinement(mib, throttle) as groups, tempfile.NamedTemporaryFile("r") as peak_kib:
        joins = [f"echo $$ >{shlex.quote(str(group / 'cgroup.procs'))}" for group in groups]
        shell = ["sh", "-c", " && ".join([*joins, 'exec "$@"']), "sh"]
        start = time.perf_counter()
        done = run_to_end([str(GNU_TIME), "-f", "%M", "-o", peak_kib.name, *shell, *words])
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{shlex.join(words)} exited with {done.returncode}:\n{done.stderr}")
        peak = int(peak_kib.read()) << 10
    result: Result = json.loads(done.stdout)
    # The kernel's counts are approximate, so take the less flattering one.
    peak = max(peak, result.get("peak_rss_bytes") or 0)
    if mib and peak > mib << 20:
        sys.exit(f"{shlex.join(words)} peaked at {peak} bytes, over {mib} MiB")
    return result | {"wall_seconds": seconds, "peak_rss_bytes": peak}


def evict(path: Path) -> None:
    """Drops a file, or all the files in a folder, from the page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_to_end(words: list[str]) -> subprocess.CompletedProcess[str]:
    """As `subprocess.run`, but an interruption kills the command's own children too."""
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, process_group=0) as child:
        PROCESS_GROUPS[threading.get_ident()] = child.pid
        try:
            stdout, stderr = child.communicate()
        finally:
            del PROCESS_GROUPS[threading.get_ident()]
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(words, child.returncode, stdout, stderr)
